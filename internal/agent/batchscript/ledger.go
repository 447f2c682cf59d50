package batchscript

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/base/backoff"
)

// ledger is what the calls of srun in one job share. A step holds a GPU or a core as a
// lock on a file, so that it lets go of it however it ends.
type ledger struct {
	dir  string
	held []*os.File
}

func (l *ledger) open(name string) (*os.File, error) {
	return os.OpenFile(filepath.Join(l.dir, name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}

// nextStep returns a number that no other step of the job has. Each adds one byte to a file.
func (l *ledger) nextStep() (int, error) {
	file, err := l.open("steps")
	if err != nil {
		return 0, err
	}
	defer file.Close()
	if _, err := file.WriteString("."); err != nil {
		return 0, err
	}
	end, err := file.Seek(0, io.SeekCurrent)
	return int(end) - 1, err
}

// take waits until it holds some of the job's units of one kind, and returns their numbers.
func (l *ledger) take(ctx context.Context, kind string, wanted, total int) ([]int, error) {
	// Steps collect their units one after another, so that two cannot each hold a part and wait for the rest.
	turn, err := l.open(kind)
	if err != nil {
		return nil, err
	}
	defer turn.Close()
	if err := syscall.Flock(int(turn.Fd()), syscall.LOCK_EX); err != nil {
		return nil, err
	}
	var taken []int
	for unit := 0; len(taken) < wanted; unit = (unit + 1) % total {
		file, err := l.open(fmt.Sprintf("%s-%d", kind, unit))
		if err != nil {
			return nil, err
		}
		if syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil {
			l.held = append(l.held, file)
			taken = append(taken, unit)
		} else {
			file.Close()
		}
		if unit == total-1 && len(taken) < wanted {
			if err := backoff.Sleep(ctx, 50*time.Millisecond); err != nil {
				return nil, err
			}
		}
	}
	return taken, nil
}

func (l *ledger) release() {
	for _, file := range l.held {
		file.Close()
	}
}
