package snapshot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stintml/stint/internal/protocol/archive"
	"github.com/stintml/stint/internal/protocol/gitdir"
)

// Package spare has the test that unpacks a stack after each of many random changes.

// target stores bundles as a driver would.
type target struct {
	*testing.T
	cache   string
	bundles map[string][]byte
}

func newTarget(t *testing.T) *target {
	return &target{T: t, cache: t.TempDir(), bundles: map[string][]byte{}}
}

var inLayers = Destination{Name: "target", LayersFrom: 1}

func (to *target) stackOf(path string) *Stack {
	to.Helper()
	scan := Scan
	if info, err := os.Stat(path); err == nil && !info.IsDir() {
		scan = ScanInput
	}
	s, err := scan(to.Context(), path, Options{CacheDir: to.cache})
	check(to, err)
	stack, err := s.Stack(to.Context(), inLayers)
	check(to, err)
	return stack
}

// store returns how many bytes it had to add, and what an agent would unpack.
func (to *target) store(stack *Stack) (sent int, stored archive.Stack) {
	to.Helper()
	stored = archive.Stack{Times: stack.Times, Open: func(_ context.Context, digest string) (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(to.bundles[digest])), nil
	}}
	for _, bundle := range stack.Bundles {
		stored.Digests = append(stored.Digests, bundle.Digest)
		if to.bundles[bundle.Digest] == nil {
			var packed bytes.Buffer
			check(to, bundle.Pack(to.Context(), &packed))
			to.bundles[bundle.Digest] = packed.Bytes()
			sent += packed.Len()
		}
	}
	stack.Remember()
	return sent, stored
}

func (to *target) send(path string) (sent int, stored archive.Stack) {
	to.Helper()
	return to.store(to.stackOf(path))
}

func (to *target) wantFile(stored archive.Stack, name, want string) {
	to.Helper()
	dest := filepath.Join(to.TempDir(), "copy")
	check(to, stored.ExtractInput(to.Context(), dest))
	if got, err := os.ReadFile(filepath.Join(dest, name)); string(got) != want {
		to.Errorf("%s has %d bytes (%v) that differ from the %d that were sent", name, len(got), err, len(want))
	}
}

// noise returns text that cannot be compressed, and that is the same for the same seed.
func noise(seed, size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(data)
	return string(data)
}

func TestEditsStayCheapAndTheStackLow(t *testing.T) {
	const files, size = 120, 20 << 10
	dir := project(t)
	to := newTarget(t)
	write(t, dir, "ballast="+noise(0, 4<<20))
	for i := range files {
		write(t, dir, fmt.Sprintf("f%d=%s", i, noise(i, size)))
	}
	_, first := to.send(dir)
	var total, costly int
	stored := first
	for i := range files {
		write(t, dir, fmt.Sprintf("f%d=%sedited", i, noise(i, size)))
		var sent int
		sent, stored = to.send(dir)
		total += sent
		if sent > mergedSize {
			costly++
		}
		if len(stored.Digests) > 1+maxLayers || stored.Digests[0] != first.Digests[0] {
			t.Fatalf("edit %d has %d bundles, or another base", i, len(stored.Digests))
		}
	}
	if costly != 1 || total > 4*files*size {
		t.Errorf("%d edits of %d bytes sent %d in all, and %d of them more than a layer's share", files, size, total, costly)
	}
	to.wantFile(stored, "f7", noise(7, size)+"edited")
	sent, _ := to.send(dir)
	same(t, "what an unchanged folder sends", sent, 0)
}

func TestALargeFileSendsOnlyItsNewChunks(t *testing.T) {
	dir := project(t)
	to := newTarget(t)
	file := filepath.Join(dir, "rows")
	text := noise(1, 2<<20)
	write(t, dir, "rows="+text)
	to.send(file)
	for name, edit := range map[string]func(string) string{
		"an insertion": func(text string) string { return text[:1000] + "new" + text[1000:] },
		"an addition":  func(text string) string { return text + "more" },
		"a cut":        func(text string) string { return text[:1<<20] + text[1<<20+50_000:] },
		"a move":       func(text string) string { return text[500_000:] + text[:500_000] },
	} {
		text = edit(text)
		write(t, dir, "rows="+text)
		sent, stored := to.send(file)
		if sent > 40<<10 {
			t.Errorf("%s sent %d bytes", name, sent)
		}
		to.wantFile(stored, "", text)
	}

	// The next base is the file alone, since nothing of the old one is left.
	write(t, dir, "rows="+noise(2, 2<<20))
	_, stored := to.send(file)
	same(t, "the number of bundles after a rewrite", len(stored.Digests), 1)
}

func TestAFileThatChangesUnderAPatchIsNoticed(t *testing.T) {
	dir := project(t)
	to := newTarget(t)
	write(t, dir, "rows="+noise(1, 1<<20))
	to.send(dir)
	write(t, dir, "rows="+noise(1, 1<<20)+"one")
	stack := to.stackOf(dir)
	write(t, dir, "rows="+noise(1, 1<<20)+"two")
	same(t, "whether packing notices", errors.Is(stack.Bundles[1].Pack(t.Context(), io.Discard), ErrChanged), true)
}

func TestAStackIsRebuiltOnWhatTheTargetStillHas(t *testing.T) {
	dir := project(t)
	to := newTarget(t)
	write(t, dir, "ballast="+noise(0, 1<<20))
	to.send(dir)
	write(t, dir, "a="+noise(1, mergedSize))
	to.send(dir)
	write(t, dir, "b="+noise(2, mergedSize))
	_, stored := to.send(dir)
	same(t, "the number of bundles", len(stored.Digests), 3)

	for i, want := range []int{2, 1} {
		lost := stored.Digests[1-i]
		delete(to.bundles, lost)
		stack := to.stackOf(dir)
		check(t, stack.Without(t.Context(), []string{lost}))
		_, stored = to.store(stack)
		same(t, "the number of bundles after a loss", len(stored.Digests), want)
		to.wantFile(stored, "a", noise(1, mergedSize))
	}
}

func TestAFileThatBecomesIgnoredLeavesTheStack(t *testing.T) {
	dir := project(t)
	to := newTarget(t)
	write(t, dir, "ballast="+noise(0, 1<<20), "token=secret")
	to.send(dir)
	write(t, dir, ".stintignore=token")
	_, stored := to.send(dir)
	stored.Digests = stored.Digests[:1]
	to.wantFile(stored, "token", "")
}

func TestAnIgnoredFolderGoesWithItsLastTrackedFile(t *testing.T) {
	dir := project(t)
	to := newTarget(t)
	write(t, dir, "ballast="+noise(0, 1<<20), "out/deep/tracked=1")
	commitAll(t, dir)
	write(t, dir, ".gitignore=out")
	to.send(dir)
	git(t, dir, "rm", "-q", "out/deep/tracked")
	_, stored := to.send(dir)
	copied := t.TempDir()
	layers, err := stored.Extract(t.Context(), copied)
	check(t, err)
	if _, err := os.Stat(filepath.Join(copied, "out")); err == nil || len(layers) != 1 {
		t.Errorf("the folder is still there, or there are %d layers", len(layers))
	}
}

func TestADamagedHistoryCostsOnlyAnUpload(t *testing.T) {
	dir := project(t)
	to := newTarget(t)
	write(t, dir, "ballast="+noise(0, 1<<20), "a=1")
	stack := to.stackOf(dir)
	to.store(stack)
	data, err := os.ReadFile(stack.historyFile)
	check(t, err)
	data[len(data)/2]++
	check(t, os.WriteFile(stack.historyFile, data, 0o600))
	write(t, dir, "a=2")
	_, stored := to.send(dir)
	same(t, "the number of bundles", len(stored.Digests), 1)
	to.wantFile(stored, "a", "2")
}

func TestTheRepositoryCostsWhatChanged(t *testing.T) {
	dir := project(t)
	to := newTarget(t)
	for i := range 1500 {
		write(t, dir, fmt.Sprintf("package%d/%s%d=%[3]d", i%40, strings.Repeat("name", 10), i))
	}
	commitAll(t, dir)
	send := func() (int, *Snapshot, archive.Stack) {
		s, err := Scan(t.Context(), dir, Options{CacheDir: to.cache})
		check(t, err)
		stack, err := s.Repository.Stack(t.Context(), inLayers)
		check(t, err)
		sent, stored := to.store(stack)
		return sent, s, stored
	}
	whole, _, _ := send()
	write(t, dir, "package1/new=1")
	commitAll(t, dir)
	sent, s, stored := send()
	if sent > whole/3 {
		t.Errorf("a commit sent %d bytes, and the whole repository %d", sent, whole)
	}
	files, err := stored.ReadFiles(t.Context())
	check(t, err)
	got, err := gitdir.Decode(files)
	check(t, err)
	same(t, "the repository", got, bundleOf(t, s))
}

func TestChunksDoNotDependOnTheSizeOfWrites(t *testing.T) {
	text := []byte(noise(3, 200_000) + strings.Repeat("\x00", 50_000))
	cut := func(size int) chunkList {
		c := newChunker(smallestChunkSize)
		for part := range slices.Chunk(text, size) {
			_, _ = c.Write(part)
		}
		return c.finish()
	}
	for _, size := range []int{1, 1000, 4097} {
		same(t, fmt.Sprint("the chunks from writes of ", size), cut(size), cut(len(text)))
	}
}

func TestTheCommittedVersionOfALargeFileTravelsAsAPatch(t *testing.T) {
	dir := project(t)
	notebook := noise(1, 1<<20)
	write(t, dir, "sub/deep/notebook="+notebook)
	commitAll(t, dir)
	write(t, dir, "sub/deep/notebook="+notebook[:500_000]+"edited"+notebook[500_000:])
	s, err := Scan(t.Context(), filepath.Join(dir, "sub"), Options{})
	check(t, err)
	stack, err := s.Repository.Stack(t.Context(), Destination{})
	check(t, err)
	if sent, _ := newTarget(t).store(stack); sent > 20<<10 {
		t.Errorf("the repository takes %d bytes", sent)
	}
	if git(t, jobFolder(t, s), "show", "HEAD:sub/deep/notebook") != strings.TrimSuffix(notebook, "\n") {
		t.Error("the job's git has another version")
	}
}
