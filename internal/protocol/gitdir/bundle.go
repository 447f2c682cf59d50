// Package gitdir carries a small part of a git repository to a job, and makes a .git folder of it without running git.
//
// The client asks git for what belongs in a [Bundle]. Most of the files' content does not travel in it, because
// the snapshot holds that already. [Bundle.Write] takes it from there.
package gitdir

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stintml/stint/internal/protocol/archive"
)

// Bundle is the part of a repository that travels.
type Bundle struct {
	// Files holds text files of the .git folder, such as HEAD and config, by name.
	Files map[string][]byte
	// Index holds the tracked files, sorted by path.
	Index []Entry
	// Objects is what `git cat-file --batch=ObjectFormat` prints for the commits, tags, trees and blobs.
	Objects []byte
}

// ObjectFormat is the line before each of [Bundle.Objects].
const ObjectFormat = "%(objecttype) %(objectsize)"

// Entry is a file of the index.
type Entry struct {
	// Path starts at the top of the repository.
	Path string
	// Mode is in octal and ID in hex, as git prints them.
	Mode, ID string
	State    State
}

// State says how the file in the snapshot compares with its entry.
type State string

const (
	// Unchanged is also the state of a file that the snapshot leaves out.
	Unchanged State = "="
	// Changed includes a file that was deleted.
	Changed State = "~"
	// Intended is the state that `git add --intent-to-add` leaves.
	Intended State = "+"
)

// The names in the archive, beside those of [Bundle.Files].
const (
	indexName   = "stint-index"
	objectsName = "stint-objects"
)

var errDamaged = errors.New("the bundle of the git repository is damaged")

// Pack writes the bundle as an archive.
func (b *Bundle) Pack(w io.Writer) error {
	var index bytes.Buffer
	for _, e := range b.Index {
		fmt.Fprintf(&index, "%s %s %s %s\x00", e.Mode, e.ID, e.State, e.Path)
	}
	files := map[string][]byte{indexName: index.Bytes(), objectsName: b.Objects}
	maps.Copy(files, b.Files)
	out, err := archive.NewWriter(w)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := out.File(name, 0o644, time.Time{}, int64(len(files[name])), bytes.NewReader(files[name])); err != nil {
			return err
		}
	}
	return out.Close()
}

// Read is the inverse of [Bundle.Pack].
func Read(ctx context.Context, r io.Reader) (*Bundle, error) {
	files, err := archive.ReadFiles(ctx, r)
	if err != nil {
		return nil, err
	}
	index, err := parseIndex(string(files[indexName]))
	b := &Bundle{Files: files, Index: index, Objects: files[objectsName]}
	delete(files, indexName)
	delete(files, objectsName)
	return b, err
}

func parseIndex(text string) (index []Entry, err error) {
	for record := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == 0 }) {
		fields := strings.SplitN(record, " ", 4)
		if len(fields) < 4 || !filepath.IsLocal(fields[3]) {
			return nil, errDamaged
		}
		_, modeErr := strconv.ParseUint(fields[0], 8, 32)
		_, idErr := hex.DecodeString(fields[1])
		if modeErr != nil || idErr != nil {
			return nil, errDamaged
		}
		index = append(index, Entry{Mode: fields[0], ID: fields[1], State: State(fields[2]), Path: fields[3]})
	}
	return index, nil
}

// Object is a commit, tag, tree or blob.
type Object struct {
	Type    string
	Content []byte
}

// AppendTo adds the object to a list in the form of [Bundle.Objects].
func (o Object) AppendTo(list []byte) []byte {
	return fmt.Appendf(list, "%s %d\n%s\n", o.Type, len(o.Content), o.Content)
}

// Objects yields the objects of a list in the form of [Bundle.Objects].
func Objects(list []byte) iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) {
		for len(list) > 0 {
			line, rest, _ := bytes.Cut(list, []byte("\n"))
			kind, sizeText, _ := strings.Cut(string(line), " ")
			size, err := strconv.Atoi(sizeText)
			if err != nil || size < 0 || size >= len(rest) || packTypes[kind] == 0 {
				yield(Object{}, fmt.Errorf("%.80q is not a git object", line))
				return
			}
			if !yield(Object{Type: kind, Content: rest[:size]}, nil) {
				return
			}
			list = rest[size+1:]
		}
	}
}
