package fetch

import (
	"context"
	"crypto/sha256"
	"errors"
	"hash"
	"io"

	"github.com/stintml/stint/internal/storage/sparse"
	"github.com/stintml/stint/job"
)

// remoteDigest hashes the first length bytes of a job's file. The size that it returns is length+1 if there are more.
func (f *Folder) remoteDigest(ctx context.Context, file job.File, length int64) (digest []byte, size int64, err error) {
	start := &startHash{Hash: sha256.New(), left: length}
	into := &receiver{sink: start, limit: length + 1, mayGrow: true}
	size, err = f.read(ctx, file, 0, func(content io.Reader) (int64, error) { return into.receive(ctx, content) })
	if errors.Is(err, errMismatch) {
		return nil, size, nil // it is the same as nothing
	}
	return start.Sum(nil), size, err
}

func (f *Folder) localDigest(name string) ([]byte, error) {
	content, err := f.root.Open(name)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	digest := sha256.New()
	_, err = io.Copy(digest, content)
	return digest.Sum(nil), err
}

// startHash hashes so many bytes, and drops the rest.
type startHash struct {
	hash.Hash
	left int64
}

func (h *startHash) Write(p []byte) (int, error) {
	n, err := h.Hash.Write(p[:min(int64(len(p)), h.left)])
	h.left -= int64(n)
	return len(p), err
}

func (h *startHash) Skip(size int64) error { return sparse.WriteZeros(h, size) }
