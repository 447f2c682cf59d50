package snapshot

import (
	"encoding/binary"
	"errors"
	"strings"
)

// maxPathLength is PATH_MAX on Linux.
const maxPathLength = 4096

var errIndexFormat = errors.New("its index is damaged, split or of a later version")

// parseIndex returns the paths in a git index, in order. See gitformat-index(5).
func parseIndex(data []byte, hashSize int) ([]string, error) {
	const (
		headerSize   = 12
		statSize     = 40
		extendedFlag = 0x4000
	)
	if len(data) < headerSize+hashSize || string(data[:4]) != "DIRC" {
		return nil, errIndexFormat
	}
	version, count := binary.BigEndian.Uint32(data[4:]), int(binary.BigEndian.Uint32(data[8:]))
	if version < 2 || version > 4 || count > len(data)/statSize {
		return nil, errIndexFormat
	}
	data = data[:len(data)-hashSize]
	text, at, previous := string(data), headerSize, ""
	paths := make([]string, 0, count)
	for range count {
		start := at
		if at += statSize + hashSize + 2; at+2 > len(data) {
			return nil, errIndexFormat
		}
		if binary.BigEndian.Uint16(data[at-2:])&extendedFlag != 0 {
			at += 2
		}
		prefix := ""
		if version == 4 {
			drop, size := indexVarint(data[at:])
			if size == 0 || drop > len(previous) {
				return nil, errIndexFormat
			}
			prefix, at = previous[:len(previous)-drop], at+size
		}
		name, _, found := strings.Cut(text[at:], "\x00")
		if !found || len(prefix)+len(name) > maxPathLength {
			return nil, errIndexFormat
		}
		if at += len(name) + 1; version < 4 {
			at = start + (at-start+7)&^7
		}
		previous = prefix + name
		paths = append(paths, previous)
	}
	for ; at+8 <= len(data); at += 8 + int(binary.BigEndian.Uint32(data[at+4:])) {
		// A split index keeps most of its entries in another file.
		if text[at:at+4] == "link" {
			return nil, errIndexFormat
		}
	}
	return paths, nil
}

// indexVarint reads git's offset encoding. A size of 0 means that it is malformed.
func indexVarint(data []byte) (value, size int) {
	for i, b := range data[:min(len(data), 3)] {
		if value = value<<7 | int(b&0x7f); b&0x80 == 0 {
			return value, i + 1
		}
		value++
	}
	return 0, 0
}
