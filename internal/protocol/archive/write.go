// Package archive writes and unpacks bundles: tar archives, compressed with
// zstd, that hold a folder, a single file, or a layer of changes to one of those.
package archive

import (
	"archive/tar"
	"fmt"
	"io"
	"io/fs"
	"strconv"
	"time"

	"github.com/klauspost/compress/zstd"
)

const (
	// Only a layer has a later version than this.
	baseVersion = 1
	versionKey  = "STINT.version"

	// Self is the name of the one entry of an archive that holds a file and not a folder.
	Self = "."

	// windowSize bounds the memory of the agent that unpacks.
	windowSize = 1 << 20
	bufferSize = 128 << 10
)

// Writer writes an archive. Names are slash-separated and relative.
type Writer struct {
	tar    *tar.Writer
	zstd   *zstd.Encoder
	buffer []byte
}

// NewWriter starts an archive on w.
func NewWriter(w io.Writer) (*Writer, error) { return newWriter(w, baseVersion) }

func newWriter(w io.Writer, version int) (*Writer, error) {
	encoder, err := zstd.NewWriter(w, zstd.WithWindowSize(windowSize), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	archive := &Writer{tar: tar.NewWriter(encoder), zstd: encoder, buffer: make([]byte, bufferSize)}
	return archive, archive.tar.WriteHeader(&tar.Header{
		Typeflag:   tar.TypeXGlobalHeader,
		PAXRecords: map[string]string{versionKey: strconv.Itoa(version)},
	})
}

// Dir adds a folder. One that has something in it need not be added.
func (w *Writer) Dir(name string) error {
	return w.tar.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: name + "/", Mode: 0o755})
}

// Link adds a symbolic link.
func (w *Writer) Link(name, target string) error {
	return w.tar.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777})
}

// File adds the first size bytes of content. If there are fewer, the error is [io.ErrUnexpectedEOF].
func (w *Writer) File(name string, mode fs.FileMode, modified time.Time, size int64, content io.Reader) error {
	header := tar.Header{
		Typeflag: tar.TypeReg, Name: name, Mode: int64(mode.Perm()), Size: size,
		// The tar package would round, and so date a new file in the future.
		ModTime: modified.Truncate(time.Second),
	}
	if err := w.tar.WriteHeader(&header); err != nil {
		return err
	}
	n, err := io.CopyBuffer(w.tar, io.LimitReader(content, size), w.buffer)
	if err == nil && n < size {
		return fmt.Errorf("%s: %w", name, io.ErrUnexpectedEOF)
	}
	return err
}

// Close completes the archive. One that was not closed cannot be unpacked.
func (w *Writer) Close() error {
	if err := w.tar.Close(); err != nil {
		return err
	}
	return w.zstd.Close()
}
