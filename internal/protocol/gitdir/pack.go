package gitdir

import (
	"bufio"
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"maps"
	"os"
	"slices"
)

// The formats in this file are described in `man gitformat-pack`.

var packTypes = map[string]byte{"commit": 1, "tree": 2, "blob": 3, "tag": 4}

const (
	packHeaderSize = 12
	packBufferSize = 256 << 10
)

// pack collects objects in one file, since a file for each would be slow on a network file system.
type pack struct {
	hash hash.Hash
	file *os.File
	// out keeps its first error, which finish reports.
	out  *bufio.Writer
	size int
	// object holds the latest object as it is stored.
	object  bytes.Buffer
	deflate *zlib.Writer
	// places is keyed by the objects' IDs, as bytes.
	places map[string]place
}

type place struct{ offset, checksum uint32 }

// newPack starts a pack in an empty file.
func newPack(h hash.Hash, file *os.File) *pack {
	// The folder lasts only as long as the job, so time matters more than space.
	deflate, _ := zlib.NewWriterLevel(nil, zlib.NoCompression) // the level is valid
	out := bufio.NewWriterSize(io.NewOffsetWriter(file, packHeaderSize), packBufferSize)
	return &pack{hash: h, file: file, out: out, size: packHeaderSize, deflate: deflate, places: map[string]place{}}
}

func (p *pack) add(o Object) {
	p.hash.Reset()
	fmt.Fprintf(p.hash, "%s %d\x00", o.Type, len(o.Content))
	p.hash.Write(o.Content)
	id := string(p.hash.Sum(nil))
	if _, added := p.places[id]; added {
		return
	}
	header := []byte{packTypes[o.Type]<<4 | byte(len(o.Content)&0xf)}
	if rest := len(o.Content) >> 4; rest > 0 {
		header[0] |= 0x80
		header = binary.AppendUvarint(header, uint64(rest))
	}
	p.object.Reset()
	p.object.Write(header)
	p.deflate.Reset(&p.object)
	_, _ = p.deflate.Write(o.Content) // writing to memory cannot fail
	_ = p.deflate.Close()
	p.places[id] = place{offset: uint32(p.size), checksum: crc32.ChecksumIEEE(p.object.Bytes())}
	p.size += p.object.Len()
	_, _ = p.out.Write(p.object.Bytes())
}

// finish completes the .pack file, and returns the pack's name and its .idx file.
func (p *pack) finish() (name string, index []byte, _ error) {
	order := binary.BigEndian
	// The checksum covers the header, which counts the objects.
	_, err := p.file.WriteAt(order.AppendUint32([]byte("PACK\x00\x00\x00\x02"), uint32(len(p.places))), 0)
	if err := errors.Join(err, p.out.Flush()); err != nil {
		return "", nil, err
	}
	p.hash.Reset()
	if _, err := io.CopyBuffer(p.hash, io.NewSectionReader(p.file, 0, int64(p.size)), make([]byte, packBufferSize)); err != nil {
		return "", nil, err
	}
	checksum := p.hash.Sum(nil)
	if _, err := p.file.WriteAt(checksum, int64(p.size)); err != nil {
		return "", nil, err
	}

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
	return fmt.Sprintf("pack-%x", checksum), appendChecksum(p.hash, append(index, checksum...)), nil
}

func appendChecksum(h hash.Hash, data []byte) []byte {
	h.Reset()
	h.Write(data)
	return h.Sum(data)
}
