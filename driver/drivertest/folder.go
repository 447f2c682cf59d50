package drivertest

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/job"
)

var atOnce = job.Retry{Backoff: new(job.Duration(100 * time.Millisecond))}

func (f *fixture) wantUnpulled(j *stint.Job, want string) {
	f.Helper()
	work, err := j.Unpulled(f.ctx)
	f.check(err)
	var parts []string
	for _, w := range work {
		parts = append(parts, fmt.Sprint(w.Part, " ", w.Files))
	}
	f.wantText("what is not pulled", strings.Join(parts, ", "), want)
	if got := f.status(j).Unpulled; got != (want != "") {
		f.Errorf("the status says that unpulled is %v, with %q not pulled", got, want)
	}
}

func lastingFolder(f *fixture) {
	f.write("doomed", "shipped\n", 0o644)
	spec := job.Spec{Retries: 1, Retry: atOnce, Command: job.Script(`mkdir -p outputs; echo "$STINT_ATTEMPT" >> outputs/history
echo "$STINT_ATTEMPT" > "outputs/from-$STINT_ATTEMPT"; pwd > "where-$STINT_ATTEMPT"
if test "$STINT_ATTEMPT" = 1; then rm doomed; exit 1; fi
test ! -e doomed; cmp where-1 where-2; rm where-1 where-2`)}
	if !f.supports(driver.Retries, spec) {
		return
	}
	j := f.run(spec)
	status := f.status(j)
	if found := status.Attempts[len(status.Attempts)-1].Timing.Found; found == nil || found.Path == "" || status.TimeSpent.Unknown.Seconds > 0 {
		f.Errorf("the second attempt found the save %+v, and the time went as %+v", found, status.TimeSpent)
	}
	dir := f.TempDir()
	first, err := j.Pull(f.ctx, dir, stint.PullOptions{Attempt: 1})
	f.check(err)
	f.wantFiles(f.filesIn(dir), map[string]string{"outputs/from-1": "1\n"})
	if !slices.Equal(first.Gone, []string{"outputs/history", "where-1"}) {
		f.Errorf("of the first attempt's results %q are gone, want the history and where-1", first.Gone)
	}
	f.wantUnpulled(j, "results 3")
	f.wantPull(j, stint.PullOptions{}, map[string]string{"outputs/history": "1\n2\n", "outputs/from-1": "1\n", "outputs/from-2": "2\n"})
	f.wantUnpulled(j, "")
}

func freshAttempts(f *fixture) {
	spec := job.Spec{Retries: 1, Retry: atOnce, Command: job.Script(`echo "$STINT_ATTEMPT" >> history; test "$STINT_ATTEMPT" = 2`)}
	spec.Retry.Fresh = true
	if !f.supports(driver.Retries, spec) {
		return
	}
	j := f.run(spec)
	f.wantUnpulled(j, "results 1, attempts 1")
	f.wantPull(j, stint.PullOptions{Attempt: 1}, map[string]string{"history": "1\n"})
	f.wantPull(j, stint.PullOptions{}, map[string]string{"history": "2\n", ".attempts/1/history": "1\n"})
}

func checkpointsAreWork(f *fixture) {
	j := f.run(job.Spec{Command: job.Script(`echo weights > "$STINT_CHECKPOINT_DIR/model.pt"`)})
	pulled, err := j.Pull(f.ctx, f.TempDir(), stint.PullOptions{})
	f.check(err)
	if !slices.Equal(pulled.Left, []job.Work{{Part: job.PartCheckpoints, Files: 1, Bytes: 8}}) {
		f.Errorf("a pull of the results says that it left %+v, want the checkpoint", pulled.Left)
	}
	f.wantUnpulled(j, "checkpoints 1")
	f.wantPull(j, stint.PullOptions{All: true}, map[string]string{"checkpoints/model.pt": "weights\n"})
	f.wantUnpulled(j, "")
}

// Each of these changes leaves a file's size and time as they were, or lies where it might be overlooked.
func quietChanges(f *fixture) {
	for name, content := range map[string]string{"best.pt": "old\n", "candidate.pt": "new\n", "edited": "old\n", "data/rows": "given\n"} {
		f.write(name, content, 0o644)
		f.check(os.Chtimes(filepath.Join(f.folder, name), time.Time{}, time.Unix(1e9, 0)))
	}
	j := f.run(job.Spec{Inputs: []job.Input{{Source: filepath.Join(f.folder, "data"), Dest: "data"}}, Command: job.Script(`
mv candidate.pt best.pt; echo new > edited; touch -r best.pt edited
rm -rf data; mkdir data; echo made > data/rows
mkdir -p ../outputs runs/.cache .cache/pip; echo up > ../outputs/m.pt; echo above > ../log; echo far > ../../log
echo features > runs/.cache/f.npy; echo wheel > .cache/pip/w; ln -s "$PWD/best.pt" latest`)})
	f.wantLog(j, "")
	dir, files := f.pull(j, stint.PullOptions{})
	if target, err := os.Readlink(filepath.Join(dir, "latest")); target != "best.pt" {
		f.Errorf("a link to the job's own file leads to %q (%v)", target, err)
	}
	delete(files, "latest")
	f.wantFiles(files, map[string]string{
		"best.pt": "new\n", "edited": "new\n", "data/rows": "made\n", "runs/.cache/f.npy": "features\n",
		".parent/outputs/m.pt": "up\n", ".parent/log": "above\n", ".parent/.parent/log": "far\n",
	})
}

func resumeFromResults(f *fixture) {
	f.write("settings", "first\n", 0o644)
	f.write("table", "head\n", 0o644)
	spec := job.Spec{Command: job.Script(`mkdir -p outputs; test -e outputs/steps || { : > outputs/steps; touch -t 200102030405 outputs/old
touch -t 200102030405 outputs/same-time; ln -s "$PWD/outputs/steps" latest; }
echo step >> latest; echo row >> table; echo seen >> settings; cat outputs/steps table settings
test ! outputs/old -nt outputs/same-time; test README -nt outputs/old`)}
	first := f.run(spec)
	f.write("settings", "the second\n", 0o644)
	spec.Resume = first.ID()
	if !f.supports(driver.Resume, spec) {
		return
	}
	resumed := f.submit(spec)
	again := f.retry(first, true)
	if status := f.wantEnd(resumed, job.Succeeded, 0); !strings.Contains(strings.Join(status.Warnings, "\n"), "settings") {
		f.Errorf("the warnings are %q, want one that settings was not taken over", status.Warnings)
	}
	f.wantLog(resumed, "step\nstep\nhead\nrow\nrow\nthe second\nseen\n")
	f.wantEnd(again, job.Succeeded, 0)
	f.wantLog(again, "step\nstep\nhead\nrow\nrow\nfirst\nseen\nseen\n")
	f.wantPull(first, stint.PullOptions{Only: []string{"steps"}}, map[string]string{"outputs/steps": "step\n"})
	f.wantPull(resumed, stint.PullOptions{Only: []string{"outputs"}}, map[string]string{"outputs/steps": "step\nstep\n", "outputs/old": "", "outputs/same-time": ""})
}

// Rank 0 saves and every rank loads, so all must find the same.
func replicasResumeAlike(f *fixture) {
	spec := job.Spec{Nodes: twoNodes, Retries: 1, Retry: atOnce, Command: job.Script(`if test "$STINT_ATTEMPT" = 2; then
  echo "found $(cat outputs/step 2>/dev/null) $(cat outputs/model 2>/dev/null | wc -c)"
elif test "$STINT_RANK" = 0; then
  mkdir outputs; echo 7 > outputs/step; head -c 17000000 /dev/zero > outputs/model; exit 1
else exec sleep 600; fi`)}
	if !f.has(driver.Retries) || !f.supports(driver.MultiNode, spec) {
		return
	}
	j := f.run(spec)
	found := f.logs(j, stint.LogOptions{Attempt: 2, Replica: "0"})
	f.wantText("what rank 1 found", f.logs(j, stint.LogOptions{Attempt: 2, Replica: "1"}), found)
	// Replicas that share no storage all start afresh.
	if f.has(driver.Resume) && strings.Join(strings.Fields(found), " ") != "found 7 17000000" {
		f.Errorf("rank 0 printed %q", found)
	}
	files, err := j.Files(f.ctx, stint.PullOptions{})
	f.check(err)
	if len(files) != 2 {
		f.Errorf("the results are %+v, want only the two that rank 0 wrote", files)
	}
}

func noResults(f *fixture) {
	j := f.run(job.Spec{NoResults: true, Command: job.Script(`echo 1 > scratch; echo 2 > "$STINT_CHECKPOINT_DIR/step"`)})
	f.wantUnpulled(j, "")
	f.wantPull(j, stint.PullOptions{}, nil)
}

func pullWhileRunning(f *fixture) {
	// The signal of a cancel is the one message that every backend can send to a job.
	j := f.submit(job.Spec{Command: job.Script(`later() {
	echo late > model; rm scratch; mv old new; rm file; mkdir file; echo 1 > file/a; rm -r folder; echo 2 > folder; exit 0
}
trap later TERM
mkdir folder; for name in model scratch old file folder/a; do echo early > $name; done
echo ready; while :; do sleep 0.1; done`)})
	f.awaitOutput(j, "ready")
	early := map[string]string{"model": "early\n", "scratch": "early\n", "old": "early\n", "file": "early\n", "folder/a": "early\n"}
	dir := f.TempDir()
	// A bucket gets a running job's files after a while.
	for !maps.Equal(f.filesIn(dir), early) {
		_, err := j.Pull(f.ctx, dir, stint.PullOptions{})
		f.check(err)
		f.check(backoff.Sleep(f.ctx, 200*time.Millisecond))
	}
	f.check(os.WriteFile(filepath.Join(dir, "notes"), []byte("mine"), 0o644))
	f.check(j.Cancel(f.ctx, "go on"))
	_, err := j.Wait(f.ctx)
	f.check(err)

	// Two pulls at once both complete.
	other := make(chan error)
	pull := func() error {
		_, err := j.Pull(f.ctx, dir, stint.PullOptions{})
		return err
	}
	go func() { other <- pull() }()
	f.check(errors.Join(pull(), <-other))
	f.wantFiles(f.filesIn(dir), map[string]string{"model": "late\n", "new": "early\n", "file/a": "1\n", "folder": "2\n", "notes": "mine"})
}

func unreadableFiles(f *fixture) {
	j := f.run(job.Spec{Command: job.Script(`for top in . "$STINT_CHECKPOINT_DIR"; do
	(cd "$top"; mkdir -p shut/in; echo 1 > shut/in/a; echo 2 > b; chmod 0 shut/in/a shut/in shut b)
done`)})
	want := map[string]string{"shut/in/a": "1\n", "b": "2\n"}
	f.wantPull(j, stint.PullOptions{Checkpoints: true}, want)
	f.wantPull(j, stint.PullOptions{}, want)
}

// filesIn returns the content of each file in a local folder.
func (f *fixture) filesIn(dir string) map[string]string {
	f.Helper()
	files := map[string]string{}
	f.check(fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(filepath.Join(dir, name))
		files[name] = string(content)
		return err
	}))
	return files
}
