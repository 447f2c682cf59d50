package spare

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"path/filepath"
	"strings"

	"github.com/stintml/stint/internal/protocol/archive"
)

// list describes a copy.
type list struct {
	top node
	// missing holds the files and links of the snapshot that the copy lacks.
	missing []string
	layers  []archive.Layer
}

// A stored list is this line, a checksum, and then numbers as varints and texts after their lengths.
// One of another version counts as damaged, which costs one job some time.
const listMagic = "stint copy 1\n"

var errDamagedList = errors.New("the list of a spare copy is damaged")

func (l *list) encode() []byte {
	data := appendNode(nil, &l.top)
	data = binary.AppendVarint(data, int64(len(l.missing)))
	for _, name := range l.missing {
		data = appendText(data, name)
	}
	data = binary.AppendVarint(data, int64(len(l.layers)))
	for _, layer := range l.layers {
		data = appendText(data, layer.Digest)
		data = appendText(data, string(archive.AppendChanges(nil, layer.Changes)))
	}
	return append(binary.LittleEndian.AppendUint32([]byte(listMagic), crc32.ChecksumIEEE(data)), data...)
}

func appendText(data []byte, text string) []byte {
	return append(binary.AppendVarint(data, int64(len(text))), text...)
}

func appendNode(data []byte, n *node) []byte {
	for _, field := range n.stamp {
		data = binary.AppendVarint(data, field)
	}
	data = binary.AppendVarint(data, int64(len(n.children)))
	for i := range n.children {
		data = appendNode(appendText(data, n.children[i].name), &n.children[i])
	}
	return data
}

func decodeList(data []byte) (list, error) {
	const headerSize = len(listMagic) + 4
	if len(data) < headerSize || string(data[:len(listMagic)]) != listMagic ||
		binary.LittleEndian.Uint32(data[len(listMagic):]) != crc32.ChecksumIEEE(data[headerSize:]) {
		return list{}, errDamagedList
	}
	return decodeBody(data[headerSize:])
}

func decodeBody(data []byte) (l list, _ error) {
	r := listReader{rest: data}
	r.node(&l.top, 0)
	for range r.count() {
		name := r.text()
		r.failed = r.failed || !filepath.IsLocal(name)
		l.missing = append(l.missing, name)
	}
	for range r.count() {
		digest := r.text()
		changes, err := archive.ParseChanges(r.text())
		r.failed = r.failed || err != nil
		l.layers = append(l.layers, archive.Layer{Digest: digest, Changes: changes})
	}
	if r.failed {
		return list{}, errDamagedList
	}
	return l, nil
}

// listReader reads only zeros once it has failed.
type listReader struct {
	rest   []byte
	failed bool
}

func (r *listReader) number() int64 {
	value, size := binary.Varint(r.rest)
	if r.failed = r.failed || size <= 0; r.failed {
		return 0
	}
	r.rest = r.rest[size:]
	return value
}

// count reads the number of things to come, each of which takes at least a byte.
func (r *listReader) count() int {
	count := r.number()
	if r.failed = r.failed || count < 0 || count > int64(len(r.rest)); r.failed {
		return 0
	}
	return int(count)
}

func (r *listReader) text() string {
	size := r.count()
	text := string(r.rest[:size])
	r.rest = r.rest[size:]
	return text
}

func (r *listReader) node(n *node, depth int) {
	for i := range n.stamp {
		n.stamp[i] = r.number()
	}
	n.children = make([]node, r.count())
	for i := range n.children {
		child := &n.children[i]
		child.name = r.text()
		if r.failed = r.failed || depth > archive.MaxDepth || !filepath.IsLocal(child.name) || strings.Contains(child.name, "/"); r.failed {
			return
		}
		r.node(child, depth+1)
	}
}
