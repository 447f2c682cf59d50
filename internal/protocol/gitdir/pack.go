package gitdir

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"fmt"
	"hash"
	"hash/crc32"
	"maps"
	"slices"
)

// The formats in this file are described in `man gitformat-pack`.

var packTypes = map[string]byte{"commit": 1, "tree": 2, "blob": 3, "tag": 4}

const packHeaderSize = 12

// pack collects objects in one file, since a file for each would be slow on a network file system.
type pack struct {
	hash    hash.Hash
	data    *bytes.Buffer
	deflate *zlib.Writer
	// places is keyed by the objects' IDs, as bytes.
	places map[string]place
}

type place struct{ offset, checksum uint32 }

func newPack(h hash.Hash) *pack {
	// The folder lasts only as long as the job, so time matters more than space.
	deflate, _ := zlib.NewWriterLevel(nil, zlib.NoCompression) // the level is valid
	return &pack{hash: h, data: bytes.NewBuffer(make([]byte, packHeaderSize)), deflate: deflate, places: map[string]place{}}
}

// reserve makes room for objects of this total size at once. Growing step by step would take longer than all the rest.
func (p *pack) reserve(count, size int) {
	const perObject = 32
	p.data.Grow(size + size/1000 + (count+1)*perObject)
}

func (p *pack) add(o Object) {
	p.hash.Reset()
	fmt.Fprintf(p.hash, "%s %d\x00", o.Type, len(o.Content))
	p.hash.Write(o.Content)
	id := string(p.hash.Sum(nil))
	if _, added := p.places[id]; added {
		return
	}
	start := p.data.Len()
	header := []byte{packTypes[o.Type]<<4 | byte(len(o.Content)&0xf)}
	if rest := len(o.Content) >> 4; rest > 0 {
		header[0] |= 0x80
		header = binary.AppendUvarint(header, uint64(rest))
	}
	p.data.Write(header)
	p.deflate.Reset(p.data)
	_, _ = p.deflate.Write(o.Content) // writing to memory cannot fail
	_ = p.deflate.Close()
	p.places[id] = place{offset: uint32(start), checksum: crc32.ChecksumIEEE(p.data.Bytes()[start:])}
}

// finish returns the pack's name, its .pack file and its .idx file.
func (p *pack) finish() (name string, data, index []byte) {
	order := binary.BigEndian
	data = p.data.Bytes()
	copy(data, order.AppendUint32([]byte("PACK\x00\x00\x00\x02"), uint32(len(p.places))))
	data = appendChecksum(p.hash, data)
	checksum := data[len(data)-p.hash.Size():]

	ids := slices.Sorted(maps.Keys(p.places))
	index = []byte("\xfftOc\x00\x00\x00\x02")
	count := 0
	for first := range 256 {
		for count < len(ids) && int(ids[count][0]) == first {
			count++
		}
		index = order.AppendUint32(index, uint32(count))
	}
	for _, id := range ids {
		index = append(index, id...)
	}
	for _, id := range ids {
		index = order.AppendUint32(index, p.places[id].checksum)
	}
	for _, id := range ids {
		index = order.AppendUint32(index, p.places[id].offset)
	}
	return fmt.Sprintf("pack-%x", checksum), data, appendChecksum(p.hash, append(index, checksum...))
}

func appendChecksum(h hash.Hash, data []byte) []byte {
	h.Reset()
	h.Write(data)
	return h.Sum(data)
}
