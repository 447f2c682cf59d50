package spare

import (
	"errors"
	"fmt"
	"hash/crc32"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/stintml/stint/internal/protocol/archive"
)

// list describes a copy.
type list struct {
	// stamps holds each file, link and folder below the top, by path.
	stamps map[string]stamp
	// missing holds the files and links of the snapshot that the copy lacks.
	missing []string
	layers  []archive.Layer
}

func (l *list) size() (size int64) {
	for _, s := range l.stamps {
		size += s[sizeField]
	}
	return size
}

// A stored list is a header and then records, each of which has a kind and ends in a zero byte.
// A list of another version counts as damaged, which costs one job some time.
const (
	listHeader = "stint copy 1 %08x\n"

	stampKind   = 's'
	missingKind = 'm'
	layerKind   = 'l'
	changeKind  = 'c'
)

var errDamagedList = errors.New("the list of a spare copy is damaged")

func (l *list) encode() []byte {
	const usualSize = 100
	records := make([]byte, 0, usualSize*len(l.stamps))
	for name, s := range l.stamps {
		records = append(records, stampKind)
		for _, field := range s {
			records = append(strconv.AppendInt(records, field, 16), ' ')
		}
		records = append(append(records, name...), 0)
	}
	for _, name := range l.missing {
		records = fmt.Appendf(records, "%c%s\x00", missingKind, name)
	}
	for _, layer := range l.layers {
		records = fmt.Appendf(records, "%c%s\x00", layerKind, layer.Digest)
		for i := range layer.Changes {
			records = archive.AppendChanges(append(records, changeKind), layer.Changes[i:i+1])
		}
	}
	return append(fmt.Appendf(nil, listHeader, crc32.ChecksumIEEE(records)), records...)
}

func decodeList(data []byte) (list, error) {
	headerSize := len(fmt.Sprintf(listHeader, 0))
	if len(data) < headerSize || string(data[:headerSize]) != fmt.Sprintf(listHeader, crc32.ChecksumIEEE(data[headerSize:])) {
		return list{}, errDamagedList
	}
	return decodeRecords(string(data[headerSize:]))
}

func decodeRecords(records string) (list, error) {
	l := list{stamps: make(map[string]stamp, strings.Count(records, "\x00"))}
	for record := range strings.SplitSeq(records, "\x00") {
		if record != "" && !l.add(record[0], record[1:]) {
			return list{}, errDamagedList
		}
	}
	return l, nil
}

// add reports whether the record was valid.
func (l *list) add(kind byte, text string) bool {
	switch {
	case kind == stampKind:
		var s stamp
		for i := range s {
			var field string
			var err error
			field, text, _ = strings.Cut(text, " ")
			if s[i], err = strconv.ParseInt(field, 16, 64); err != nil {
				return false
			}
		}
		l.stamps[text] = s
		return filepath.IsLocal(text)
	case kind == missingKind:
		l.missing = append(l.missing, text)
		return filepath.IsLocal(text)
	case kind == layerKind:
		l.layers = append(l.layers, archive.Layer{Digest: text})
		return true
	case kind == changeKind && len(l.layers) > 0:
		changes, err := archive.ParseChanges(text)
		last := &l.layers[len(l.layers)-1]
		last.Changes = append(last.Changes, changes...)
		return err == nil
	}
	return false
}
