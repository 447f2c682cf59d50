package storage

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
)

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
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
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
