package parts

import (
	"errors"
	"io"
	"os"
)

// ErrShorter is the error of an upload whose file became shorter, which no retry can help.
var ErrShorter = errors.New("the file became shorter")

// Source is content that can be read again, and in any order.
type Source interface {
	io.ReaderAt
	Size() int64
}

// remainder returns what is left to read of content, or nil if that cannot be a Source.
func remainder(content io.Reader) Source {
	switch content := content.(type) {
	case *io.LimitedReader:
		if inner := remainder(content.R); inner != nil {
			return io.NewSectionReader(inner, 0, min(inner.Size(), max(content.N, 0)))
		}
	case *io.SectionReader:
		offset, _ := content.Seek(0, io.SeekCurrent)
		return io.NewSectionReader(content, offset, max(content.Size()-offset, 0))
	case *os.File:
		info, statErr := content.Stat()
		offset, seekErr := content.Seek(0, io.SeekCurrent)
		if statErr == nil && seekErr == nil && info.Mode().IsRegular() {
			return io.NewSectionReader(content, offset, max(info.Size()-offset, 0))
		}
	}
	return nil
}

// NewBody returns a request's body, which fails with [ErrShorter] if content ends before its size.
func NewBody(content Source) io.ReadSeeker {
	return io.NewSectionReader(fullSource{content}, 0, content.Size())
}

type fullSource struct{ Source }

func (f fullSource) ReadAt(p []byte, offset int64) (int, error) {
	n, err := f.Source.ReadAt(p, offset)
	if n < len(p) && errors.Is(err, io.EOF) {
		err = ErrShorter
	}
	return n, err
}
