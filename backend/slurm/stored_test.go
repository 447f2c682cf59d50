package slurm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/internal/storage/ssh"
	"github.com/stintml/stint/job"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// openStored opens a copy of a storage that test/slurm/capture.sh kept, on its cluster, which has forgotten its jobs.
func openStored(t *testing.T, capture string) (c *cluster, root string) {
	root = t.TempDir()
	must(t, os.CopyFS(root, os.DirFS(capture)))
	var entry slurmjob.Entry
	data, err := os.ReadFile(filepath.Join(root, slurmjob.File("failed", slurmjob.EntryFile)))
	must(t, errors.Join(err, json.Unmarshal(data, &entry)))
	d, err := open(driver.Target{Settings: &settings{Storage: root}})
	must(t, err)
	c = d.(*cluster)
	c.config = map[string]string{}
	if entry.Cluster != nil {
		host, port, _ := strings.Cut(entry.Cluster.Controllers[0], ":")
		c.config = map[string]string{"ClusterName": entry.Cluster.Name, "SlurmctldHost[0]": host, "SlurmctldPort": port}
	}
	c.squeue = newSqueue(func(context.Context) ([]row, error) { return nil, nil })
	c.store = ssh.NewStore(ssh.Host{Folder: root, Programs: noPrograms{}})
	return c, root
}

func summaries(t *testing.T, c *cluster, filter job.Filter) (lines []string) {
	listed, err := c.List(t.Context(), filter)
	must(t, err)
	for _, s := range listed {
		lines = append(lines, fmt.Sprint(s.ID, " ", s.State, " ", s.Reason, " ", s.ExitStatus(), " ", s.Params))
	}
	slices.Sort(lines)
	return lines
}

func TestWhatEachReleaseStoredStillOpens(t *testing.T) {
	captures, _ := filepath.Glob("testdata/stored/*")
	if len(captures) == 0 {
		t.Fatal("there is no capture")
	}
	for _, capture := range captures {
		c, _ := openStored(t, capture)
		ctx := t.Context()
		got := append(summaries(t, c, job.Filter{}), summaries(t, c, job.Filter{TrialsOf: "sweep"})...)

		cancelled, err := c.Get(ctx, "cancelled")
		must(t, err)
		failed, err := c.Get(ctx, "failed")
		must(t, err)
		got = append(got, cancelled.Message, fmt.Sprint(failed.Name, failed.Labels, len(failed.Attempts), failed.Spec.Retries, failed.Unpulled))
		for chunk, err := range c.ReadLog(ctx, "failed", driver.LogRequest{Attempt: 1, Replica: "main-0", Follow: true}) {
			must(t, err)
			got = append(got, string(chunk.Data))
		}
		results, resultsErr := c.ListFiles(ctx, "failed", driver.FileSet{})
		checkpoints, err := c.ListFiles(ctx, "failed", driver.FileSet{Checkpoints: true})
		must(t, errors.Join(resultsErr, err))
		for _, file := range append(results, checkpoints...) {
			content, err := c.OpenFile(ctx, "failed", file, 0)
			must(t, err)
			data, err := io.ReadAll(content)
			must(t, errors.Join(err, content.Close()))
			got = append(got, file.Path+": "+string(data))
		}

		want := []string{
			"cancelled cancelled Cancelled 130 map[]", "failed failed Error 3 map[]", "skipped skipped DependencyFailed 130 map[]",
			"sweep succeeded  0 map[]", "sweep.0 succeeded  0 map[x:1]", "sweep.1 succeeded  0 map[x:2]",
			"not needed", "Stored jobmap[team:vision] 2 1 true", "attempt 1\n", "model.txt: model\n", "step: model\n",
		}
		if filepath.Base(capture) == "1" {
			// Each attempt had a folder of its own then.
			want = slices.Insert(want, len(want)-1, ".attempts/1/model.txt: model\n")
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s: %s", capture, diff)
		}
	}
}

func TestALaterFormatIsRefusedAndKept(t *testing.T) {
	for _, name := range []string{
		"failed/job.json", "failed/attempts/2/slurm.json", "failed/attempts/2/main-0/record.json", "cancelled/stop.json", "skipped/ended.json",
	} {
		c, root := openStored(t, "testdata/stored/1")
		id, _, _ := strings.Cut(name, "/")
		must(t, os.WriteFile(filepath.Join(root, "jobs", name), []byte(`{"version": 3, "name": []}`), 0o600))
		_, getErr := c.Get(t.Context(), id)
		for _, err := range []error{getErr, c.Cancel(t.Context(), id, ""), c.Delete(t.Context(), id)} {
			if !errors.Is(err, job.ErrUnsupported) || !strings.Contains(err.Error(), "upgrade stint") {
				t.Errorf("%s: got %v", name, err)
			}
		}
		if listed := summaries(t, c, job.Filter{}); len(listed) != 4 || !strings.Contains(fmt.Sprint(listed), id+" unknown") {
			t.Errorf("%s: the list is %q", name, listed)
		}
	}
}

func TestPruneRemovesOnlyUnusedFilesOfStints(t *testing.T) {
	c, root := openStored(t, "testdata/stored/2")
	bundle := func(digit string) string { return jobdir.Bundle(strings.Repeat(digit, 32)) }
	// A new upload may be under way. A new bundle is whole, and can be sent again.
	young := map[string]bool{bundle("1"): true, "uploads/stint-part-1": true}
	kept := map[string]bool{
		bundle("0"): false, "agents/stint-agent-amd64-0": false, "uploads/stint-part-0": false, "jobs/removed/plan.json": false,
		bundle("1"): false, "uploads/stint-part-1": true, "bundles/mine.tar.zst": true, "agents/ppo": true, "jobs/mine/run.sh": true, "jobs/readme": true,
		"jobs/failed/plan.json": true, "jobs/sweep.0/plan.json": true,
	}
	old := time.Now().Add(-2 * time.Hour)
	for name := range kept {
		must(t, c.store.Put(t.Context(), name, strings.NewReader("")))
		if file := filepath.Join(root, name); !young[name] {
			must(t, errors.Join(os.Chtimes(file, old, old), os.Chtimes(filepath.Dir(file), old, old)))
		}
	}
	_, _, err := c.Prune(t.Context(), driver.PruneOptions{})
	must(t, err)
	for name, want := range kept {
		if _, err := os.Stat(filepath.Join(root, name)); want != (err == nil) {
			t.Errorf("%s should be kept: %v, but stat gives %v", name, want, err)
		}
	}
}

type noPrograms struct{ driver.Programs }

func (noPrograms) Agent(_, _ string) (string, error) { return "", fs.ErrNotExist }
