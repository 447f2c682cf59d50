package mirror

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stintml/stint/internal/storage"
)

// bucket hides that it is a folder, counts transfers, and refuses names that say so.
type bucket struct {
	storage.Store
	transfers atomic.Int32
}

func (b *bucket) Put(ctx context.Context, name string, content io.Reader) error {
	if b.transfers.Add(1); strings.Contains(name, "refused") {
		return errors.New("no room")
	}
	return b.Store.Put(ctx, name, content)
}

func (b *bucket) Open(ctx context.Context, name string, offset int64) (io.ReadCloser, error) {
	if name != "links" {
		b.transfers.Add(1)
	}
	return b.Store.Open(ctx, name, offset)
}

type node struct {
	*Pair
	t   *testing.T
	dir string
}

func newNode(t *testing.T, store storage.Store) node {
	dir := t.TempDir()
	return node{NewTwoWay(dir, store, "checkpoints", "links"), t, dir}
}

func (n node) check(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n node) write(name, content string) {
	n.check(os.MkdirAll(filepath.Dir(filepath.Join(n.dir, name)), 0o777))
	n.check(os.WriteFile(filepath.Join(n.dir, name), []byte(content), 0o666))
}

// sees pulls, and wants a file's content, or with "" that it is missing.
func (n node) sees(name, want string) {
	n.t.Helper()
	_, err := n.Pull(n.t.Context())
	n.check(err)
	if got, _ := os.ReadFile(filepath.Join(n.dir, name)); string(got) != want {
		n.t.Errorf("%s holds %q, want %q", name, got, want)
	}
}

func TestChangesReachAnotherNodeOnce(t *testing.T) {
	store := &bucket{Store: storage.NewDir(t.TempDir())}
	writer, reader := newNode(t, store), newNode(t, store)
	writer.write("step1/weights", "one")
	writer.check(os.Symlink("step1", filepath.Join(writer.dir, "latest")))
	writer.check(writer.Push(t.Context(), 0))
	reader.sees("latest/weights", "one")

	before := store.transfers.Load()
	writer.check(writer.Push(t.Context(), 0))
	reader.check(reader.Push(t.Context(), 0))
	writer.sees("step1/weights", "one")
	reader.sees("step1/weights", "one")
	if more := store.transfers.Load() - before; more != 0 {
		t.Errorf("%d transfers though nothing changed", more)
	}

	writer.write("step2/weights", "two")
	writer.check(os.RemoveAll(filepath.Join(writer.dir, "step1")))
	writer.check(writer.Push(t.Context(), 0))
	reader.check(reader.Push(t.Context(), 0))
	reader.sees("step2/weights", "two")
	reader.sees("step1/weights", "")
}

func TestOldCheckpointStaysUntilItsSuccessorIsSafe(t *testing.T) {
	store := &bucket{Store: storage.NewDir(t.TempDir())}
	writer := newNode(t, store)
	writer.write("old", "good")
	writer.check(writer.Push(t.Context(), 0))
	writer.check(os.Remove(filepath.Join(writer.dir, "old")))

	writer.write("refused", "new")
	writer.check(writer.Push(t.Context(), time.Hour))
	newNode(t, store).sees("old", "good")

	writer.write("other", "kept")
	if err := writer.Push(t.Context(), 0); err == nil || !strings.Contains(err.Error(), "refused: no room") {
		t.Errorf("got %v", err)
	}
	newNode(t, store).sees("old", "good")
	newNode(t, store).sees("other", "kept")
}

func TestPullKeepsWhatIsNotYetPushed(t *testing.T) {
	writer := newNode(t, &bucket{Store: storage.NewDir(t.TempDir())})
	writer.write("weights", "old")
	writer.check(writer.Push(t.Context(), 0))
	writer.write("weights", "newer")
	writer.sees("weights", "newer")
}
