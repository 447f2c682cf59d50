// Package storage is the one way that stint reads and writes a tree of files,
// whether it is a folder, a bucket or a folder on another machine.
package storage

import (
	"context"
	"io"
	"io/fs"
	"time"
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
