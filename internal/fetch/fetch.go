// Package fetch brings files from a job into a local folder. It resumes, writes
// nothing outside that folder, and replaces no differing file unless told to.
package fetch

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/stintml/stint/internal/backoff"
	"github.com/stintml/stint/job"
)

// Patience is how long a transfer may make no progress because its source is unreachable.
const Patience = time.Minute

// Outcome is what became of one file.
type Outcome int

// The outcomes.
const (
	Written Outcome = iota
	// Same is a file that was there already.
	Same
	// Differs is a file that was there with other content, and was left.
	Differs
	// Unsafe is a path or a link that leads out of the folder, and was left out.
	Unsafe
)

// Folder is the place that files are brought to. It is safe for concurrent use.
type Folder struct {
	Root *os.Root
	// Force replaces files that differ.
	Force bool
	// Growing means that the job still runs, so a file may be shorter than it was listed.
	Growing bool
	// OnBytes is told how many more bytes have been dealt with.
	OnBytes func(n int64)
}

// Opener reads a file from an offset.
type Opener func(ctx context.Context, offset int64) (io.ReadCloser, error)

// Get brings one file.
func (f *Folder) Get(ctx context.Context, file job.File, open Opener) (Outcome, error) {
	name := path.Clean(file.Path)
	if !filepath.IsLocal(name) || name == "." || file.Link != "" && !staysInside(name, file.Link) {
		return Unsafe, nil
	}
	existing, err := f.Root.Lstat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return 0, err
	default:
		same, err := f.isSame(ctx, name, existing, file, open)
		if err != nil || same {
			f.OnBytes(file.Size)
			return Same, err
		}
		if !f.Force || existing.IsDir() {
			return Differs, nil
		}
	}
	if err := f.Root.MkdirAll(path.Dir(name), 0o777); err != nil {
		return 0, err
	}
	if file.Link == "" {
		return Written, f.download(ctx, name, file, open)
	}
	if strings.HasPrefix(file.Link, "..") && f.crossesLink(path.Dir(name)) {
		return Unsafe, nil
	}
	if err := f.Root.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, err
	}
	return Written, f.Root.Symlink(file.Link, name)
}

// staysInside allows ".." only at the start of a link, since later on it could follow another link out.
func staysInside(name, target string) bool {
	return !path.IsAbs(target) && filepath.IsLocal(path.Join(path.Dir(name), target)) &&
		(path.Clean(target) == target || !strings.Contains(target, ".."))
}

// crossesLink reports whether dir is reached through a link, so that its name does not tell how deep it lies.
func (f *Folder) crossesLink(dir string) bool {
	for ; dir != "."; dir = path.Dir(dir) {
		if info, err := f.Root.Lstat(dir); err != nil || !info.IsDir() {
			return true
		}
	}
	return false
}

func (f *Folder) isSame(ctx context.Context, name string, existing fs.FileInfo, file job.File, open Opener) (bool, error) {
	switch {
	case file.Link != "":
		target, err := f.Root.Readlink(name)
		return err == nil && target == file.Link, nil
	case !existing.Mode().IsRegular() || existing.Size() != file.Size:
		return false, nil
	case file.ModTime.Nanosecond() != 0 && existing.ModTime().Equal(file.ModTime):
		return true, nil // an earlier pull gave it this time
	}
	ours, err := digest(f.Root.Open(name))
	if err != nil {
		return false, err
	}
	theirs, err := digest(open(ctx, 0))
	return bytes.Equal(ours, theirs), err
}

func digest(r io.ReadCloser, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	defer r.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, r)
	return hash.Sum(nil), err
}

// download writes to a part file named for this version of the file, so that a later pull can go on with it.
func (f *Folder) download(ctx context.Context, name string, file job.File, open Opener) error {
	version := sha256.Sum256(fmt.Append(nil, name, file.Key, file.Size, file.ModTime.UnixNano()))
	partName := path.Join(path.Dir(name), fmt.Sprintf(".stint-%x.part", version[:8]))
	mode := fs.FileMode(0o666)
	if file.Mode.Perm() != 0 {
		mode = file.Mode.Perm() | 0o600
	}
	part, err := f.Root.OpenFile(partName, os.O_WRONLY|os.O_CREATE, mode)
	if err != nil {
		return err
	}
	defer part.Close()
	offset, err := part.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	f.OnBytes(offset)
	outage := backoff.Outage{Patience: Patience}
	for offset < file.Size {
		n, err := f.copyFrom(ctx, part, offset, file.Size-offset, open)
		if offset += n; n > 0 {
			outage.Over()
		}
		if err == nil && f.Growing {
			break
		}
		if err == nil && n == 0 {
			return fmt.Errorf("%s ends after %d of its %d bytes", name, offset, file.Size)
		}
		if err != nil {
			if err := outage.Endure(ctx, err); err != nil {
				return err
			}
		}
	}
	// The job may be deleted as soon as the pull returns.
	if err := part.Sync(); err != nil {
		return err
	}
	if err := f.Root.Chtimes(partName, time.Time{}, file.ModTime); err != nil {
		return err
	}
	return f.Root.Rename(partName, name)
}

func (f *Folder) copyFrom(ctx context.Context, part *os.File, offset, length int64, open Opener) (int64, error) {
	r, err := open(ctx, offset)
	if err != nil {
		return 0, err
	}
	defer r.Close()
	return io.CopyBuffer(struct{ io.Writer }{part}, &source{ctx, io.LimitReader(r, length), f.OnBytes}, make([]byte, min(length, 1<<20)))
}

// source counts what it reads, and marks a broken stream as worth opening again.
type source struct {
	ctx     context.Context
	reader  io.Reader
	onBytes func(int64)
}

func (s *source) Read(p []byte) (int, error) {
	if err := context.Cause(s.ctx); err != nil {
		return 0, err
	}
	n, err := s.reader.Read(p)
	s.onBytes(int64(n))
	if err != nil && !errors.Is(err, io.EOF) {
		err = job.Errorf(job.ErrUnavailable, "%w", err)
	}
	return n, err
}
