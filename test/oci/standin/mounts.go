package standin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/stintml/stint/internal/base/backoff"
)

// Mounts is a way for a mounted bucket to behave. Oracle's guide does not say which the service has.
type Mounts int

const (
	// WriteThrough shows each write in the bucket at once.
	WriteThrough Mounts = iota
	// WriteBack sends a file once it has not changed for writeBackDelay, and drops what is unsent when the node's command ends.
	// rclone.org/commands/rclone_mount describes this under "VFS File Caching".
	WriteBack
	// Rclone is the real `rclone mount`, with its cache for writes. It is killed when the node's command ends.
	Rclone
)

const writeBackDelay = 2 * time.Second

// mount returns a folder that shows source to a node. dir is for the mount's own files.
func (s *Server) mount(source, dir string) (view string, unmount func(), err error) {
	view = filepath.Join(dir, "view")
	cache := filepath.Join(dir, "cache")
	work := filepath.Join(dir, "work")
	err = errors.Join(os.MkdirAll(source, 0o755), os.MkdirAll(view, 0o755), os.MkdirAll(cache, 0o755), os.MkdirAll(work, 0o755))
	if err != nil || s.options.Mounts == WriteThrough {
		return source, func() {}, err
	}
	ctx, stop := context.WithCancel(context.Background())
	var sending sync.WaitGroup
	unmount = func() {
		stop()
		sending.Wait()
		_ = command("umount", "--lazy", view)
	}
	if s.options.Mounts == WriteBack {
		sending.Go(func() { s.writeBack(ctx, cache, source) })
		return view, unmount, command("mount", "-t", "overlay", "-o", "lowerdir="+source+",upperdir="+cache+",workdir="+work, "none", view)
	}
	rclone := exec.CommandContext(ctx, "rclone", "mount", source, view, "--config", os.DevNull, "--vfs-cache-mode", "writes", "--cache-dir", cache)
	if err := rclone.Start(); err != nil {
		return view, unmount, err
	}
	sending.Go(func() { _ = rclone.Wait() })
	return view, unmount, backoff.Retry(ctx, 10, 50*time.Millisecond, func() (bool, error) { return true, command("mountpoint", view) })
}

func command(name string, args ...string) error {
	if output, err := exec.Command(name, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", name, err, output)
	}
	return nil
}

// writeBack applies to the bucket what has settled in an overlay's upper folder.
func (s *Server) writeBack(ctx context.Context, upper, bucket string) {
	sent := map[string]time.Time{}
	for backoff.Sleep(ctx, writeBackDelay/8) == nil {
		_ = filepath.Walk(upper, func(file string, info fs.FileInfo, err error) error {
			if err != nil || info.IsDir() || time.Since(info.ModTime()) < writeBackDelay || sent[file].Equal(info.ModTime()) {
				return nil //nolint:nilerr // the job has deleted it
			}
			sent[file] = info.ModTime()
			object := filepath.Join(bucket, strings.TrimPrefix(file, upper))
			s.mu.Lock()
			defer s.mu.Unlock()
			if !info.Mode().IsRegular() { // an overlay marks a deleted file with a device
				_ = os.Remove(object)
			} else if data, err := os.ReadFile(file); err == nil {
				s.store(object, data)
			}
			return nil
		})
	}
}
