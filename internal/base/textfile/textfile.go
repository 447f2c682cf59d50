// Package textfile reads text files as editors and shells really save them.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/stintml/stint/job"
)

// Load reads the file at path as [Read] does.
func Load(path string, limit job.Bytes) ([]byte, error) {
	data, err := LoadBytes(path, limit)
	if err != nil {
		return nil, err
	}
	return normalize(path, data)
}

// LoadBytes reads the file at path as [ReadBytes] does.
func LoadBytes(path string, limit job.Bytes) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, readError(path, err)
	}
	defer f.Close()
	return ReadBytes(path, f, limit)
}

// Read returns UTF-8, or UTF-16 with a byte order mark, as UTF-8 with no mark and
// with \n ending its lines. It stops reading past limit. Errors start with name.
func Read(name string, r io.Reader, limit job.Bytes) ([]byte, error) {
	data, err := ReadBytes(name, r, limit)
	if err != nil {
		return nil, err
	}
	return normalize(name, data)
}

// ReadBytes is [Read] without any decoding.
func ReadBytes(name string, r io.Reader, limit job.Bytes) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if err != nil {
		return nil, readError(name, err)
	}
	if len(data) > int(limit) {
		return nil, job.Errorf(job.ErrInvalid, "%s is larger than the limit of %sB: is it the right file?", name, limit)
	}
	return data, nil
}

func normalize(name string, data []byte) ([]byte, error) {
	data, err := io.ReadAll(Decode(bytes.NewReader(data)))
	if err != nil {
		return nil, readError(name, err)
	}
	data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
	number := 0
	for line := range bytes.Lines(data) {
		number++
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, job.Errorf(job.ErrInvalid, "%s:%d: this is not UTF-8 text: save the file as UTF-8", name, number)
		}
	}
	return data, nil
}

// Decode drops a byte order mark, and turns the UTF-16 that one may announce into UTF-8.
func Decode(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

func readError(name string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("cannot read %s: %w", name, err)
}

// Resolve returns the file that path names when it is written in a file in dir.
// A leading ~ is the home folder, since no shell has seen it.
func Resolve(dir, path string) string {
	path = ExpandHome(path)
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

// ExpandHome replaces a leading ~ by the home folder.
func ExpandHome(path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		if home, err := os.UserHomeDir(); err == nil {
			return home + path[1:]
		}
	}
	return path
}
