package spare

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/stintml/stint/internal/protocol/archive"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/snapshot"
	"github.com/stintml/stint/internal/storage"
)

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// world is a user's project, the bundles that a target has of it, and that target's shelf.
type world struct {
	*testing.T
	random         *rand.Rand
	project, cache string
	shelf          Shelf
	bundles        map[string][]byte
	// opened counts how often each bundle has been read.
	opened sync.Map
	clock  int64
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{
		T: t, random: rand.New(rand.NewPCG(seed, 0)), project: t.TempDir(), cache: t.TempDir(),
		shelf: Shelf(filepath.Join(t.TempDir(), "copies")), bundles: map[string][]byte{},
	}
	for i := range 12 {
		w.write(w.project, fmt.Sprintf("fixed/%d/file", i%4+i), w.noise(100))
	}
	w.write(w.project, "fixed/ballast", make([]byte, 2<<20))
	w.write(w.project, "a/large", w.noise(100<<10))
	return w
}

func (w *world) noise(size int) []byte {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte(w.random.Uint32())
	}
	return data
}

func (w *world) write(dir, name string, content []byte) {
	file := filepath.Join(dir, name)
	if os.MkdirAll(filepath.Dir(file), 0o755) == nil && os.WriteFile(file, content, 0o644) == nil {
		w.touch(file)
	}
}

// touch gives a file a time of its own, so that no test waits for the clock to tick.
func (w *world) touch(file string) {
	w.clock++
	_ = os.Chtimes(file, time.Time{}, time.Unix(1e9+w.clock, w.clock))
}

// disturb makes one change of any kind. The names are few, so that changes meet. One that cannot be made is left out.
func (w *world) disturb(dir string) {
	names := []string{"a", "b", "a/large", "a/x", "b/x", "b/x/y", "b/large", "c", "fixed/5/file"}
	name := names[w.random.IntN(len(names))]
	file := filepath.Join(dir, name)
	other := names[w.random.IntN(len(names))]
	switch w.random.IntN(10) {
	case 0:
		_ = os.RemoveAll(file)
	case 1:
		_ = os.MkdirAll(file, 0o755)
	case 2:
		_ = os.Symlink(filepath.Base(other), file)
	case 3:
		_ = os.Rename(file, filepath.Join(dir, other))
	case 4:
		w.touch(file)
	case 5:
		if info, err := os.Stat(file); err == nil && (!info.IsDir() || dir != w.project) {
			check(w, os.Chmod(file, info.Mode()^0o010))
		}
	case 6:
		w.write(dir, name, w.noise(70<<10))
	case 7:
		w.write(dir, name, w.noise(10))
	default:
		old, _ := os.ReadFile(file)
		w.write(dir, name, slices.Insert(old, w.random.IntN(len(old)+1), w.noise(20)...))
	}
}

// submit stores what the target lacks, as a client would.
func (w *world) submit() archive.Stack {
	scanned, err := snapshot.ScanInput(w.Context(), w.project, snapshot.Options{CacheDir: w.cache})
	check(w, err)
	sent, err := scanned.Stack(w.Context(), snapshot.Destination{LayersFrom: 1})
	check(w, err)
	stack := archive.Stack{Times: sent.Times, Open: func(_ context.Context, digest string) (io.ReadCloser, error) {
		w.opened.Store(digest, true)
		return io.NopCloser(bytes.NewReader(w.bundles[digest])), nil
	}}
	for _, bundle := range sent.Bundles {
		stack.Digests = append(stack.Digests, bundle.Digest)
		if w.bundles[bundle.Digest] == nil {
			var packed bytes.Buffer
			check(w, bundle.Pack(w.Context(), &packed))
			w.bundles[bundle.Digest] = packed.Bytes()
		}
	}
	sent.Remember()
	return stack
}

// start unpacks a job's copy, and reports whether that needed the base.
func (w *world) start(stack archive.Stack) (c *Copy, readBase bool) {
	w.opened.Clear()
	c, err := w.shelf.Unpack(w.Context(), stack, filepath.Join(w.TempDir(), "work"))
	check(w, err)
	_, readBase = w.opened.Load(stack.Digests[0])
	return c, readBase
}

// describe gives all that a job can see of a folder.
func describe(tb testing.TB, dir string) map[string]string {
	found := map[string]string{}
	check(tb, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		if entry.Type() == fs.ModeSymlink {
			found[name], err = os.Readlink(filepath.Join(dir, name))
			return err
		}
		content, _ := os.ReadFile(filepath.Join(dir, name))
		found[name] = fmt.Sprintf("%v %d %.4x", info.Mode(), info.ModTime().UnixNano(), sha256.Sum256(content))
		return nil
	}))
	return found
}

func (w *world) wantCopyOf(want map[string]string, dir string) {
	w.Helper()
	if diff := cmp.Diff(want, describe(w, dir)); diff != "" {
		w.Fatalf("the copy differs from the project (-want +got):\n%s", diff)
	}
}

func TestEachJobGetsExactlyItsSnapshot(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, seed)
			var stacks []archive.Stack
			var wants []map[string]string
			reused := 0
			for range 30 {
				for range w.random.IntN(4) {
					w.disturb(w.project)
				}
				stacks = append(stacks, w.submit())
				wants = append(wants, describe(t, w.project))
				// Jobs do not always start in the order of their submits.
				next := len(stacks) - 1
				if w.random.IntN(4) == 0 {
					next = w.random.IntN(len(stacks))
				}
				c, readBase := w.start(stacks[next])
				w.wantCopyOf(wants[next], c.Dir)
				if !readBase {
					reused++
				}
				for range w.random.IntN(3) {
					w.disturb(c.Dir)
				}
				w.shelf.Keep(t.Context(), c, nil)
			}
			for i, stack := range stacks {
				dir := t.TempDir()
				_, err := stack.Extract(t.Context(), dir)
				check(t, err)
				w.wantCopyOf(wants[i], dir)
			}
			if reused < 5 {
				t.Errorf("only %d jobs were spared reading the base", reused)
			}
		})
	}
}

func TestWhatAJobMadeStaysInItsFolder(t *testing.T) {
	w := newWorld(t, 0)
	stack := w.submit()
	c, _ := w.start(stack)
	inCopy := func(name string) string { return filepath.Join(c.Dir, name) }
	w.write(c.Dir, "fixed/0/model", []byte("weights"))
	w.write(c.Dir, "fixed/2/file", []byte("edited"))
	// The files of a folder that was moved are results, though a link makes them seem to be where they were.
	check(t, errors.Join(os.Rename(inCopy("a"), inCopy("moved")), os.Symlink("moved", inCopy("a"))))
	w.shelf.Keep(t.Context(), c, []string{"fixed/4/file"})

	left := slices.Sorted(maps.Keys(describe(t, c.Dir)))
	want := []string{"a", "fixed", "fixed/0", "fixed/0/model", "fixed/2", "fixed/2/file", "fixed/4", "fixed/4/file", "moved", "moved/large"}
	if diff := cmp.Diff(want, left); diff != "" {
		t.Errorf("what is left (-want +got):\n%s", diff)
	}
	next, _ := w.start(stack)
	w.wantCopyOf(describe(t, w.project), next.Dir)
}

func TestACopyThatChangedOnTheShelfIsNotUsed(t *testing.T) {
	for name, damage := range map[string]func(w *world, folder string){
		"an edit":        func(w *world, folder string) { w.write(folder, "files/fixed/2/file", w.noise(100)) },
		"a new file":     func(w *world, folder string) { w.write(folder, "files/fixed/2/stray", nil) },
		"one at the top": func(w *world, folder string) { w.write(folder, "files/stray", nil) },
		"a lost file":    func(w *world, folder string) { check(w, os.Remove(filepath.Join(folder, "files/a/large"))) },
		"a short list":   func(w *world, folder string) { check(w, os.Truncate(filepath.Join(folder, listName), 200)) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 0)
			stack := w.submit()
			c, _ := w.start(stack)
			w.shelf.Keep(t.Context(), c, nil)
			damage(w, w.shelf.folders()[0].path)
			next, _ := w.start(stack)
			w.wantCopyOf(describe(t, w.project), next.Dir)
		})
	}
}

func TestACopyHasOneOwnerAndTheShelfStaysSmall(t *testing.T) {
	w := newWorld(t, 0)
	stack := w.submit()
	first, _ := w.start(stack)
	w.shelf.Keep(t.Context(), first, nil)
	abandoned := filepath.Join(string(w.shelf), draftKey+".1")
	check(t, os.Mkdir(abandoned, 0o700))

	copies := make([]*Copy, 2*maxCopies)
	var starting sync.WaitGroup
	for i := range copies {
		starting.Go(func() { copies[i], _ = w.start(stack) })
	}
	starting.Wait()
	inodes := map[int64]bool{}
	for _, c := range copies {
		w.wantCopyOf(describe(t, w.project), c.Dir)
		inodes[c.top.child("a").child("large").stamp[inodeField]] = true
	}
	if len(inodes) != len(copies) || !inodes[first.top.child("a").child("large").stamp[inodeField]] {
		t.Errorf("%d jobs have %d copies, or none has the spare one", len(copies), len(inodes))
	}
	for _, c := range copies {
		w.shelf.Keep(t.Context(), c, nil)
	}
	if folders := w.shelf.folders(); len(folders) != maxCopies {
		t.Errorf("the shelf holds %v", folders)
	}
}

func TestUntouchedFoldersGiveWhatAScanWould(t *testing.T) {
	for seed := range uint64(20) {
		w := newWorld(t, seed)
		for range 20 {
			w.disturb(w.project)
		}
		w.write(w.project, "fixed/0/__pycache__/tracked.pyc", nil)
		check(t, os.Symlink("file", filepath.Join(w.project, "fixed/0/link")))
		disk := storage.NewOwnDir(t.TempDir())
		quick := jobdir.Workspace{Job: "job", Replica: "main-0", WorkDir: "net"}
		slow := quick
		top := filepath.Join(disk.Root(), quick.Name())
		c, err := w.shelf.Unpack(t.Context(), w.submit(), filepath.Join(top, quick.WorkDir))
		check(t, err)
		untouched := func(hasRun bool) jobdir.Untouched {
			found := jobdir.Untouched{}
			c.Untouched(t.Context(), top, hasRun, found)
			if len(found) == 0 {
				t.Error("no folder is untouched")
			}
			return found
		}
		w.write(c.Dir, "fixed/2/input", nil)
		check(t, errors.Join(quick.TakeBaseline(t.Context(), disk, untouched(false)), slow.TakeBaseline(t.Context(), disk, nil)))
		for range 3 {
			w.disturb(c.Dir)
		}
		work, replaced, err := quick.ChangesOutside(t.Context(), disk, untouched(true))
		check(t, err)
		wantWork, wantReplaced, err := slow.Changes(t.Context(), disk)
		check(t, err)
		byPath := cmpopts.SortSlices(func(a, b jobdir.File) bool { return a.Path < b.Path })
		if diff := cmp.Diff([]jobdir.Files{slow.Baseline, wantWork, wantReplaced}, []jobdir.Files{quick.Baseline, work, replaced}, byPath); diff != "" {
			t.Fatalf("seed %d: the baseline, the work and the replaced files (-want +got):\n%s", seed, diff)
		}
	}
}

func FuzzList(f *testing.F) {
	seed := list{
		top:     node{children: []node{{name: "a", stamp: stamp{1, 2, 3, 4, 5}, children: []node{{name: "b"}}}}},
		missing: []string{"gone"},
		layers:  []archive.Layer{{Digest: "digest", Changes: []archive.Change{{Op: archive.Add, Path: "a/b", Modified: 1}}}},
	}
	f.Add(seed.encode()[len(listMagic)+4:])
	f.Fuzz(func(t *testing.T, body []byte) {
		decoded, err := decodeBody(body)
		if err != nil {
			return
		}
		again, err := decodeList(decoded.encode())
		check(t, err)
		if diff := cmp.Diff(decoded, again, cmp.AllowUnexported(list{}, node{})); diff != "" {
			t.Error(diff)
		}
	})
}
