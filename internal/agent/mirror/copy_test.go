package mirror

import (
	"context"
	"encoding/json"
	"errors"
	"hash/crc32"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
)

// bucket counts uploads, refuses names that say so, and lets a test act in the middle of one.
type bucket struct {
	storage.Store
	uploads atomic.Int32
	during  func(name string)
}

func (b *bucket) Put(ctx context.Context, name string, content io.Reader) error {
	if b.uploads.Add(1); strings.Contains(name, "refused") {
		return errors.New("no room")
	}
	if b.during != nil {
		b.during(name)
	}
	return b.Store.Put(ctx, name, content)
}

// Open hides that an object is a file on this machine.
func (b *bucket) Open(ctx context.Context, name string, offset int64) (io.ReadCloser, error) {
	content, err := b.Store.Open(ctx, name, offset)
	return struct{ io.ReadCloser }{content}, err
}

// node is a job's machine. Its files count as old, so that no test has to wait for them to settle.
type node struct {
	*testing.T
	*Copy
	bucket *bucket
}

func newNode(t *testing.T, b *bucket, attempt int) node {
	dir := t.TempDir()
	return node{t, &Copy{
		Dir: dir, Store: b, Prefix: "copy", Attempt: attempt,
		Scan: func(ctx context.Context) (files, _ jobdir.Files, err error) {
			entries, err := storage.NewDir(dir).List(ctx, ".")
			for _, entry := range entries {
				entry.Changed = 0
				files = append(files, jobdir.FileOf(".", entry))
			}
			return files, nil, err
		},
		List: func(files, _ jobdir.Files) any { return jobdir.CheckpointCopy{Writer: attempt, Files: files} },
	}, b}
}

func newBucket(t *testing.T) *bucket { return &bucket{Store: storage.NewDir(t.TempDir())} }

func (n node) check(err error) {
	n.Helper()
	if err != nil {
		n.Fatal(err)
	}
}

func (n node) write(content string, names ...string) {
	for _, name := range names {
		n.check(os.MkdirAll(filepath.Dir(filepath.Join(n.Dir, name)), 0o777))
		n.check(os.WriteFile(filepath.Join(n.Dir, name), []byte(content), 0o666))
	}
}

func (n node) round(want bool) {
	n.Helper()
	if done, err := n.PushSettled(n.Context()); done != want {
		n.Fatalf("the round is done: %v (%v)", done, err)
	}
}

// wantRestored checks what another machine would start from if this one were lost now, and returns its folder.
func (n node) wantRestored(want map[string]string) string {
	n.Helper()
	var list jobdir.CheckpointCopy
	data, err := storage.ReadFile(n.Context(), n.bucket, "copy.json")
	n.check(errors.Join(err, json.Unmarshal(data, &list)))
	files := slices.DeleteFunc(list.Files, func(f jobdir.File) bool { return f.Incomplete })
	dir := n.TempDir()
	n.check(Fetch(n.Context(), n.bucket, files, dir))
	got := map[string]string{}
	for _, file := range files {
		content, _ := os.ReadFile(filepath.Join(dir, file.Path))
		got[file.Path] = string(content)
		if sum := crc32.Checksum(content, crc32.MakeTable(crc32.Castagnoli)); file.Link == "" && file.Sum != sum {
			n.Errorf("%s is listed with the sum %x, and has %x", file.Path, file.Sum, sum)
		}
	}
	if !maps.Equal(got, want) {
		n.Errorf("another machine would find %q, want %q", got, want)
	}
	return dir
}

func TestFilesAreCopiedOnceWithTheirTimesAndLinks(t *testing.T) {
	n := newNode(t, newBucket(t), 1)
	then := time.Unix(1e9, 5)
	n.write("one", "step1/weights", "odd\nname")
	n.check(errors.Join(os.Symlink("step1/weights", filepath.Join(n.Dir, "latest")), os.Chtimes(filepath.Join(n.Dir, "step1/weights"), then, then)))
	n.round(true)
	dir := n.wantRestored(map[string]string{"step1/weights": "one", "latest": "one", "odd\nname": "one"})
	if info, err := os.Stat(filepath.Join(dir, "latest")); err != nil || !info.ModTime().Equal(then) {
		t.Errorf("restored as %v (%v)", info, err)
	}
	before := n.bucket.uploads.Load()
	n.round(true)
	n.check(n.Push(t.Context()))
	if more := n.bucket.uploads.Load() - before; more != 0 {
		t.Errorf("%d uploads though nothing changed", more)
	}

	n.check(errors.Join(os.RemoveAll(n.Dir), os.Mkdir(n.Dir, 0o777)))
	n.write("two", "other")
	n.round(true)
	if objects, _ := n.bucket.List(t.Context(), "copy"); len(objects) != 1 {
		t.Errorf("the bucket holds %+v", objects)
	}
}

func TestALossDuringAnUploadLeavesTheLastWholeSave(t *testing.T) {
	n := newNode(t, newBucket(t), 1)
	n.write("old", "model", "optimizer", "step1/state")
	n.round(true)
	n.check(os.RemoveAll(filepath.Join(n.Dir, "step1")))
	n.write("newer", "model", "optimizer", "step2/state")
	n.bucket.during = func(string) {
		n.wantRestored(map[string]string{"model": "old", "optimizer": "old", "step1/state": "old"})
	}
	n.round(true)
	n.wantRestored(map[string]string{"model": "newer", "optimizer": "newer", "step2/state": "newer"})
}

func TestASaveThatDoesNotArriveWholeIsNotRestored(t *testing.T) {
	n := newNode(t, newBucket(t), 1)
	n.write("good", "a/model", "a/optimizer")
	n.round(true)
	n.check(os.RemoveAll(filepath.Join(n.Dir, "a")))
	n.write("new", "b/model", "b/refused", "notes")
	n.round(false)
	if err := n.Push(t.Context()); err == nil || !strings.Contains(err.Error(), "b/refused: no room") {
		t.Errorf("got %v", err)
	}
	n.wantRestored(map[string]string{"a/model": "good", "a/optimizer": "good", "notes": "new"})
}

func TestAFileThatIsRewrittenFasterThanItUploadsStillArrives(t *testing.T) {
	n := newNode(t, newBucket(t), 1)
	content := "a"
	n.write(content, "last.pt")
	n.bucket.during = func(string) {
		content += strings.Repeat("b", 4*logRate)
		n.write(content, "last.pt")
	}
	n.round(false)
	whole := content
	n.saves = saveDetector{}
	n.round(true)
	n.wantRestored(map[string]string{"last.pt": whole})
}

func TestACheckpointThatIsRotatedAwayDuringItsUploadStillArrives(t *testing.T) {
	n := newNode(t, newBucket(t), 1)
	want := map[string]string{}
	for _, name := range strings.Split("abcdefghijklmnopqrstuvwxyz", "") {
		n.write(name, "old/"+name)
		want["old/"+name] = name
	}
	n.bucket.during = func(string) { _ = os.RemoveAll(filepath.Join(n.Dir, "old")) }
	n.round(true)
	n.wantRestored(want)
}

func TestAnAgentThatWasReplacedWritesNoMore(t *testing.T) {
	b := newBucket(t)
	lost := newNode(t, b, 1)
	successor := newNode(t, b, 2)
	lost.write("stale", "model")
	successor.write("new", "model")
	successor.round(true)
	lost.round(false)
	successor.wantRestored(map[string]string{"model": "new"})
}

func TestWhenARoundWaits(t *testing.T) {
	start := time.Unix(1e9, 0)
	const large = 1 << 30
	// A scan at each of these seconds sees what files gives. The last one's verdict counts.
	for name, c := range map[string]struct {
		seconds []int64
		files   func(second int64) jobdir.Files
		wait    bool
		held    []string
	}{
		"all is still":              {[]int64{9}, func(int64) jobdir.Files { return changed(0, large, "a") }, false, nil},
		"a large file grows":        {[]int64{1, 60}, func(s int64) jobdir.Files { return changed(s, s*large, "a") }, true, nil},
		"and has for too long":      {[]int64{1, 400}, func(s int64) jobdir.Files { return changed(s, s*large, "a") }, false, []string{"a"}},
		"a log grows":               {[]int64{1, 2}, func(s int64) jobdir.Files { return changed(s, large+s, "a") }, false, nil},
		"a small file is rewritten": {[]int64{1, 2}, func(s int64) jobdir.Files { return changed(s, 5, "a") }, true, nil},
		"and is all the time":       {[]int64{1, 20}, func(s int64) jobdir.Files { return changed(s, 5, "a") }, false, nil},
		"a save pauses":             {[]int64{30}, func(int64) jobdir.Files { return changed(0, 5, "ckpt-20/model") }, false, []string{"ckpt-20/model"}},
		"and was all there is":      {[]int64{30, 200}, func(int64) jobdir.Files { return changed(0, 5, "ckpt-20/model") }, false, nil},
		"a save is complete":        {[]int64{30}, func(int64) jobdir.Files { return changed(0, 5, "ckpt-20/model", "ckpt-20/state") }, false, nil},
	} {
		var w saveDetector
		var v scanAdvice
		for _, second := range c.seconds {
			v = w.advise(start.Add(time.Duration(second)*time.Second), c.files(second), changed(0, 5, "ckpt-9/model", "ckpt-9/state").ByPath())
		}
		if held := slices.Sorted(maps.Keys(v.held)); v.wait != c.wait || !slices.Equal(held, c.held) {
			t.Errorf("%s: wait is %v and %q are held", name, v.wait, held)
		}
	}
}

func changed(second, size int64, names ...string) (files jobdir.Files) {
	for _, name := range names {
		files = append(files, jobdir.File{Path: name, Size: size, Inode: 1, Changed: time.Unix(1e9+second, 0).UnixNano()})
	}
	return files
}

func TestSmallFilesGoTogetherAndHolesComeBack(t *testing.T) {
	const size = 8 << 20
	var sending sync.WaitGroup
	sending.Add(smallTransfers)
	b := &bucket{Store: storage.NewDir(t.TempDir()), during: func(string) {
		sending.Done()
		sending.Wait()
	}}
	dir := t.TempDir()
	var err error
	for i := range smallTransfers {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, strconv.Itoa(i)), []byte("weights"), 0o600))
	}
	err = errors.Join(err, os.Truncate(filepath.Join(dir, "0"), size))
	files, listErr := List(t.Context(), storage.NewDir(dir))
	files, uploadErr := Upload(t.Context(), dir, files, b, "copy")
	restored := t.TempDir()
	if err := errors.Join(err, listErr, uploadErr, Fetch(t.Context(), b, files, restored)); err != nil {
		t.Fatal(err)
	}
	got, _ := os.ReadFile(filepath.Join(restored, "0"))
	info, _ := os.Stat(filepath.Join(restored, "0"))
	if used := info.Sys().(*syscall.Stat_t).Blocks * 512; len(got) != size || string(got[:7]) != "weights" || used > size/8 {
		t.Errorf("%d bytes came back, and take %d", len(got), used)
	}
}
