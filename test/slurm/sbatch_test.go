//go:build e2e

package slurm

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
)

// scripts are those in testdata/sbatch. Each has a text that its output must hold, so that two failures do not pass as equal.
var scripts = []struct {
	name, prints string
	exitCode     int
	// oneNode marks those that must give the same on the local backend.
	oneNode bool
}{
	{"serial", "serial_test has 1 node, 1 task and 100 MB\nto standard error\narguments: a b c; from the shell: kept", 0, true},
	{"threads", "2 threads with 50 MB each\n2", 3, true},
	{"array", "task 3 of 3 (1 to 5 by 2) has the rate 0.3\n3", 0, true},
	{"array-list", "array-list.sbatch runs seed 21", 0, true},
	{"tasks", "2: 2\n2: 2\n2: 3\nsrun gave 2", 0, true},
	{"steps", "at most two at once: 0", 0, true},
	{"python", "scripts 7 short 5", 0, true},
	{"export-none", "on n2 with nothing from the shell, and NONE for srun", 0, false},
	{"gpus", "3 n2 0,1", 0, false},
	{"torchrun", "sum 3 on ['n1', 'n2']", 0, false},
	{"lightning", "SLURMEnvironment sum 3 of 2", 0, false},
	{"mpi", "rank 3 of 4 on n2", 0, false},
	{"hetjob", "2 components\nn1\nn2\nn2", 0, false},
	{"requeue", "training\nrestart 1 goes on from step 40", 0, false},
}

func TestScriptsGiveWhatSbatchGives(t *testing.T) {
	t.Parallel()
	for _, script := range scripts {
		t.Run(script.name, func(t *testing.T) {
			t.Parallel()
			if script.name == "gpus" {
				gpus.Lock()
				defer gpus.Unlock()
			}
			u := direct(t)
			u.CopyIn("test/slurm/testdata/sbatch")
			u.Export("FROM_SHELL=kept", "PYTORCH="+harness.Conda("pytorch"), "LIGHTNING="+harness.Conda("projects"), "OPENMPI="+harness.Conda("openmpi"))
			file := "scripts/" + script.name + ".sbatch"
			plain := sharedFolder(t)
			u.Shell(`cp -r . "$1"; mkdir "$1/logs"`, plain)
			number := u.Shell(`cd "$1"; sbatch --parsable "$2" a "b c"`, plain, file)
			ours := u.submit("-f", file, "--", "a", "b c")
			u.awaitSlurm(number, u.Get(ours).BackendID)

			want := u.outputs(plain, number)
			if all := strings.Join(slices.Collect(maps.Values(want)), ""); !strings.Contains(all, script.prints) {
				t.Fatalf("under sbatch the script gave %q", want)
			}
			u.Try("wait", ours).Exits(script.exitCode)
			if diff := cmp.Diff(want, u.pulledOutputs(ours)); diff != "" {
				t.Errorf("sbatch (-) and stint (+) differ:\n%s", diff)
			}
			u.Contains(u.Stint("logs", ours), strings.Split(script.prints, "\n")[0])
			if !script.oneNode {
				return
			}
			u.Configure("targets: {local: {backend: local, cpus: 4}}")
			local := u.Submit("-f", file, "--", "a", "b c")
			u.Try("wait", local).Exits(script.exitCode)
			if diff := cmp.Diff(want, u.pulledOutputs(local)); diff != "" {
				t.Errorf("sbatch (-) and the local backend (+) differ:\n%s", diff)
			}
		})
	}
}

// awaitSlurm waits until some jobs have left the queue. It spares one that requeued itself the two minutes that Slurm would make it wait.
func (u *user) awaitSlurm(numbers ...string) {
	u.Helper()
	u.Patience *= 3
	u.Await("Slurm's jobs to end", func() bool {
		rows := u.Must("squeue", "--noheader", "--jobs="+strings.Join(numbers, ","), "--format=%i %r")
		for row := range strings.Lines(rows) {
			if number, reason, _ := strings.Cut(strings.TrimSpace(row), " "); reason == "BeginTime" {
				u.Must("scontrol", "update", "JobId="+number, "StartTime=now+2")
				time.Sleep(4 * time.Second)
			}
		}
		return rows == ""
	})
}

// outputs returns the files below dir that the project does not have, with N in place of a job's number in their names.
func (u *user) outputs(dir, number string) map[string]string {
	files := map[string]string{}
	numbers := regexp.MustCompile(`([-_])(` + number + `|[1-9]{9})([._])`)
	u.Check(filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		name, _ := filepath.Rel(dir, path)
		if err != nil || entry.IsDir() || u.Exists(name) {
			return err
		}
		data, err := os.ReadFile(path)
		files[numbers.ReplaceAllString(name, "${1}N$3")] = string(data)
		return err
	}))
	return files
}

// pulledOutputs is outputs for a job's results. It puts those of an array's tasks together.
func (u *user) pulledOutputs(id string) map[string]string {
	status := u.Get(id)
	ids := []string{id}
	if status.Sweep != nil {
		ids = nil
		for trial := range status.Sweep.Total {
			ids = append(ids, job.TrialID(id, trial))
		}
	}
	files := map[string]string{}
	for _, id := range ids {
		dir := u.TempDir()
		u.Stint("pull", id, "--to", dir)
		maps.Copy(files, u.outputs(dir, regexp.QuoteMeta(status.BackendID)))
	}
	return files
}
