package jobdir

import (
	"encoding/json"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"time"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// File is a file or symbolic link in a replica's workspace or among a job's checkpoints, as it was at one moment.
type File struct {
	// Path is relative to the workspace or the checkpoint folder.
	Path string
	Size int64
	Mode fs.FileMode
	// ModTime and Changed, the inode's change time, are in nanoseconds since 1970.
	ModTime, Changed int64
	Inode            uint64
	Link             string
	// Key is the name of its content in the store.
	Key string
	// Sum is the CRC-32C of a file in a bucket, or 0 if that is not known.
	Sum uint32
	// Borrowed marks a file that came from the workspace of another replica.
	Borrowed bool
	// Incomplete marks a file in a bucket that belongs to a save of which other files did not arrive.
	Incomplete bool
}

// FileOf describes an entry that lies below dir.
func FileOf(dir string, e storage.Entry) File {
	return File{
		Path: below(dir, e.Name), Size: e.Size, Mode: e.Mode, ModTime: e.ModTime.UnixNano(), Changed: e.Changed,
		Inode: e.Inode, Link: e.Link, Key: e.Name,
	}
}

// below returns a name that lies in dir as seen from there.
func below(dir, name string) string {
	if dir == "." {
		return name
	}
	return name[len(dir)+1:]
}

// Resembles reports whether two files have the same size and time, or are links to the same place.
// A copy resembles its original.
func (f File) Resembles(other File) bool {
	if f.Link != "" || other.Link != "" {
		return f.Link == other.Link
	}
	return f.Size == other.Size && f.ModTime == other.ModTime
}

// Same reports whether a file is untouched since it was described as before. The inode shows a
// file that was renamed over it, and the change time an edit whose modification time was put back.
func (f File) Same(before File) bool {
	if f.Link != "" || !f.Resembles(before) {
		return f.Resembles(before)
	}
	const executable = 0o100
	sameInode := f.Inode == before.Inode || f.Inode == 0 || before.Inode == 0
	sameChange := f.Changed == before.Changed || f.Changed == 0 || before.Changed == 0
	return f.Mode&executable == before.Mode&executable && sameInode && sameChange
}

// public returns the file as a driver hands it out, under the given path.
func (f File) public(name string) job.File {
	return job.File{Path: name, Size: f.Size, Mode: f.Mode, ModTime: time.Unix(0, f.ModTime), Link: f.Link, Key: f.Key, Sum: f.Sum}
}

// Files is a list that keeps its names exact in JSON.
type Files []File

// ByPath indexes the files.
func (files Files) ByPath() map[string]File {
	index := make(map[string]File, len(files))
	for _, file := range files {
		index[file.Path] = file
	}
	return index
}

type storedFile struct {
	Path       storage.Exact `json:"path"`
	Size       int64         `json:"size,omitempty"`
	Mode       fs.FileMode   `json:"mode,omitempty"`
	ModTime    int64         `json:"modTime,omitempty"`
	Changed    int64         `json:"changed,omitempty"`
	Inode      uint64        `json:"inode,omitempty"`
	Link       storage.Exact `json:"link,omitempty"`
	Key        storage.Exact `json:"key,omitempty"`
	Sum        uint32        `json:"sum,omitempty"`
	Borrowed   bool          `json:"borrowed,omitempty"`
	Incomplete bool          `json:"incomplete,omitempty"`
}

// MarshalJSON implements [json.Marshaler].
func (files Files) MarshalJSON() ([]byte, error) { return files.appendJSON(nil), nil }

// appendJSON writes each file as a [storedFile]. Each job writes a list of all its code, for which package json takes ten times as long.
func (files Files) appendJSON(data []byte) []byte {
	const usualSize = 200
	data = append(slices.Grow(data, usualSize*len(files)), '[')
	for i, f := range files {
		if i > 0 {
			data = append(data, ',')
		}
		data = appendName(append(data, `{"path":`...), f.Path)
		data = appendNumber(data, `,"size":`, f.Size)
		data = appendNumber(data, `,"mode":`, int64(f.Mode))
		data = appendNumber(data, `,"modTime":`, f.ModTime)
		data = appendNumber(data, `,"changed":`, f.Changed)
		if f.Inode != 0 {
			data = strconv.AppendUint(append(data, `,"inode":`...), f.Inode, 10)
		}
		if f.Link != "" {
			data = appendName(append(data, `,"link":`...), f.Link)
		}
		if f.Key != "" {
			data = appendName(append(data, `,"key":`...), f.Key)
		}
		data = appendNumber(data, `,"sum":`, int64(f.Sum))
		if f.Borrowed {
			data = append(data, `,"borrowed":true`...)
		}
		if f.Incomplete {
			data = append(data, `,"incomplete":true`...)
		}
		data = append(data, '}')
	}
	return append(data, ']')
}

func appendNumber(data []byte, key string, number int64) []byte {
	if number == 0 {
		return data
	}
	return strconv.AppendInt(append(data, key...), number, 10)
}

func appendName(data []byte, name string) []byte {
	for i := range len(name) {
		if c := name[i]; c < ' ' || c > '~' || c == '"' || c == '\\' || c == '%' {
			quoted, _ := json.Marshal(storage.Exact(name)) // any text can be encoded
			return append(data, quoted...)
		}
	}
	return append(append(append(data, '"'), name...), '"')
}

// UnmarshalJSON implements [json.Unmarshaler]. It refuses a path that leads out of its folder.
func (files *Files) UnmarshalJSON(data []byte) error {
	var stored []storedFile
	if err := json.Unmarshal(data, &stored); err != nil {
		return err
	}
	*files = make(Files, len(stored))
	for i, s := range stored {
		if name := string(s.Path); storage.CheckName(name) != nil || path.Clean(name) == "." {
			return job.Errorf(job.ErrInvalid, "it names %q, which is outside the job's folder", name)
		}
		(*files)[i] = File{string(s.Path), s.Size, s.Mode, s.ModTime, s.Changed, s.Inode, string(s.Link), string(s.Key), s.Sum, s.Borrowed, s.Incomplete}
	}
	return nil
}
