package fetch

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// Origin says which file of which job a copy is of.
type Origin struct {
	// Job identifies a job or a trial. It differs even for a later one with the same ID.
	Job string
	// Set is the group of the job's files that was asked for, such as its results or its checkpoints.
	Set string
	// Name is the file's path within Set.
	Name string
}

// Copy is a file that a pull wrote while the job ran.
type Copy struct {
	// File is the original, as it was listed.
	File    job.File
	Origin  Origin
	Attempt int
	Stamp   stamp
}

// stamp changes whenever a local file does. No program can put its change time back.
type stamp struct {
	Size, ModTime, ChangeTime int64
	Inode                     uint64
}

func stampOf(info fs.FileInfo) stamp {
	stat := info.Sys().(*syscall.Stat_t)
	return stamp{Size: info.Size(), ModTime: info.ModTime().UnixNano(), ChangeTime: changeTime(stat), Inode: stat.Ino}
}

// copies is the record of one folder's copies. It is kept among stint's own files, since
// users and scripts count those in the folder. Without it, every file there is the user's.
type copies struct {
	file string
	top  string
	// prefix leads from top to the folder that is being filled.
	prefix string

	mu      sync.Mutex
	byPath  map[string]Copy
	changed bool
}

// recordHeader is the first JSON value in a record's file. A list of storedCopy follows.
type recordHeader struct {
	Version int
	Folder  storage.Exact
}

// storedCopy repeats the texts of a Copy that JSON would alter or leave out.
type storedCopy struct {
	Copy
	Place, Name, Link, Key storage.Exact
}

const recordVersion = 1

func loadCopies(recordsDir, top, dir string) (*copies, error) {
	c := &copies{
		file:   filepath.Join(recordsDir, fmt.Sprintf("%x", sha256.Sum256([]byte(top)))),
		top:    top,
		prefix: strings.TrimPrefix(dir+"/", top+"/"),
		byPath: map[string]Copy{},
	}
	data, err := os.ReadFile(c.file)
	if errors.Is(err, fs.ErrNotExist) {
		return c, nil
	}
	if err != nil {
		return nil, err
	}
	var header recordHeader
	var stored []storedCopy
	decoder := json.NewDecoder(bytes.NewReader(data))
	if decoder.Decode(&header) == nil && header.Version == recordVersion && decoder.Decode(&stored) == nil {
		for _, s := range stored {
			s.Origin.Name = string(s.Name)
			s.File.Link = string(s.Link)
			s.File.Key = string(s.Key)
			c.byPath[string(s.Place)] = s.Copy
		}
	}
	return c, nil
}

func (c *copies) save() error {
	if !c.changed {
		return nil
	}
	records := storage.NewDir(filepath.Dir(c.file))
	name := filepath.Base(c.file)
	// The record must be saved even if the pull was interrupted.
	ctx := context.Background()
	if len(c.byPath) == 0 {
		return records.Remove(ctx, name)
	}
	stored := make([]storedCopy, 0, len(c.byPath))
	for place, written := range c.byPath {
		stored = append(stored, storedCopy{
			written, storage.Exact(place), storage.Exact(written.Origin.Name), storage.Exact(written.File.Link), storage.Exact(written.File.Key),
		})
	}
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	if err := errors.Join(encoder.Encode(recordHeader{recordVersion, storage.Exact(c.top)}), encoder.Encode(stored)); err != nil {
		return err
	}
	if err := records.Put(ctx, name, &data); err != nil {
		return fmt.Errorf("noting the pulled files in %s: %w", records.Root(), err)
	}
	removeStaleRecords(records.Root())
	return nil
}

// removeStaleRecords removes the records of folders that are gone. It only frees space, so errors do not matter.
func removeStaleRecords(recordsDir string) {
	entries, _ := os.ReadDir(recordsDir)
	for _, entry := range entries {
		file, err := os.Open(filepath.Join(recordsDir, entry.Name()))
		if err != nil {
			continue
		}
		var header recordHeader
		err = json.NewDecoder(file).Decode(&header)
		file.Close()
		if _, statErr := os.Stat(string(header.Folder)); err == nil && errors.Is(statErr, fs.ErrNotExist) {
			_ = os.Remove(file.Name())
		}
	}
}

func (c *copies) get(name string) (Copy, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	earlier, ok := c.byPath[c.prefix+name]
	earlier.File.Path = name
	return earlier, ok
}

// all returns the copies in the folder that is being filled, by their paths there.
func (c *copies) all() map[string]Copy {
	c.mu.Lock()
	defer c.mu.Unlock()
	within := map[string]Copy{}
	for name, earlier := range c.byPath {
		if name, ok := strings.CutPrefix(name, c.prefix); ok {
			earlier.File.Path = name
			within[name] = earlier
		}
	}
	return within
}

func (c *copies) set(written Copy) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.byPath[c.prefix+written.File.Path] = written
	c.changed = true
}

func (c *copies) forget(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, ok := c.byPath[c.prefix+name]; ok {
		delete(c.byPath, c.prefix+name)
		c.changed = true
	}
}
