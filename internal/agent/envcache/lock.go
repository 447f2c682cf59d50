package envcache

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/base/backoff"
)

// Lock waits until no other process holds the file, which it makes if need be, and returns the function that lets it go.
// The lock ends with this process, and its children do not inherit it. If it has to wait, it calls onWait once.
//
// On a file system without locks, such as Lustre mounted without flock, it returns at once. So the lock may only
// save work: what it guards must be right without it.
func Lock(ctx context.Context, file string, onWait func()) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(file), 0o777); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(file, os.O_CREATE|os.O_RDWR, 0o666)
	if err != nil {
		return nil, err
	}
	onWait = sync.OnceFunc(onWait)
	// A blocking flock cannot be cancelled.
	err = backoff.Poll(ctx, 20*time.Millisecond, 200*time.Millisecond, func() (bool, error) {
		held := errors.Is(syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK)
		if held {
			onWait()
		}
		return !held, nil
	})
	if err != nil {
		f.Close()
		return nil, err
	}
	return func() { f.Close() }, nil
}
