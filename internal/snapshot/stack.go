package snapshot

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/protocol/archive"
)

const (
	// mergedSize is how large a layer may grow by taking in the layers below it. That keeps a stack low while each edit stays cheap.
	mergedSize = 64 << 10
	// maxLayers bounds the requests of a submit and of a job's start.
	maxLayers = 32
	// maxRewrites bounds how often, on average, a job's start writes each byte again for a patch. Below rewritesFree that takes no time.
	maxRewrites  = 4
	rewritesFree = 64 << 20
)

// Destination is where a snapshot is sent.
type Destination struct {
	// Name tells it from the other places to which the same folder goes.
	Name string
	// LayersFrom is the size from which a snapshot is stored for later ones to build on. With 0, none is.
	LayersFrom int64
}

// Stack is the bundles that give a job one snapshot: a base, and any layers of changes on top.
// It builds on the stack that was last sent to the same destination, and takes it on trust that the target still has that.
type Stack struct {
	// Bundles holds the base and then the layers. Those that were sent before may have no Pack.
	Bundles []driver.Bundle
	// Times are those of the base.
	Times archive.Times

	// digest and times are the snapshot's, and state identifies both.
	digest, state string
	times         archive.Times
	// load returns the snapshot. It is not called if the target has that already.
	load       func(context.Context) (*Snapshot, error)
	layersFrom int64
	// historyFile is empty if there is to be no history.
	historyFile string
	known       history
	// next is the history once the target has the Bundles. topFiles, if set, lists the files of a top level that is new.
	next     history
	topFiles func() []*file
}

// Stack works out what to send.
func (s *Snapshot) Stack(ctx context.Context, to Destination) (*Stack, error) {
	if s.weight() < to.LayersFrom {
		to.LayersFrom = 0
	}
	stack := &Stack{digest: s.Digest, times: s.Times(), load: func(context.Context) (*Snapshot, error) { return s, nil }}
	if err := stack.start(ctx, s.cachePath, to); err != nil {
		return nil, err
	}
	return stack, nil
}

// weight is about the size of the snapshot's bundle before it is packed.
func (s *Snapshot) weight() int64 { return s.Size + entrySize*int64(len(s.entries)) }

func (st *Stack) start(ctx context.Context, cachePath string, to Destination) error {
	st.layersFrom = to.LayersFrom
	st.state = shortDigest(st.digest, string(st.times))
	if cachePath != "" && to.LayersFrom > 0 {
		st.historyFile = filepath.Join(filepath.Dir(cachePath), shortDigest(filepath.Base(cachePath), to.Name, to.LayersFrom)+cacheSuffix)
		st.known = readHistory(st.historyFile)
	}
	return st.build(ctx)
}

func shortDigest(parts ...any) string {
	hash := sha256.New()
	for _, part := range parts {
		text := fmt.Sprint(part)
		fmt.Fprintf(hash, "%d %s", len(text), text)
	}
	return fmt.Sprintf("%.16x", hash.Sum(nil))
}

// Without builds the stack again on what the target still has, if it counted on any of the missing bundles.
func (st *Stack) Without(ctx context.Context, missing []string) error {
	lowest := slices.IndexFunc(st.known.Levels, func(l level) bool { return slices.Contains(missing, l.Digest) })
	if lowest < 0 {
		return nil
	}
	st.known.Levels = st.known.Levels[:lowest]
	return st.build(ctx)
}

// IsFirst reports whether nothing is known to have been sent from the folder before.
func (st *Stack) IsFirst() bool { return len(st.known.Levels) == 0 }

// Remember notes that the target has the bundles. It may fail, and the next submit then sends more.
func (st *Stack) Remember() {
	switch {
	case st.historyFile == "":
	case st.topFiles != nil:
		st.next.Levels[len(st.next.Levels)-1].Files = encode(st.topFiles())
		st.next.write(st.historyFile)
	default:
		// A history that is in use must not expire.
		_ = os.Chtimes(st.historyFile, time.Time{}, time.Now())
	}
}

func (st *Stack) build(ctx context.Context) error {
	st.topFiles = nil
	if i := slices.IndexFunc(st.known.Levels, func(l level) bool { return l.State == st.state }); i >= 0 {
		st.keep(i + 1)
		if i == 0 {
			st.Bundles[0].Pack = st.packWhole
		}
		return nil
	}
	s, err := st.load(ctx)
	if err != nil {
		return err
	}
	if len(st.known.Levels) > 0 && st.known.ChunkSize > 0 {
		s.chunkSize = st.known.ChunkSize
		if added, err := st.addLayer(ctx, s); added || err != nil {
			return err
		}
	}
	st.startAgain(s)
	return nil
}

func (st *Stack) packWhole(ctx context.Context, w io.Writer) error {
	s, err := st.load(ctx)
	if err != nil {
		return err
	}
	return s.Pack(ctx, w)
}

// keep starts the stack with so many of the known levels.
func (st *Stack) keep(levels int) {
	st.next = history{ChunkSize: st.known.ChunkSize, Times: st.known.Times, Levels: slices.Clone(st.known.Levels[:levels])}
	st.Times = st.known.Times
	st.Bundles = nil
	for _, l := range st.next.Levels {
		st.Bundles = append(st.Bundles, driver.Bundle{Digest: l.Digest, Size: l.Sent + l.Patched, Keep: st.known.ChunkSize > 0})
	}
}

// startAgain makes the whole snapshot the base.
func (st *Stack) startAgain(s *Snapshot) {
	s.chunks = map[string]chunkList{}
	s.chunkSize = 0
	st.topFiles = func() []*file { return nil }
	if st.historyFile != "" && s.weight() >= st.layersFrom {
		s.chunkSize = chunkSizeFor(s.Size)
		st.topFiles = func() []*file { return s.withChunks(s.asSent()) }
	}
	st.next = history{ChunkSize: s.chunkSize, Times: st.times, Levels: []level{{Digest: st.digest, State: st.state, Sent: s.weight()}}}
	st.Times = st.times
	st.Bundles = []driver.Bundle{{Digest: st.digest, Size: s.Size, Pack: s.Pack, Keep: s.chunkSize > 0}}
}

// withChunks adds the chunks that are known, which include those of each file that has been packed.
func (s *Snapshot) withChunks(files []*file) []*file {
	for _, f := range files {
		f.Chunks = s.chunks[f.Sum]
	}
	return files
}

// addLayer puts the changes on top of the known levels, unless the snapshot had better be sent whole.
func (st *Stack) addLayer(ctx context.Context, s *Snapshot) (added bool, _ error) {
	var files []*file
	var now map[string]*file
	var listing sync.WaitGroup
	listing.Go(func() {
		files = s.asSent()
		now = byPath(files)
	})
	below, err := viewOf(st.known.Levels)
	listing.Wait()
	if err != nil {
		return false, nil //nolint:nilerr // a damaged history only costs an upload
	}
	paths := differing(files, now, below.files)
	if (now[archive.Self] == nil) != (below.files[archive.Self] == nil) || s.withholdsAny(paths, now) {
		return false, nil
	}
	s.chunks = below.chunks
	l, levels, err := st.merge(ctx, s, now, below, paths)
	if err != nil {
		return false, err
	}
	// Each job unpacks the whole stack, and the target stores it. So it must not be much larger than the snapshot.
	if sent, _ := total(levels); sent+l.sent() > s.weight()/2*3 {
		return false, nil
	}
	top := levels[len(levels)-1]
	digest := shortDigest("stint layer", top.Digest, top.State, st.state)
	st.keep(len(levels))
	st.next.Levels = append(st.next.Levels, level{Digest: digest, State: st.state, Sent: l.sent(), Patched: l.patched})
	st.Bundles = append(st.Bundles, driver.Bundle{Digest: digest, Size: l.content + l.patched, Pack: l.pack, Keep: true})
	st.topFiles = func() []*file { return s.withChunks(l.files) }
	return true, nil
}

// withholdsAny reports whether a path has left the snapshot though it is still in the folder. The user may have ignored it
// because it holds a secret, so a job must not bring it along in a lower level.
func (s *Snapshot) withholdsAny(paths []string, now map[string]*file) bool {
	return s.inMemory == nil && slices.ContainsFunc(paths, func(name string) bool {
		if now[name] != nil {
			return false
		}
		info, err := os.Lstat(filepath.Join(s.root, name))
		return err == nil && !info.IsDir()
	})
}

// merge returns the new layer and the levels that stay below it. The layer takes the place of the upper ones while that is
// cheap. If the stack has grown too high, it also takes the place of all those that are smaller than itself.
func (st *Stack) merge(ctx context.Context, s *Snapshot, now map[string]*file, below *view, paths []string) (*layer, []level, error) {
	levels := st.known.Levels
	l, err := s.layerOn(ctx, now, below.files, paths)
	if err != nil {
		return nil, nil, err
	}
	cheap := max(mergedSize, l.sent()/4*5)
	tidying := false
	for ; len(levels) > 1; levels = levels[:len(levels)-1] {
		_, patched := total(levels)
		tooHigh := len(levels) > maxLayers || patched+l.patched > max(maxRewrites*s.Size, rewritesFree)
		tidying = tooHigh || tidying && levels[len(levels)-1].Sent <= max(mergedSize, l.sent())
		paths = append(paths, below.pop()...)
		merged, err := s.layerOn(ctx, now, below.files, paths)
		if err != nil {
			return nil, nil, err
		}
		if merged.sent() > cheap && !tidying {
			break
		}
		l = merged
	}
	return l, levels, nil
}

func total(levels []level) (sent, patched int64) {
	for _, l := range levels {
		sent += l.Sent
		patched += l.Patched
	}
	return sent, patched
}
