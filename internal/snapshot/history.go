package snapshot

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/gob"
	"hash/crc32"
	"io/fs"
	"os"
	"path"

	"github.com/stintml/stint/internal/protocol/archive"
)

// historyMagic holds the version. Without its history, a folder is only sent in full once more.
const historyMagic = "stint layers 1\n"

// history is what a client remembers of the stack that it last sent from one folder to one target.
type history struct {
	// ChunkSize is 0 if the base is too small to be built on.
	ChunkSize int64
	// Times are those of the base.
	Times archive.Times
	// Levels holds the base, and then the layers.
	Levels []level
}

// level is one bundle of a stack.
type level struct {
	Digest string
	// State identifies the content and times of the folder, up to this level.
	State string
	// Sent is about the size of the bundle before it is packed. Patched is the size of the files that it patches.
	Sent, Patched int64
	// Files is an encoded list of the files that the level changes. It is decoded only if the folder has changed.
	Files []byte
}

// file is a file, link or folder as it was sent.
type file struct {
	Path    string
	Removed bool
	Mode    fs.FileMode
	Link    string
	Size    int64
	// Modified is 0 for a link, and for a folder that is there only for the sake of what is in it.
	Modified int64
	Sum      string
	Chunks   chunkList

	// entry is set for a file of the present snapshot.
	entry *entry
}

func (f *file) sameContent(other *file) bool {
	return f.Mode == other.Mode && f.Link == other.Link && f.Sum == other.Sum
}

// asSent lists the snapshot with each folder before its content.
func (s *Snapshot) asSent() []*file {
	files := make([]*file, 0, len(s.entries))
	folders := map[string]bool{".": true}
	var addFolder func(dir string)
	addFolder = func(dir string) {
		if !folders[dir] {
			folders[dir] = true
			addFolder(path.Dir(dir))
			files = append(files, &file{Path: dir, Mode: fs.ModeDir})
		}
	}
	for i := range s.entries {
		e := &s.entries[i]
		// An ignored folder has no entry, though git may track files in it.
		if dir, _ := path.Split(e.path); dir != "" {
			addFolder(dir[:len(dir)-1])
		}
		f := &file{Path: e.path, Mode: e.mode, Link: e.link, Size: e.stat.size, entry: e}
		if e.link == "" {
			f.Modified = cmp.Or(e.stat.modified, 1)
		}
		if e.mode.IsDir() {
			folders[e.path] = true
		} else if e.mode.IsRegular() {
			f.Sum = string(e.sum[:])
		}
		files = append(files, f)
	}
	return files
}

func encode(value any) []byte {
	var data bytes.Buffer
	_ = gob.NewEncoder(&data).Encode(value) // only a type can make it fail
	return data.Bytes()
}

func decode(data []byte, into any) error { return gob.NewDecoder(bytes.NewReader(data)).Decode(into) }

// readHistory returns an empty history for one that is missing or damaged.
func readHistory(name string) (h history) {
	data, _ := os.ReadFile(name)
	data, known := bytes.CutPrefix(data, []byte(historyMagic))
	const sumSize = 4
	if !known || len(data) < sumSize || binary.LittleEndian.Uint32(data) != crc32.ChecksumIEEE(data[sumSize:]) || decode(data[sumSize:], &h) != nil {
		return history{}
	}
	return h
}

func (h history) write(name string) {
	data := encode(h)
	header := binary.LittleEndian.AppendUint32([]byte(historyMagic), crc32.ChecksumIEEE(data))
	saveCache(name, append(header, data...))
}

// view is a folder as some levels leave it.
type view struct {
	files map[string]*file
	// hidden holds, for each layer, what was at each path that it changed. That is nil where there was nothing.
	hidden []map[string]*file
	// chunks holds those of every version of a file in the levels, by its sum.
	chunks map[string]chunkList
}

func viewOf(levels []level) (*view, error) {
	v := &view{chunks: map[string]chunkList{}}
	for i, l := range levels {
		var changed []*file
		if err := decode(l.Files, &changed); err != nil {
			return nil, err
		}
		for _, f := range changed {
			if len(f.Chunks) > 0 {
				v.chunks[f.Sum] = f.Chunks
			}
		}
		if i == 0 {
			v.files = byPath(changed)
			continue
		}
		hidden := make(map[string]*file, len(changed))
		for _, f := range changed {
			hidden[f.Path] = v.files[f.Path]
			v.set(f.Path, f)
		}
		v.hidden = append(v.hidden, hidden)
	}
	return v, nil
}

func byPath(files []*file) map[string]*file {
	index := make(map[string]*file, len(files))
	for _, f := range files {
		index[f.Path] = f
	}
	return index
}

func (v *view) set(name string, f *file) {
	if f == nil || f.Removed {
		delete(v.files, name)
	} else {
		v.files[name] = f
	}
}

// pop takes off the top layer, and returns the paths that it had changed.
func (v *view) pop() (paths []string) {
	last := len(v.hidden) - 1
	for name, f := range v.hidden[last] {
		v.set(name, f)
		paths = append(paths, name)
	}
	v.hidden = v.hidden[:last]
	return paths
}
