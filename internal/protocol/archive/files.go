package archive

import (
	"archive/tar"
	"context"
	"errors"
	"io"
)

// maxInMemory is the most that [ReadFiles] reads.
const maxInMemory = 1 << 30

// ReadFiles returns the content of each file of a small archive, by name.
func ReadFiles(ctx context.Context, r io.Reader) (map[string][]byte, error) {
	decoder, err := newDecoder(ctx, r)
	if err != nil {
		return nil, err
	}
	defer decoder.Close()
	files := map[string][]byte{}
	archive := tar.NewReader(io.LimitReader(decoder, maxInMemory))
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files, nil
		}
		if err == nil && header.Typeflag == tar.TypeReg {
			files[header.Name], err = io.ReadAll(archive)
		}
		if err != nil {
			return nil, damaged(err)
		}
	}
}
