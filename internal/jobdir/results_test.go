package jobdir

import (
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// workdir is the working directory of one replica.
type workdir struct {
	*testing.T
	root, dir string
}

func newWorkdir(t *testing.T, root string, attempt, rank int, name string) workdir {
	check(t, WriteRecord(t.Context(), storage.NewDir(root), &Record{Job: id, Attempt: attempt, Replica: job.Replica{Name: name, Rank: rank, State: job.Running}}))
	return workdir{t, root, Replica(id, attempt, name)}
}

func (w workdir) path(name string) string { return filepath.Join(w.root, w.dir, FilesDir, name) }

func (w workdir) write(content string, names ...string) {
	for _, name := range names {
		check(w, errors.Join(os.MkdirAll(filepath.Dir(w.path(name)), 0o755), os.WriteFile(w.path(name), []byte(content), 0o644)))
	}
}

func (w workdir) begin(s Selection) { check(w, WriteBaseline(w.Context(), w.root, w.dir, s)) }

func (w workdir) wantResults(want ...string) []job.File {
	w.Helper()
	var files []job.File
	for _, store := range []storage.Store{storage.NewDir(w.root), plainStore{storage.NewDir(w.root)}} {
		var err error
		files, err = Reader{Store: store}.Results(w.Context(), id)
		var got []string
		for _, file := range files {
			got = append(got, file.Path)
		}
		if err != nil || !slices.Equal(got, want) {
			w.Errorf("the results in a %T are %q (%v), want %q", store, got, err, want)
		}
	}
	return files
}

func (w workdir) wantLeft(want ...string) {
	w.Helper()
	entries, err := storage.NewDir(w.path("")).List(w.Context(), ".")
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Name)
	}
	if err != nil || !slices.Equal(got, want) {
		w.Errorf("the folder holds %q (%v), want %q", got, err, want)
	}
}

func TestResultsAreWhatChanged(t *testing.T) {
	w := newWorkdir(t, t.TempDir(), 1, 0, replica)
	w.write("old", "same", "src/edited", "src/same", "deleted", "tool", "mounted/data")
	w.wantResults() // it is still being unpacked
	w.begin(Selection{Linked: []string{"mounted"}})
	w.write("new", "src/edited", "out/deep/model", "src/__pycache__/m.pyc", ".git/index", "stint-out/x/y", "mounted/cache")
	check(t, errors.Join(os.Remove(w.path("deleted")), os.Chmod(w.path("tool"), 0o755), os.Symlink("deep/model", w.path("out/latest"))))
	want := []string{"out/deep/model", "out/latest", "src/edited", "tool"}
	w.wantResults(want...)

	files, unmatched, err := FinishResults(t.Context(), w.root, w.dir)
	if len(files) != len(want) || unmatched != nil || err != nil {
		t.Errorf("FinishResults = %v, %q, %v", files, unmatched, err)
	}
	if final := w.wantResults(want...); final[1].Link != "deep/model" || final[3].Mode != 0o755 {
		t.Errorf("the final list is %+v", final)
	}
	w.wantLeft(append([]string{"mounted/cache", "mounted/data"}, want...)...)
}

func TestKeep(t *testing.T) {
	w := newWorkdir(t, t.TempDir(), 1, 0, replica)
	w.write("old", "shipped.txt")
	w.begin(Selection{Keep: []string{"./out/", "**/*.pt", "*.txt", ".cache/wanted", "odd[1"}})
	w.write("new", "out/a/b", "out/__pycache__/x", "outer", "runs/1/best.pt", "runs/1/log.txt", ".cache/wanted", ".cache/other", "odd[1")
	want := []string{".cache/wanted", "odd[1", "out/a/b", "runs/1/best.pt"}
	w.wantResults(want...)
	if _, unmatched, err := FinishResults(t.Context(), w.root, w.dir); err != nil || !slices.Equal(unmatched, []string{"*.txt"}) {
		t.Errorf("unmatched: %q, %v", unmatched, err)
	}
	w.wantLeft(want...)
}

func TestWithoutABaselineNothingIsTouched(t *testing.T) {
	w := newWorkdir(t, t.TempDir(), 1, 0, replica)
	w.write("mine", "file")
	if files, _, err := FinishResults(t.Context(), w.root, w.dir); files != nil || err != nil {
		t.Errorf("FinishResults = %v, %v", files, err)
	}
	w.wantResults()
	w.wantLeft("file")
}

func TestResultsOfTheLatestAttemptByRank(t *testing.T) {
	root := t.TempDir()
	var w workdir
	for _, w = range []workdir{newWorkdir(t, root, 9, 0, "old-0"), newWorkdir(t, root, 10, 1, "a-1"), newWorkdir(t, root, 10, 0, "z-0")} {
		w.begin(Selection{})
		w.write(path.Base(w.dir), "f")
	}
	files := w.wantResults("f", ".replicas/a-1/f")
	reader := Reader{Store: storage.NewDir(root)}
	content, err := reader.OpenFile(t.Context(), id, files[1], 1)
	check(t, err)
	defer content.Close()
	if got, _ := io.ReadAll(content); string(got) != "-1" {
		t.Errorf("read %q", got)
	}
	if _, err := reader.OpenFile(t.Context(), "another", files[1], 0); !errors.Is(err, job.ErrInvalid) {
		t.Errorf("opening another job's file: %v", err)
	}
}

func TestNameThatIsNotUTF8(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the file system may refuse it")
	}
	w := newWorkdir(t, t.TempDir(), 1, 0, replica)
	w.begin(Selection{})
	w.write("new", "caf\xe9")
	_, _, err := FinishResults(t.Context(), w.root, w.dir)
	check(t, err)
	w.wantResults("caf\xe9")
}

func TestListsThatCannotBeTrustedAreRefused(t *testing.T) {
	for content, kind := range map[string]error{
		`{"version":1,"files":[{"path":"../../x"}]}`: job.ErrInvalid,
		`{"version":2,"files":"of a new kind"}`:      job.ErrUnsupported,
	} {
		store := storage.NewDir(t.TempDir())
		check(t, store.Put(t.Context(), path.Join(dir, ResultsFile), strings.NewReader(content)))
		if _, err := ListResults(t.Context(), store, dir); !errors.Is(err, kind) {
			t.Errorf("%s: %v", content, err)
		}
	}
}
