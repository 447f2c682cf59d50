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
	"time"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// workdir is the working directory of one replica.
type workdir struct {
	*testing.T
	disk   *storage.Dir
	folder *Workspace
}

func newWorkdir(t *testing.T, root string, since, rank int, name string) workdir {
	return workdir{t, storage.NewDir(root), &Workspace{Job: id, Replica: name, Rank: rank, Since: since, WorkDir: WorkDirFor("/home/me/project")}}
}

func (w workdir) path(name string) string {
	return filepath.Join(w.disk.Root(), w.folder.Name(), w.folder.WorkDir, name)
}

func (w workdir) write(content string, names ...string) {
	for _, name := range names {
		check(w, errors.Join(os.MkdirAll(filepath.Dir(w.path(name)), 0o755), os.WriteFile(w.path(name), []byte(content), 0o644)))
	}
}

func (w workdir) begin(keep ...string) {
	w.folder.Keep = keep
	check(w, w.folder.TakeBaseline(w.Context(), w.disk, nil))
	check(w, w.folder.Open(w.Context(), w.disk))
}

func (w workdir) trim() (unmatched []string) {
	work, replaced, err := w.folder.Changes(w.Context(), w.disk)
	check(w, err)
	results, unmatched := w.folder.Kept(work)
	w.folder.Trim(w.Context(), w.disk, results, replaced, func() {})
	return unmatched
}

func (w workdir) wantResults(want ...string) []job.File {
	w.Helper()
	var files []job.File
	for _, store := range []storage.Store{w.disk, plainStore{w.disk}} {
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
	w.write("old", "same", "src/edited", "src/same", "deleted", "tool")
	w.wantResults() // it is still being unpacked
	w.begin()
	w.write("new", "src/edited", "out/deep/model", "src/__pycache__/m.pyc", "out/.git/index", "out/.cache/uv/x", "out/.cache/own")
	w.write("new", "env/pyvenv.cfg", "env/lib/package.py", "env/notes")
	check(t, errors.Join(os.Remove(w.path("deleted")), os.Chmod(w.path("tool"), 0o755), os.Symlink("deep/model", w.path("out/latest"))))
	want := []string{"env/notes", "out/.cache/own", "out/.git/index", "out/deep/model", "out/latest", "src/edited", "tool"}
	w.wantResults(want...)

	w.trim()
	if final := w.wantResults(want...); final[4].Link != "deep/model" || final[6].Mode != 0o755 {
		t.Errorf("the final list is %+v", final)
	}
	w.wantLeft(want...)
}

func TestEditsThatKeepSizeAndTimeAreSeen(t *testing.T) {
	w := newWorkdir(t, t.TempDir(), 1, 0, replica)
	then := time.Unix(1e9, 0)
	for _, name := range []string{"best", "candidate", "edited", "same"} {
		w.write("old", name)
		check(t, os.Chtimes(w.path(name), then, then))
	}
	w.begin()
	w.write("new", "edited")
	check(t, errors.Join(os.Chtimes(w.path("edited"), then, then), os.Rename(w.path("candidate"), w.path("best"))))
	w.wantResults("best", "edited")
}

func TestAVolumeThatWasChownedHasNoMoreResults(t *testing.T) {
	w := newWorkdir(t, t.TempDir(), 1, 0, replica)
	w.write("old", "code")
	w.begin()
	w.write("new", "model")
	// Setting an earlier time leaves the description as a chown a minute later would.
	description := filepath.Join(w.disk.Root(), w.folder.File())
	check(t, errors.Join(os.Chmod(w.path("code"), 0o664), os.Chtimes(description, time.Time{}, time.Now().Add(-time.Minute))))
	w.wantResults("model")
}

func TestLinksToTheJobsOwnFilesAreMadeRelative(t *testing.T) {
	w := newWorkdir(t, t.TempDir(), 1, 0, replica)
	w.begin()
	w.write("new", "out/model", "../up")
	links := map[string]string{"out/a": w.path("out/model"), "out/b": "../../up", "out/c": "/etc/passwd", "out/d": "../..", "out/e": w.path("")}
	for name, target := range links {
		check(t, os.Symlink(target, w.path(name)))
	}
	var got []string
	for _, file := range w.wantResults("out/a", "out/b", "out/c", "out/d", "out/e", "out/model", ".parent/up")[:5] {
		got = append(got, file.Link)
	}
	if want := []string{"model", "../.parent/up", "/etc/passwd", "../.parent", ".."}; !slices.Equal(got, want) {
		t.Errorf("the links lead to %q, want %q", got, want)
	}
}

func TestKeep(t *testing.T) {
	w := newWorkdir(t, t.TempDir(), 1, 0, replica)
	w.write("old", "shipped.pt")
	w.begin("./out/", "*.pt", ".venv/wanted", "odd[1", "../up/**")
	w.write("new", "out/a/b", "out/__pycache__/x", "outer", "runs/1/best.pt", "runs/1/log.txt", ".venv/wanted", ".venv/other", "odd[1", "../up/m")
	want := []string{".venv/wanted", "odd[1", "out/a/b", "runs/1/best.pt"}
	if unmatched := w.trim(); unmatched != nil {
		t.Errorf("unmatched: %q", unmatched)
	}
	w.wantResults(append(want, ".parent/up/m")...)
	w.wantLeft(want...)
}

func TestKeepOfALinkKeepsWhatItLeadsTo(t *testing.T) {
	w := newWorkdir(t, t.TempDir(), 1, 0, replica)
	w.begin("best.pt", "loop")
	w.write("new", "out/3/model", "out/4/model", "out/4/state")
	check(t, errors.Join(os.Symlink("4", w.path("out/last")), os.Symlink(w.path("out/last/model"), w.path("best.pt")), os.Symlink("loop", w.path("loop"))))
	w.trim()
	w.wantLeft("best.pt", "loop", "out/4/model", "out/4/state", "out/last")
}

func TestKeepThatRank0MatchesNarrowsTheOthers(t *testing.T) {
	root := t.TempDir()
	chief := newWorkdir(t, root, 1, 0, "worker-0")
	other := newWorkdir(t, root, 1, 1, "worker-1")
	chief.begin("*.pt")
	other.begin("*.pt")
	other.write("new", "scratch")
	chief.wantResults(".replicas/worker-1/scratch")
	chief.write("new", "model.pt")
	chief.wantResults("model.pt")
}

func TestAKeepThatMatchesNothingDiscardsNothing(t *testing.T) {
	w := newWorkdir(t, t.TempDir(), 1, 0, replica)
	w.begin("output/**", "*.txt")
	w.write("new", "log.txt", "outputs/model")
	if unmatched := w.trim(); !slices.Equal(unmatched, []string{"output/**"}) {
		t.Errorf("unmatched: %q", unmatched)
	}
	w.wantLeft("log.txt", "outputs/model")
}

func TestResultsOfEveryFolderByRank(t *testing.T) {
	root := t.TempDir()
	var w workdir
	for _, w = range []workdir{newWorkdir(t, root, 1, 0, "z-0"), newWorkdir(t, root, 1, 1, "a-1"), newWorkdir(t, root, 10, 0, "z-0")} {
		w.begin()
		w.write(w.folder.Replica, "f")
	}
	files := w.wantResults("f", ".replicas/a-1/f", ".attempts/9/f")
	reader := Reader{Store: w.disk}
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
	w.write("old", "shipped\xe9", "100%")
	w.begin()
	w.write("new", "caf\xe9")
	w.wantResults("caf\xe9")
	w.trim()
	w.wantResults("caf\xe9")
}

func TestEveryAttemptOfVersion1IsRead(t *testing.T) {
	w := newWorkdir(t, t.TempDir(), 3, 0, replica)
	first := Replica(id, 1, replica)
	second := Replica(id, 2, replica)
	for name, content := range map[string]string{
		first + "/record.json":    `{"version":1,"state":"failed"}`,
		first + "/results.json":   `{"version":1,"files":[{"path":"caf\ufffd","size":1,"mode":420,"modTime":"2026-01-02T03:04:05Z","rawPath":"Y2Fm6Q=="}]}`,
		second + "/record.json":   `{"version":1,"state":"running"}`,
		second + "/baseline.json": `{"version":1,"linked":["data"],"files":{"code":{"size":4,"modTime":1000000000000000000,"mode":420}}}`,
		second + "/files/code":    "code",
		second + "/files/model":   "new",
	} {
		check(t, w.disk.Put(t.Context(), name, strings.NewReader(content)))
	}
	files := filepath.Join(w.disk.Root(), second, "files")
	check(t, errors.Join(os.Chtimes(files+"/code", time.Time{}, time.Unix(1e9, 0)), os.Symlink("/data", files+"/data")))
	w.wantResults("model", ".attempts/1/caf\xe9")

	// The job was waiting for its third attempt when stint was upgraded.
	w.begin()
	w.write("new", "later")
	w.wantResults("later", ".attempts/1/caf\xe9", ".attempts/2/model")
}

func TestListsThatCannotBeTrustedAreRefused(t *testing.T) {
	const head = `{"version":2,"job":"` + id + `","replica":"main-0","since":1,"listed":true,`
	for _, c := range []struct {
		name, content string
		kind          error
	}{
		{"work/main-0.json", head + `"workDir":"w","work":[{"path":"../../x"}]}`, job.ErrInvalid},
		{"work/main-0.json", head + `"workDir":"../w"}`, job.ErrInvalid},
		{"work/main-1.json", head + `"workDir":"w"}`, job.ErrInvalid},
		{"work/main-0.json", `{"version":3,"work":"of a new kind"}`, job.ErrUnsupported},
		{"attempts/1/main-0/results.json", `{"version":1,"files":[{"path":"../../x"}]}`, job.ErrInvalid},
	} {
		store := storage.NewDir(t.TempDir())
		check(t, store.Put(t.Context(), path.Join(Replica(id, 1, "main-0"), RecordFile), strings.NewReader(`{"version":1}`)))
		check(t, store.Put(t.Context(), path.Join(Job(id), c.name), strings.NewReader(c.content)))
		if _, err := (Reader{Store: store}).Results(t.Context(), id); !errors.Is(err, c.kind) {
			t.Errorf("%s: %v", c.content, err)
		}
	}
}

func TestCheckpointsOfSeveralReplicasAreMerged(t *testing.T) {
	old := File{Path: "1/shard-1", Key: "k1"}
	shard := File{Path: "2/shard-1", Key: "k2"}
	merged := MergeCheckpoints([]*CheckpointCopy{
		{Files: Files{{Path: "latest", Key: "new", ModTime: 2}}, Dropped: Files{old}},
		{Files: Files{old, shard, {Path: "latest", Key: "stale", ModTime: 1}}},
	})
	if want := (Files{shard, {Path: "latest", Key: "new", ModTime: 2}}); !slices.Equal(merged, want) {
		t.Errorf("got %+v", merged)
	}
}
