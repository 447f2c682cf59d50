// Package gitdir carries a small part of a git repository to a job, and makes a .git folder of it without running git.
//
// The client asks git for what belongs in a [Bundle]. Most of the files' content does not travel in it, because
// the snapshot holds that already. [Bundle.Write] takes it from there.
package gitdir

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"iter"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Bundle is the part of a repository that travels.
type Bundle struct {
	// Files holds text files of the .git folder, such as HEAD and config, by name.
	Files map[string][]byte
	// Index holds the tracked files, sorted by path.
	Index []Entry
	// Objects is what `git cat-file --batch=ObjectFormat` prints for the commits, tags, trees and blobs.
	Objects []byte
	// Patches holds further blobs, each by the path of a file in the snapshot, from the top, as the patch that makes it of that file.
	Patches map[string][]byte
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
	// patchPrefix is followed by a path.
	patchPrefix = "stint-patches/"
)

var errDamaged = errors.New("the bundle of the git repository is damaged")

// Encode returns the files of the bundle's archive, by name.
func (b *Bundle) Encode() map[string][]byte {
	files := map[string][]byte{indexName: EncodeEntries(b.Index), objectsName: b.Objects}
	maps.Copy(files, b.Files)
	for path, patch := range b.Patches {
		files[patchPrefix+path] = patch
	}
	return files
}

// EncodeEntries writes each entry as "MODE ID STATE PATH", and ends it with a zero byte.
func EncodeEntries(index []Entry) []byte {
	const usualSize = 80
	list := make([]byte, 0, usualSize*len(index))
	for _, e := range index {
		list = append(append(list, e.Mode...), ' ')
		list = append(append(list, e.ID...), ' ')
		list = append(append(list, e.State...), ' ')
		list = append(append(list, e.Path...), 0)
	}
	return list
}

// Decode is the inverse of [Bundle.Encode]. It takes over the map.
func Decode(files map[string][]byte) (*Bundle, error) {
	index, err := parseIndex(string(files[indexName]))
	b := &Bundle{Files: files, Index: index, Objects: files[objectsName], Patches: map[string][]byte{}}
	delete(files, indexName)
	delete(files, objectsName)
	for name, patch := range files {
		if path, isPatch := strings.CutPrefix(name, patchPrefix); isPatch {
			b.Patches[path] = patch
			delete(files, name)
		}
	}
	return b, err
}

func parseIndex(text string) (index []Entry, err error) {
	index = slices.Grow(index, strings.Count(text, "\x00"))
	for record := range strings.SplitSeq(text, "\x00") {
		if record == "" {
			continue
		}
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
