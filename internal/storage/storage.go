// Package storage is the one way that stint reads and writes a tree of files,
// whether it is a folder, a bucket or a folder on another machine.
package storage

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"time"
	"unicode/utf8"

	"github.com/stintml/stint/internal/base/ignore"
)

// Store is a tree of files. Names are slash-separated, relative, and cannot lead
// out of it. A missing file gives an error that is [fs.ErrNotExist].
type Store interface {
	Stat(ctx context.Context, name string) (Entry, error)
	// List returns the files and links below dir, at any depth, sorted by name.
	// Links are not followed. A missing dir is empty.
	List(ctx context.Context, dir string) ([]Entry, error)
	// Children returns the sorted base names of what is directly in dir. A missing dir is empty.
	Children(ctx context.Context, dir string) ([]string, error)
	// Open reads from offset. At or past the end it reads nothing.
	Open(ctx context.Context, name string, offset int64) (io.ReadCloser, error)
	// Put writes a whole file, which appears at once or not at all.
	Put(ctx context.Context, name string, content io.Reader) error
	// Remove deletes a file, or a folder with all in it. A missing name is no error.
	Remove(ctx context.Context, name string) error
}

// Waiter is a Store that can tell when a folder changes, so that following it needs no polling.
type Waiter interface {
	// Changes signals after any file directly in dir, which may not exist yet, is
	// created or written. Signals may merge or be spurious. It stops with ctx.
	Changes(ctx context.Context, dir string) (<-chan struct{}, error)
}

// Entry describes a file in a Store.
type Entry struct {
	// Name is relative to the Store's root.
	Name    string      `json:"name"`
	Size    int64       `json:"size"`
	Mode    fs.FileMode `json:"mode"`
	ModTime time.Time   `json:"modTime"`
	// Link is the target, if the file is a symbolic link.
	Link string `json:"link,omitempty"`
	// Inode, and its change time in nanoseconds since 1970, are 0 where the Store has none.
	Inode   uint64 `json:"inode,omitempty"`
	Changed int64  `json:"changed,omitempty"`
}

// maxReadFile is the size of the largest file that is read into memory.
const maxReadFile = 256 << 20

// ReadFile returns the whole of a small file.
func ReadFile(ctx context.Context, store Store, name string) ([]byte, error) {
	r, err := store.Open(ctx, name, 0)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data, err := io.ReadAll(io.LimitReader(r, maxReadFile+1))
	if len(data) > maxReadFile {
		return nil, fmt.Errorf("%s is over %d MiB", name, maxReadFile>>20)
	}
	return data, err
}

// Exists reports whether there is a file of that name.
func Exists(ctx context.Context, store Store, name string) (bool, error) {
	_, err := store.Stat(ctx, name)
	return err == nil, ignore.Missing(err)
}

// CheckCreated is for a conditional write that was refused because the name is taken. The file
// may be from an earlier try of the same write, whose reply was lost. So CheckCreated returns
// nil if the file holds data, and otherwise [fs.ErrExist].
func CheckCreated(ctx context.Context, store Store, name string, data []byte) error {
	stored, err := ReadFile(ctx, store, name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err == nil && bytes.Equal(stored, data) {
		return nil
	}
	return &fs.PathError{Op: "create", Path: name, Err: fs.ErrExist}
}

// Exact is text that need not be UTF-8, as file names and arguments need not. JSON
// would alter such bytes, so they are written as %XX, and so is % itself.
type Exact string

// MarshalText implements [encoding.TextMarshaler].
func (e Exact) MarshalText() ([]byte, error) {
	text := make([]byte, 0, len(e))
	for rest := string(e); rest != ""; {
		r, size := utf8.DecodeRuneInString(rest)
		invalid := r == utf8.RuneError && size == 1
		if r == '%' || invalid {
			text = fmt.Appendf(text, "%%%02X", rest[0])
		} else {
			text = append(text, rest[:size]...)
		}
		rest = rest[size:]
	}
	return text, nil
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (e *Exact) UnmarshalText(text []byte) error {
	plain, err := url.PathUnescape(string(text))
	*e = Exact(plain)
	return err
}
