package archive

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// A layer is an archive that changes what the archives below it have made. Its first entry lists the changes.
// The others are the files, links and folders that it adds or replaces, and the patches of those that it edits.

const (
	layerVersion = 2
	changesName  = "changes"
	// maxChangesSize allows for [MaxEntries] changes with long paths.
	maxChangesSize = 1 << 30
)

// Op is a kind of change.
type Op byte

// A path that changes its type, as from a file to a folder, is removed and then added.
const (
	Add     Op = '+'
	Replace Op = '='
	Patch   Op = '~'
	Touch   Op = 't'
	Remove  Op = '-'
)

// Change is what a layer does to one path. A layer that removes a folder also lists all that was in it.
type Change struct {
	Op   Op
	Path string
	// Modified is the path's new time, and Before the time that a [Touch] replaces.
	// They are in nanoseconds since 1970, and 0 means that there is none.
	Modified, Before int64
}

// Layer is what one layer does.
type Layer struct {
	Digest  string
	Changes []Change
}

// AppendChanges writes each change as "OP MODIFIED BEFORE PATH", and ends it with a zero byte.
func AppendChanges(list []byte, changes []Change) []byte {
	for _, c := range changes {
		list = fmt.Appendf(list, "%c %d %d %s\x00", c.Op, c.Modified, c.Before, c.Path)
	}
	return list
}

// ParseChanges is the inverse of [AppendChanges].
func ParseChanges(list string) (changes []Change, _ error) {
	for record := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == 0 }) {
		fields := strings.SplitN(record, " ", 4)
		if len(fields) < 4 || len(fields[0]) != 1 || !strings.Contains("+=~t-", fields[0]) || !filepath.IsLocal(fields[3]) {
			return nil, damaged(fmt.Errorf("%.80q is not a change", record))
		}
		modified, modifiedErr := strconv.ParseInt(fields[1], 10, 64)
		before, beforeErr := strconv.ParseInt(fields[2], 10, 64)
		if err := errors.Join(modifiedErr, beforeErr); err != nil {
			return nil, damaged(err)
		}
		changes = append(changes, Change{Op: Op(record[0]), Path: fields[3], Modified: modified, Before: before})
	}
	return changes, nil
}

// NewLayerWriter starts a layer on w. The caller then adds an entry for each change but a [Touch] or a [Remove].
func NewLayerWriter(w io.Writer, changes []Change) (*Writer, error) {
	layer, err := newWriter(w, layerVersion)
	if err != nil {
		return nil, err
	}
	list := AppendChanges(nil, changes)
	return layer, layer.File(changesName, 0o644, time.Time{}, int64(len(list)), bytes.NewReader(list))
}

// readChanges reads the start of a layer.
func readChanges(layer *tar.Reader) ([]Change, error) {
	header, err := layer.Next()
	if err != nil {
		return nil, damaged(err)
	}
	if found, err := versionOf(header); err != nil {
		return nil, err
	} else if found != layerVersion {
		return nil, damaged(errors.New("it is not a layer"))
	}
	header, err = layer.Next()
	if err != nil {
		return nil, damaged(err)
	}
	if header.Name != changesName || header.Size > maxChangesSize {
		return nil, damaged(errors.New("it does not begin with its list of changes"))
	}
	list, err := io.ReadAll(layer)
	if err != nil {
		return nil, damaged(err)
	}
	return ParseChanges(string(list))
}
