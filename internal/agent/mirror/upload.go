package mirror

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/sparse"
)

// maxPinned is how many files are held open from the start of a round.
const maxPinned = 512

// upload is one file on its way to a bucket, while the job may go on changing it.
type upload struct {
	file jobdir.File
	// isLog means that the job only appends to it, so what it held when it was listed stays true.
	isLog bool
	// volatile means that the job has rewritten it during an earlier upload.
	volatile bool
	// inUse means that the job is still running.
	inUse bool

	content *os.File
	// isPrivate means that content is a copy that the job cannot reach.
	isPrivate     bool
	sent, changed bool
}

// objectKey keeps a file's path in its key, for whoever browses the bucket, where a key can hold it.
func objectKey(prefix, round, name string) string {
	const longestPath = 512
	if len(name) > longestPath || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		name = fmt.Sprintf("%x", sha256.Sum256([]byte(name)))
	}
	return path.Join(prefix, round, name)
}

// Upload copies files of a folder that nothing writes to, and returns them with their keys below prefix.
func Upload(ctx context.Context, dir string, files jobdir.Files, store storage.Store, prefix string) (jobdir.Files, error) {
	files = slices.Clone(files)
	var uploads []*upload
	for i := range files {
		if file := &files[i]; file.Link == "" {
			file.Key = objectKey(prefix, "", file.Path)
			uploads = append(uploads, &upload{file: *file})
		}
	}
	if err := sendAll(ctx, dir, store, uploads); err != nil {
		return nil, err
	}
	for _, u := range uploads {
		if !u.sent {
			return nil, fmt.Errorf("%s changed while it was saved", u.file.Path)
		}
	}
	return files, nil
}

// sendAll uploads files. One that changes meanwhile is not sent, and is no error.
func sendAll(ctx context.Context, dir string, store storage.Store, uploads []*upload) error {
	// An open file can still be read after the job has deleted it, or renamed the next checkpoint over it.
	slices.SortFunc(uploads, func(a, b *upload) int { return cmp.Compare(b.file.ModTime, a.file.ModTime) })
	for _, u := range uploads[:min(len(uploads), maxPinned)] {
		_ = u.open(ctx, dir) // send tries again, and reports it
	}
	defer func() {
		for _, u := range uploads {
			u.close()
		}
	}()
	slots := newLargeSlots()
	return each(ctx, uploads, func(ctx context.Context, u *upload) error {
		defer slots.take(u.file.Size)()
		defer u.close()
		if err := u.send(ctx, dir, store); err != nil && !u.changed {
			return fmt.Errorf("saving %s: %w", u.file.Path, err)
		}
		return nil
	})
}

func (u *upload) open(ctx context.Context, dir string) error {
	opened, err := storage.NewOwnDir(dir).Open(ctx, u.file.Path, 0)
	if err != nil {
		u.changed = errors.Is(err, fs.ErrNotExist)
		return err
	}
	u.content = opened.(*os.File)
	if u.volatile && !u.isLog {
		u.makePrivate(dir)
	}
	return nil
}

// makePrivate copies the file locally before it is uploaded. Unlike an upload, a local copy is fast enough to
// fit between two of the job's saves. If there is no room, the original is uploaded.
func (u *upload) makePrivate(dir string) {
	private, err := os.CreateTemp(filepath.Dir(dir), ".upload-")
	if err != nil {
		return
	}
	_ = os.Remove(private.Name())
	if _, err := io.CopyN(private, u.content, u.file.Size); err != nil || !u.isAsListed() {
		private.Close()
		return
	}
	u.content.Close()
	u.content = private
	u.isPrivate = true
}

func (u *upload) isAsListed() bool {
	info, err := u.content.Stat()
	if err != nil || u.isLog {
		return err == nil && info.Size() >= u.file.Size
	}
	unchanged := info.Size() == u.file.Size && info.ModTime().UnixNano() == u.file.ModTime
	return u.isPrivate || unchanged
}

func (u *upload) send(ctx context.Context, dir string, store storage.Store) error {
	if u.content == nil {
		if err := u.open(ctx, dir); err != nil {
			return err
		}
	}
	u.changed = !u.isAsListed()
	if u.changed {
		return nil
	}
	var summing sync.WaitGroup
	summing.Go(func() { u.file.Sum = u.sum(ctx) })
	err := store.Put(ctx, u.file.Key, io.NewSectionReader(u.content, 0, u.file.Size))
	summing.Wait()
	// A write through a memory map may leave the file's time as it was. A wrong sum would then keep the file from being pulled.
	if err == nil && u.inUse && !u.isPrivate && u.sum(ctx) != u.file.Sum {
		u.file.Sum = 0
	}
	u.changed = !u.isAsListed()
	if u.changed && err == nil {
		return store.Remove(ctx, u.file.Key)
	}
	u.sent = err == nil
	return err
}

// sum returns 0 for a file that cannot be read, which the upload then reports.
func (u *upload) sum(ctx context.Context) uint32 {
	var sum sparse.Sum
	content := storage.ContextReader(ctx, io.NewSectionReader(u.content, 0, u.file.Size))
	if _, err := io.Copy(&sum, content); err != nil {
		return 0
	}
	return uint32(sum)
}

func (u *upload) close() {
	if u.content != nil {
		u.content.Close()
		u.content = nil
	}
}
