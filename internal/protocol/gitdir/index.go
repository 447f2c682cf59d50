package gitdir

import (
	"encoding/binary"
	"encoding/hex"
	"hash"
	"io/fs"
	"strconv"
)

// The format in this file is described in `man gitformat-index`.

const (
	longestName  = 0xfff
	hasMoreFlags = 1 << 14

	skipWorktree = 1 << 14
	intentToAdd  = 1 << 13
)

// encodeIndex returns the index file. present holds, for each entry, the file in the job's folder or nil.
func encodeIndex(h hash.Hash, entries []Entry, present []fs.FileInfo) []byte {
	order := binary.BigEndian
	const versionAt = 7
	data := order.AppendUint32([]byte("DIRC\x00\x00\x00\x02"), uint32(len(entries)))
	for i, e := range entries {
		var modified, size uint32
		var moreFlags uint16
		switch {
		case e.State == Intended:
			moreFlags = intentToAdd
		case e.State == Changed:
			// With no time and size, git reads the file.
		case present[i] == nil:
			moreFlags = skipWorktree
		default:
			modified = uint32(present[i].ModTime().Unix())
			size = uint32(present[i].Size())
		}
		start := len(data)
		mode, _ := strconv.ParseUint(e.Mode, 8, 32) // both were checked when the bundle was read
		id, _ := hex.DecodeString(e.ID)
		// The repository's core.checkStat has git pass over the fields that are left at zero.
		for _, field := range [10]uint32{2: modified, 6: uint32(mode), 9: size} {
			data = order.AppendUint32(data, field)
		}
		data = append(data, id...)
		flags := uint16(min(len(e.Path), longestName))
		if moreFlags == 0 {
			data = order.AppendUint16(data, flags)
		} else {
			// Not every library reads version 3, so it is used only when needed.
			data[versionAt] = 3
			data = order.AppendUint16(data, flags|hasMoreFlags)
			data = order.AppendUint16(data, moreFlags)
		}
		data = append(data, e.Path...)
		data = append(data, make([]byte, 8-(len(data)-start)%8)...)
	}
	return appendChecksum(h, data)
}
