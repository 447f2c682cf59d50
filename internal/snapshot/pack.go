package snapshot

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/stintml/stint/internal/protocol/archive"
)

// ErrChanged means that a file no longer holds what was scanned. Scanning again may help.
var ErrChanged = errors.New("changed while the job was being submitted")

// Pack writes the snapshot as an archive. Of each file it reads what was
// scanned, so a file may have grown since. Any other change gives
// [ErrChanged], and what was written is then incomplete.
func (s *Snapshot) Pack(ctx context.Context, w io.Writer) error {
	out, err := archive.NewWriter(w)
	if err != nil {
		return err
	}
	meter := meter{ctx: ctx, report: s.opts.Progress, total: s.Size}
	for i := range s.entries {
		if err := s.packEntry(out, &s.entries[i], &meter); err != nil {
			return err
		}
	}
	return out.Close()
}

func (s *Snapshot) packEntry(out *archive.Writer, e *entry, meter *meter) error {
	switch {
	case meter.ctx.Err() != nil:
		return meter.ctx.Err()
	case e.mode.IsDir():
		return out.Dir(e.path)
	case e.mode.IsRegular():
		return s.readFile(e, meter, func(content io.Reader) error {
			return out.File(e.path, e.mode, time.Unix(0, e.stat.modified), e.stat.size, content)
		})
	}
	return out.Link(e.path, e.link)
}

// readFile has use read as much of a file as was scanned, and checks that it was the same. It notes a large file's chunks on the way.
func (s *Snapshot) readFile(e *entry, meter *meter, use func(io.Reader) error) error {
	f, err := s.open(e)
	if err != nil {
		return err
	}
	defer f.Close()
	hash := sha256.New()
	watchers := []io.Writer{hash, meter}
	var chunks *chunker
	if worthChunking(e.stat.size, s.chunkSize) {
		chunks = newChunker(s.chunkSize)
		watchers = append(watchers, chunks)
	}
	if err := use(io.TeeReader(f, io.MultiWriter(watchers...))); err != nil {
		if info, statErr := os.Stat(filepath.Join(s.root, e.path)); statErr == nil && (!info.Mode().IsRegular() || info.Size() < e.stat.size) {
			return s.errChanged(e)
		}
		return err
	}
	if [sha256.Size]byte(hash.Sum(nil)) != e.sum {
		return s.errChanged(e)
	}
	if chunks != nil {
		s.chunks[string(e.sum[:])] = chunks.finish()
	}
	return nil
}

type openFile interface {
	io.ReadCloser
	io.ReaderAt
}

func (s *Snapshot) open(e *entry) (openFile, error) {
	if s.inMemory != nil {
		return memoryFile{bytes.NewReader(s.inMemory[e.path])}, nil
	}
	f, err := openForReading(filepath.Join(s.root, e.path))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, s.errChanged(e)
	}
	return f, err
}

func (s *Snapshot) errChanged(e *entry) error {
	// The cache may be what is wrong, as after a write through a memory map.
	_ = os.Remove(s.cachePath)
	return fmt.Errorf("%s %w: submit again, or leave it out with %s", filepath.Join(s.root, e.path), ErrChanged, stintIgnoreName)
}

type memoryFile struct{ *bytes.Reader }

func (memoryFile) Close() error { return nil }

// inMemory returns the snapshot of some files that are in no folder.
func inMemory(root string, files map[string][]byte) *Snapshot {
	s := &Snapshot{root: root, inMemory: files}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		content := files[name]
		s.entries = append(s.entries, entry{path: name, mode: 0o644, stat: fileStat{size: int64(len(content))}, sum: sha256.Sum256(content)})
	}
	s.Size = sizeOf(s.entries)
	return s
}
