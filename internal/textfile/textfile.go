// Package textfile reads text files as editors and shells really save them.
package textfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/stintml/stint/job"
)

const byteOrderMark = "\uFEFF"

// Load reads the file at path as [Read] does.
func Load(path string, limit job.Bytes) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, readError(path, err)
	}
	defer f.Close()
	return Read(path, f, limit)
}

// Read returns UTF-8 or UTF-16 text as UTF-8, with no byte order mark and with
// \n ending its lines. It stops reading past limit. Errors start with name.
func Read(name string, r io.Reader, limit job.Bytes) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if err != nil {
		return nil, readError(name, err)
	}
	if len(data) > int(limit) {
		return nil, job.Errorf(job.ErrInvalid, "%s is larger than the limit of %sB: is it the right file?", name, limit)
	}
	if order := utf16Order(data); order != nil {
		if len(data)%2 != 0 {
			return nil, job.Errorf(job.ErrInvalid, "%s is not whole UTF-16 text: save it again as UTF-8", name)
		}
		data = fromUTF16(data, order)
	}
	data = bytes.TrimLeft(data, byteOrderMark)
	if bytes.IndexByte(data, '\r') >= 0 {
		// \r\r\n is what a second conversion to Windows line ends leaves.
		data = []byte(strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(string(data)))
	}
	number := 0
	for line := range bytes.Lines(data) {
		if number++; !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, job.Errorf(job.ErrInvalid, "%s:%d: this is not UTF-8 text: save the file as UTF-8", name, number)
		}
	}
	return data, nil
}

func readError(name string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("cannot read %s: %w", name, err)
}

// utf16Order knows UTF-16 by its byte order mark, or else by an ASCII first character.
func utf16Order(data []byte) binary.ByteOrder {
	switch {
	case len(data) < 2:
		return nil
	case data[0] == 0xFF && data[1] == 0xFE, data[0] != 0 && data[1] == 0:
		return binary.LittleEndian
	case data[0] == 0xFE && data[1] == 0xFF, data[0] == 0 && data[1] != 0:
		return binary.BigEndian
	}
	return nil
}

func fromUTF16(data []byte, order binary.ByteOrder) []byte {
	units := make([]uint16, len(data)/2)
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	return []byte(string(utf16.Decode(units)))
}

// Resolve returns the file that path names when it is written in a file in dir.
// A leading ~ is the home folder, since no shell has seen it.
func Resolve(dir, path string) string {
	if path = ExpandHome(path); path == "" || filepath.IsAbs(path) {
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
