package archive

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
)

// maxInMemory is the largest file that is read into memory.
const maxInMemory = 1 << 30

// ReadFiles returns the content of each file of a small stack, by name.
func (s Stack) ReadFiles(ctx context.Context) (map[string][]byte, error) {
	files := memory{}
	err := s.read(ctx, s.Digests[0], files.add)
	for _, digest := range s.Digests[1:] {
		if err == nil {
			err = s.read(ctx, digest, files.change)
		}
	}
	return files, err
}

// memory holds unpacked files by name.
type memory map[string][]byte

func (m memory) change(layer *tar.Reader) error {
	changes, err := readChanges(layer)
	if err != nil {
		return err
	}
	for _, c := range changes {
		if c.Op == Remove {
			delete(m, c.Path)
		}
	}
	return m.add(layer)
}

func (m memory) add(archive *tar.Reader) error {
	for {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return damaged(err)
		case header.Size > maxInMemory:
			return damaged(errors.New("a file is too large"))
		case header.Typeflag != tar.TypeReg:
			continue
		}
		var content bytes.Buffer
		if isPatch(header) {
			content.Grow(len(m[header.Name]) + bufferSize)
			_, err = ApplyPatch(&content, bytes.NewReader(m[header.Name]), archive, maxInMemory)
		} else {
			_, err = content.ReadFrom(archive)
		}
		if err != nil {
			return err
		}
		m[header.Name] = content.Bytes()
	}
}
