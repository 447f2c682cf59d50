package snapshot

import (
	"context"
	"io"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/stintml/stint/internal/protocol/archive"
)

// entrySize is about what a file's name and header add to a bundle.
const entrySize = 64

// layer is the difference between a snapshot and what lies below it.
type layer struct {
	snapshot *Snapshot
	changes  []archive.Change
	// files holds what the history is to remember of each changed path.
	files []*file
	// patches holds, for each patched path, a piece for each of its chunks.
	patches map[string][]archive.Piece
	// content is how many bytes of files it holds. patched is the size of the files that it patches.
	content, patched int64
}

func (l *layer) sent() int64 { return l.content + entrySize*int64(len(l.changes)) }

// differing returns the paths at which two folders differ.
func differing(now []*file, nowByPath, below map[string]*file) (paths []string) {
	inBoth := 0
	for _, f := range now {
		old := below[f.Path]
		if old != nil {
			inBoth++
		}
		if old == nil || !f.sameContent(old) || f.Modified != old.Modified {
			paths = append(paths, f.Path)
		}
	}
	if inBoth == len(below) {
		return paths
	}
	for name := range below {
		if nowByPath[name] == nil {
			paths = append(paths, name)
		}
	}
	return paths
}

// layerOn works out the layer that turns below into now. They are the same at all other paths than these.
func (s *Snapshot) layerOn(ctx context.Context, now, below map[string]*file, paths []string) (*layer, error) {
	l := &layer{snapshot: s, patches: map[string][]archive.Piece{}}
	// In this order a folder comes before its content.
	paths = slices.Compact(slices.Sorted(slices.Values(paths)))
	for _, name := range paths {
		f := now[name]
		if old := below[name]; old != nil && (f == nil || f.Mode.Type() != old.Mode.Type()) {
			l.changes = append(l.changes, archive.Change{Op: archive.Remove, Path: name})
			if f == nil {
				l.files = append(l.files, &file{Path: name, Removed: true})
			}
		}
	}
	for _, name := range paths {
		if f := now[name]; f != nil {
			if err := l.add(ctx, f, below[name]); err != nil {
				return nil, err
			}
		}
	}
	return l, nil
}

// add adds the change, if any, that turns old into f. old may be nil.
func (l *layer) add(ctx context.Context, f, old *file) error {
	change := archive.Change{Op: archive.Replace, Path: f.Path, Modified: f.Modified}
	switch {
	case old == nil || f.Mode.Type() != old.Mode.Type():
		change.Op = archive.Add
	case f.sameContent(old) && f.Modified == old.Modified:
		return nil
	case f.sameContent(old):
		change.Op = archive.Touch
		change.Before = old.Modified
	case len(old.Chunks) > 0 && worthChunking(f.Size, l.snapshot.chunkSize):
		chunks, err := l.snapshot.chunksOf(ctx, f.entry)
		if err != nil {
			return err
		}
		// A patch that saves little is not worth the agent's work on it.
		if pieces, added := match(chunks, old.Chunks); added < f.Size/4*3 {
			change.Op = archive.Patch
			l.patches[f.Path] = pieces
			l.content += added
			l.patched += f.Size
		}
	}
	if change.Op == archive.Add || change.Op == archive.Replace {
		l.content += f.Size
	}
	l.changes = append(l.changes, change)
	l.files = append(l.files, f)
	return nil
}

// match returns a piece for each chunk, and the size of those that the earlier version lacks.
func match(chunks, earlier chunkList) (pieces []archive.Piece, added int64) {
	places := map[chunk]int64{}
	var offset int64
	for _, c := range earlier.all() {
		places[c] = offset
		offset += c.size()
	}
	for _, c := range chunks.all() {
		from, found := places[c]
		if !found {
			from = archive.New
			added += c.size()
		}
		pieces = append(pieces, archive.Piece{From: from, Size: c.size()})
	}
	return pieces, added
}

// join makes one piece of those that follow each other in the earlier version too. It also returns where each piece starts.
func join(each []archive.Piece) (pieces []archive.Piece, offsets []int64) {
	var offset int64
	for _, piece := range each {
		if last := len(pieces) - 1; last >= 0 && pieces[last].From != archive.New && pieces[last].From+pieces[last].Size == piece.From {
			pieces[last].Size += piece.Size
		} else {
			pieces = append(pieces, piece)
			offsets = append(offsets, offset)
		}
		offset += piece.Size
	}
	return pieces, offsets
}

// chunksOf reads a file, unless its chunks are known.
func (s *Snapshot) chunksOf(ctx context.Context, e *entry) (chunkList, error) {
	sum := string(e.sum[:])
	if s.chunks[sum] == nil {
		meter := meter{ctx: ctx, report: s.opts.Progress, total: e.stat.size}
		err := s.readFile(e, &meter, func(content io.Reader) error {
			_, err := io.CopyN(io.Discard, content, e.stat.size)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return s.chunks[sum], nil
}

// pack is to a layer what [Snapshot.Pack] is to a base.
func (l *layer) pack(ctx context.Context, w io.Writer) error {
	out, err := archive.NewLayerWriter(w, l.changes)
	if err != nil {
		return err
	}
	files := byPath(l.files)
	meter := meter{ctx: ctx, report: l.snapshot.opts.Progress, total: l.content}
	for _, change := range l.changes {
		switch f := files[change.Path]; {
		case change.Op == archive.Remove, change.Op == archive.Touch:
		case change.Op == archive.Patch:
			err = l.packPatch(out, f, &meter)
		case f.Mode.IsDir():
			err = out.Dir(f.Path)
		default:
			err = l.snapshot.packEntry(out, f.entry, &meter)
		}
		if err != nil {
			return err
		}
	}
	return out.Close()
}

// packPatch reads only the new chunks of a file.
func (l *layer) packPatch(out *archive.Writer, f *file, meter *meter) error {
	s := l.snapshot
	content, err := s.open(f.entry)
	if err != nil {
		return err
	}
	defer content.Close()
	sums := map[int64]uint64{}
	var offset int64
	for _, c := range s.chunks[f.Sum].all() {
		sums[offset] = c.sum()
		offset += c.size()
	}
	pieces, offsets := join(l.patches[f.Path])
	var data []byte
	return out.Patch(f.Path, f.Mode, f.entry.sum, pieces, func(w io.Writer, i int) error {
		data = slices.Grow(data[:0], int(pieces[i].Size))[:pieces[i].Size]
		if read, _ := content.ReadAt(data, offsets[i]); read < len(data) || xxhash.Sum64(data) != sums[offsets[i]] {
			return s.errChanged(f.entry)
		}
		_, err := io.MultiWriter(w, meter).Write(data)
		return err
	})
}
