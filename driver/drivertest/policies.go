package drivertest

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

var twoNodes = job.Nodes{Min: 2, Max: 2}

func severalNodes(f *fixture) {
	spec := job.Spec{Nodes: twoNodes, Command: job.Script(
		`echo "$STINT_RANK of $STINT_NODES $STINT_ROLE" | tee rank.txt; test "$(echo "$STINT_HOSTS" | tr ',' '\n' | wc -l)" -eq 2; sleep "$STINT_RANK"; printf end`)}
	if !f.supports(driver.MultiNode, spec) {
		return
	}
	j := f.submit(spec)
	lines := strings.Split(f.logs(j, stint.LogOptions{Follow: true}), "\n")
	status := f.wantEnd(j, job.Succeeded, 0)
	slices.Sort(lines)
	f.wantText("the sorted log", strings.Join(lines, "\n"), "\n[worker-0] 0 of 2 worker\n[worker-0] end\n[worker-1] 1 of 2 worker\n[worker-1] end")
	f.wantText("rank 1's log", f.logs(j, stint.LogOptions{Replica: "1"}), "1 of 2 worker\nend")
	if r := status.Replicas; len(r) != 2 || r[1].Name != "worker-1" || r[1].Rank != 1 || r[1].State != job.Succeeded {
		f.Errorf("replicas are %+v, want two that succeeded", r)
	}
	f.wantPull(j, stint.PullOptions{}, map[string]string{"rank.txt": "0 of 2 worker\n", ".replicas/worker-1/rank.txt": "1 of 2 worker\n"})
}

func firstFailure(f *fixture) {
	spec := job.Spec{Nodes: twoNodes, Command: job.Script(
		`if test "$STINT_RANK" = 1; then sleep 1; echo 'RuntimeError: CUDA out of memory.'; exit 9; fi; exec sleep 600`)}
	if !f.supports(driver.MultiNode, spec) {
		return
	}
	j := f.submit(spec)
	f.wantEnd(j, job.Failed, 9)
	why, err := j.Why(f.ctx)
	f.check(err)
	if why.FirstFailure == nil || why.FirstFailure.Rank != 1 || !slices.Equal(why.Stopped, []string{"worker-0"}) ||
		!slices.Contains(why.LastLines, "RuntimeError: CUDA out of memory.") || why.Causes[0].Reason != "CUDAOutOfMemory" {
		f.Errorf("the explanation is %+v, want rank 1 out of memory and worker-0 stopped", why)
	}
}

func retries(f *fixture) {
	spec := job.Spec{Retries: 3, Retry: job.Retry{
		Backoff: new(job.Duration(100 * time.Millisecond)),
		Rules:   []job.RetryRule{{Action: job.ActionStop, ExitCodes: []int{12}}},
	}, Command: job.Script(`echo "$STINT_ATTEMPT" >> "$STINT_CHECKPOINT_DIR/seen"
echo attempt "$STINT_ATTEMPT" saw $(cat "$STINT_CHECKPOINT_DIR/seen"); exit "1$STINT_ATTEMPT"`)}
	if !f.supports(driver.Retries, spec) {
		return
	}
	j := f.submit(spec)
	const first, second = "attempt 1 saw 1\n", "attempt 2 saw 1 2\n"
	f.wantText("the followed log", f.logs(j, stint.LogOptions{Follow: true}), first+second)
	f.wantEnd(j, job.Failed, 12)
	f.wantText("the log of attempt 1", f.logs(j, stint.LogOptions{Attempt: 1}), first)
	f.wantText("the log of attempt 2", f.logs(j, stint.LogOptions{Attempt: 2}), second)
	status := f.status(j)
	if a := status.Attempts; status.Attempt != 2 || len(a) != 2 || a[0].State != job.Failed || a[0].ExitCode == nil || *a[0].ExitCode != 11 || a[0].FinishedAt == nil {
		f.Errorf("attempt %d of %+v, want two, the first failed with 11", status.Attempt, a)
	}
}

func sweep(f *fixture) {
	spec := job.Spec{
		Sweep:   &job.Sweep{Grid: []job.Axis{{Key: "model.lr", Values: []string{"1e-5", "010", "bad"}}}},
		Env:     map[string]string{"LR": "{{model.lr}}"},
		Command: job.Args("sh", "-c", `echo "$1 $LR" | tee out.txt; sleep 1; test "$1" != bad || exit 5`, "sh", "{{model.lr}}"),
	}
	if !f.supports(driver.Sweep, spec) {
		return
	}
	if f.has(driver.MaxParallel) {
		spec.Sweep.MaxParallel = 2
	}
	j := f.submit(spec)
	lines := strings.Split(f.logs(j, stint.LogOptions{Follow: true}), "\n")
	status := f.wantEnd(j, job.Failed, 5)
	slices.Sort(lines)
	f.wantText("the sorted log", strings.Join(lines, "\n"), "\n[trial-0] 1e-5 1e-5\n[trial-1] 010 010\n[trial-2] bad bad")
	if s := status.Sweep; s == nil || s.Total != 3 || s.Counts[job.Succeeded] != 2 || s.Counts[job.Failed] != 1 {
		f.Errorf("the counts are %+v, want 2 succeeded and 1 failed", s)
	}
	rows, err := f.client.List(f.ctx, job.Filter{IDPrefix: j.ID()})
	f.check(err)
	if len(rows) != 1 || rows[0].Sweep == nil {
		f.Errorf("the sweep lists as %+v, want one row with counts", rows)
	}
	if spec.Sweep.MaxParallel > 0 {
		f.wantAtMostTwoAtOnce(j)
	}
	trial, err := f.client.Find(f.ctx, job.TrialID(j.ID(), 1))
	f.check(err)
	if trial.Seen().Params["model.lr"] != "010" {
		f.Errorf("trial 1 has the parameters %v", trial.Seen().Params)
	}
	f.wantLog(trial, "010 010\n")
	f.wantPull(j, stint.PullOptions{}, map[string]string{"trial-0/out.txt": "1e-5 1e-5\n", "trial-1/out.txt": "010 010\n", "trial-2/out.txt": "bad bad\n"})

	again := f.retry(j, false)
	f.wantEnd(again, job.Failed, 5)
	f.wantLog(again, "[trial-0] bad bad\n")
}

func (f *fixture) wantAtMostTwoAtOnce(sweep *stint.Job) {
	f.Helper()
	trials, err := sweep.Trials(f.ctx)
	f.check(err)
	var starts, ends []time.Time
	for _, trial := range trials {
		status := f.status(trial)
		if status.StartedAt == nil || status.FinishedAt == nil {
			f.Fatalf("%s has no times", trial.ID())
		}
		starts = append(starts, *status.StartedAt)
		ends = append(ends, *status.FinishedAt)
	}
	if slices.MaxFunc(starts, time.Time.Compare).Before(slices.MinFunc(ends, time.Time.Compare)) {
		f.Errorf("three trials ran at once: %s", fmt.Sprint(starts, ends))
	}
}

func after(f *fixture) {
	good := f.submit(job.Spec{Command: job.Script("sleep 1")})
	spec := job.Spec{Command: job.Script("echo ran"), After: []string{good.ID()}}
	if !f.supports(driver.After, spec) {
		return
	}
	next := f.submit(spec)
	spec.After = []string{f.submit(job.Spec{Command: job.Script("sleep 1; false")}).ID()}
	f.wantEnd(f.submit(spec), job.Skipped, job.ExitCancelled)
	started := f.wantEnd(next, job.Succeeded, 0).StartedAt
	finished := f.status(good).FinishedAt
	if started == nil || finished == nil || started.Before(finished.Truncate(time.Second)) {
		f.Errorf("the job started at %v, and the one before it ended at %v", started, finished)
	}
}

func hold(f *fixture) {
	spec := job.Spec{Command: job.Args("true"), Hold: true}
	if !f.supports(driver.Hold, spec) {
		j := f.submit(job.Spec{Command: spec.Command})
		f.wantError(j.Hold(f.ctx), job.ErrUnsupported, "holding a job")
		f.wantError(j.Release(f.ctx), job.ErrUnsupported, "releasing a job")
		return
	}
	j := f.submit(spec)
	f.check(j.Hold(f.ctx))
	why, err := j.Why(f.ctx)
	f.check(err)
	if why.State != job.Held || len(why.Causes) == 0 || why.Causes[0].Reason != job.ReasonHeld {
		f.Errorf("the explanation is %+v, want that the job is held", why)
	}
	f.check(j.Release(f.ctx))
	f.wantEnd(j, job.Succeeded, 0)
	f.wantError(j.Hold(f.ctx), job.ErrState, "holding a job that has ended")
}

func priority(f *fixture) {
	spec := job.Spec{Command: job.Script("exec sleep 600"), Priority: new(0), Hold: f.has(driver.Hold)}
	if !f.supports(driver.Priority, spec) {
		j := f.submit(job.Spec{Command: job.Args("true")})
		f.wantError(j.SetPriority(f.ctx, 1), job.ErrUnsupported, "changing a priority")
		return
	}
	j := f.submit(spec)
	status := f.status(j)
	if kept := status.Spec.Priority; kept == nil || *kept != 0 {
		f.Errorf("priority 0 was kept as %v", kept)
	}
	// Some schedulers let a user only lower a priority, and others have none below 0.
	want := -1
	err := j.SetPriority(f.ctx, want)
	if errors.Is(err, job.ErrInvalid) {
		want = 1
		err = j.SetPriority(f.ctx, want)
	}
	if errors.Is(err, job.ErrUnsupported) && status.Queue == "" {
		return // a priority orders a queue, and the job is in none
	}
	f.check(err)
	if got := f.status(j).Priority; got != want {
		f.Errorf("the priority is %d, want %d", got, want)
	}
}

// scale uses a held job, since an elastic one needs its framework in order to run.
func scale(f *fixture) {
	spec := job.Spec{Command: job.Args("python", "train.py"), Framework: job.PyTorch, Nodes: job.Nodes{Min: 1, Max: 2}, Hold: f.has(driver.Hold)}
	if !f.supports(driver.Elastic, spec) || !spec.Hold {
		return
	}
	// A driver may resize a waiting job or refuse it, but must not deny that it can scale.
	if err := f.submit(spec).Scale(f.ctx, 2); err != nil {
		f.wantError(err, job.ErrState, "scaling a held job")
	}
}
