package fetch

import (
	"context"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
)

// endedJob is a Source each of whose files holds one byte.
type endedJob struct{ Source }

func (endedJob) Running() bool    { return false }
func (endedJob) SelectsAll() bool { return true }

func (endedJob) Open(context.Context, job.File, int64) (io.ReadCloser, error) {
	return io.NopCloser(strings.NewReader("x")), nil
}

func FuzzNothingLeadsOutOfTheFolder(f *testing.F) {
	f.Add("a/link", "../b", "a/link/c", "")
	f.Add("link", "..", "link/file", "")
	f.Add("d/up", "..", "d/up/out", "..")
	f.Add("here", ".", "out", "here/..")
	f.Fuzz(func(t *testing.T, first, firstLink, second, secondLink string) {
		outer, err := filepath.EvalSymlinks(t.TempDir())
		dir := filepath.Join(outer, "results")
		if err != nil || os.Mkdir(dir, 0o700) != nil {
			t.Fatal("cannot make the folder")
		}
		folder, err := Open(t.Context(), dir, Options{RecordsDir: t.TempDir(), Force: true, OnBytes: func(int64, int64) {}})
		if err != nil {
			t.Fatal(err)
		}
		defer folder.Close()
		for _, file := range []job.File{{Path: first, Link: firstLink, Size: 1}, {Path: second, Link: secondLink, Size: 1}} {
			// A name may be one that no file can have.
			_, _ = folder.Fill(t.Context(), endedJob{}, []job.File{file})
		}
		_ = filepath.WalkDir(outer, func(path string, _ fs.DirEntry, _ error) error {
			if real, err := filepath.EvalSymlinks(path); err == nil && path != outer && !strings.HasPrefix(real+"/", dir+"/") {
				t.Errorf("%s is %s", path, real)
			}
			return nil
		})
	})
}

// bucketJob is an ended job with one object, which arrives damaged so many times.
type bucketJob struct {
	endedJob
	damaged int
}

func (j *bucketJob) Open(_ context.Context, _ job.File, offset int64) (io.ReadCloser, error) {
	content := "weights"
	if j.damaged > 0 {
		j.damaged--
		content = "wights!"
	}
	return io.NopCloser(strings.NewReader(content[offset:])), nil
}

func TestAnObjectIsCheckedAgainstItsListedSum(t *testing.T) {
	model := job.File{Path: "model", Size: 7, Sum: crc32.Checksum([]byte("weights"), crc32.MakeTable(crc32.Castagnoli))}
	for damaged, want := range map[int]string{1: "weights", downloadTries: ""} {
		dir := t.TempDir()
		folder, err := Open(t.Context(), dir, Options{RecordsDir: t.TempDir(), OnBytes: func(int64, int64) {}})
		must(t, err)
		_, err = folder.Fill(t.Context(), &bucketJob{damaged: damaged}, []job.File{model})
		folder.Close()
		if got, _ := os.ReadFile(filepath.Join(dir, "model")); string(got) != want || (err == nil) != (want != "") {
			t.Errorf("after %d damaged downloads the file holds %q, and the error is %v", damaged, got, err)
		}
	}
}
