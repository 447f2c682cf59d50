package stint_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stintml/stint"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

func TestAPullGoesOnWhereTheLastStopped(t *testing.T) {
	content := strings.Repeat("weights ", 1000)
	d := &fakeDriver{files: map[string]string{"model": content}, cuts: []int64{3000, 3000}}
	j, _ := d.job(t)
	dir := t.TempDir()
	if _, err := j.Pull(t.Context(), dir, stint.PullOptions{}); !errors.Is(err, job.ErrForbidden) || d.pulled {
		t.Fatalf("the first pull gave %v, and pulled is %v", err, d.pulled)
	}
	if _, err := os.Stat(filepath.Join(dir, "model")); err == nil {
		t.Error("half a file has the file's name")
	}
	if _, err := j.Pull(t.Context(), dir, stint.PullOptions{}); err != nil || !d.pulled {
		t.Fatalf("the second pull gave %v, and pulled is %v", err, d.pulled)
	}
	got, _ := os.ReadFile(filepath.Join(dir, "model"))
	if entries, _ := os.ReadDir(dir); string(got) != content || len(entries) != 1 || !slices.Equal(d.opened, []int64{0, 3000, 3000}) {
		t.Errorf("got %d bytes among %v, read from %v", len(got), entries, d.opened)
	}
}

// cutOnce loses its connection the first time that files are listed, and the first time that they are marked as pulled.
type cutOnce struct {
	*fakeDriver
	lists, marks int
}

func (d *cutOnce) ListFiles(ctx context.Context, id string, set driver.FileSet) ([]job.File, error) {
	d.lists++
	if d.lists == 1 {
		return nil, job.ErrUnavailable
	}
	return d.fakeDriver.ListFiles(ctx, id, set)
}

func (d *cutOnce) MarkPulled(ctx context.Context, id string, parts []job.Part) error {
	d.marks++
	if d.marks == 1 {
		return job.ErrUnavailable
	}
	return d.fakeDriver.MarkPulled(ctx, id, parts)
}

func TestAPullOutlastsCutsBeforeAndAfterItsTransfers(t *testing.T) {
	d := &cutOnce{fakeDriver: &fakeDriver{files: map[string]string{"model": "weights"}}}
	client, _ := open(t, d, t.TempDir())
	j, err := client.Find(t.Context(), "one")
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	_, err = j.Pull(t.Context(), dir, stint.PullOptions{})
	if got, _ := os.ReadFile(filepath.Join(dir, "model")); err != nil || string(got) != "weights" || !d.pulled {
		t.Errorf("got %q and %v, and pulled is %v", got, err, d.pulled)
	}
}

func TestAPullWritesNothingOutsideItsFolder(t *testing.T) {
	outside := t.TempDir()
	dir := filepath.Join(outside, "results")
	d := &fakeDriver{
		files: map[string]string{"../x": "1", filepath.Join(outside, "y"): "1", "a/../../z": "1", "up/w": "1", "fine": "1"},
		links: map[string]string{"up": "..", "abs": outside, "here": ".", "around": "here/..", "sub/inner": "../fine"},
	}
	j, notices := d.job(t)
	if _, err := j.Pull(t.Context(), dir, stint.PullOptions{}); err != nil {
		t.Fatal(err)
	}
	if entries, _ := os.ReadDir(outside); len(entries) != 1 || len(*notices) != 6 {
		t.Errorf("beside the folder are %v, and the notices are %q", entries, *notices)
	}
	if got, err := os.ReadFile(filepath.Join(dir, "sub/inner")); string(got) != "1" {
		t.Errorf("an inner link gives %q, %v", got, err)
	}

	// Nor does it follow a link that was in the folder already.
	d.files = map[string]string{"mine/file": "1"}
	d.links = nil
	if err := os.Symlink(outside, filepath.Join(dir, "mine")); err != nil {
		t.Fatal(err)
	}
	if _, err := j.Pull(t.Context(), dir, stint.PullOptions{Force: true}); err == nil {
		t.Error("a pull wrote through a link that leads out")
	}
}

func TestLargeResultsAreLeftForAnExplicitPull(t *testing.T) {
	d := &fakeDriver{files: map[string]string{"a": "123", "b": "456"}}
	j, _ := d.job(t)
	pulled, err := j.Pull(t.Context(), t.TempDir(), stint.PullOptions{MaxBytes: 5})
	if err != nil || !pulled.TooLarge || pulled.Bytes != 6 || d.pulled || len(d.opened) > 0 {
		t.Errorf("got %+v, %v, after opening %v", pulled, err, d.opened)
	}
}
