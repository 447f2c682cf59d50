package drivertest

import (
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/job"
)

func namesAndLookup(f *fixture) {
	run := naming.NewID()
	prefix := ("7b My_Exp.v2 <script> é " + run + strings.Repeat("x", 80))[:80]
	labels := map[string]string{"run": run, "team/owner": "A. Person, 2nd"}
	var jobs []*stint.Job
	for _, name := range []string{prefix + "a", prefix + "a", prefix + "b"} {
		jobs = append(jobs, f.submit(job.Spec{Name: name, Labels: labels, Command: job.Args("true"), Hold: f.has(driver.Hold)}))
	}
	other := f.newClient()
	listed, err := other.List(f.ctx, job.Filter{Labels: labels})
	f.check(err)
	if len(listed) != 3 {
		f.Fatalf("%d jobs have the labels, want 3", len(listed))
	}
	for _, status := range listed {
		if i := slices.IndexFunc(jobs, func(j *stint.Job) bool { return j.ID() == status.ID }); i < 0 || status.Name != prefix+"aab"[i:i+1] {
			f.Errorf("listed %s named %q, which was not submitted so", status.ID, status.Name)
		}
	}
	for _, ref := range []string{jobs[2].ID(), jobs[2].ID()[:8], prefix + "b"} {
		found, err := other.FindOnly(f.ctx, ref)
		f.check(err)
		if found.ID() != jobs[2].ID() {
			f.Errorf("%q found %s, want %s", ref, found.ID(), jobs[2].ID())
		}
	}
	_, err = other.Find(f.ctx, prefix+"a")
	f.check(err)
	_, err = other.FindOnly(f.ctx, prefix+"a")
	f.wantError(err, job.ErrAmbiguous, "finding a shared name in order to stop it")
	for _, ref := range []string{naming.NewID(), "No Such/../Job"} {
		_, err = other.Find(f.ctx, ref)
		f.wantError(err, job.ErrNotFound, "finding "+ref)
	}

	if f.has(driver.Hold) {
		f.check(jobs[0].Cancel(f.ctx, ""))
		f.wantEnd(jobs[0], job.Cancelled, job.ExitCancelled)
		f.wantText("the log of a job that never ran", f.logs(jobs[0], stint.LogOptions{Follow: true}), "")
	}
	f.check(jobs[1].Delete(f.ctx))
	listed, err = other.List(f.ctx, job.Filter{Labels: labels})
	f.check(err)
	if len(listed) != 2 {
		f.Errorf("%d jobs are listed after one was deleted, want 2", len(listed))
	}
}

func submitToDelete(f *fixture) {
	name := "job " + naming.NewID()
	good := f.submit(job.Spec{Name: name, Command: job.Script("echo one; echo two")})
	bad := f.submit(job.Spec{Command: job.Args("false")})
	f.wantText("the followed log", f.logs(good, stint.LogOptions{Follow: true}), "one\ntwo\n")
	f.wantEnd(good, job.Succeeded, 0)
	f.wantEnd(bad, job.Failed, 1)
	f.wantText("the last line", f.logs(good, stint.LogOptions{Tail: new(1)}), "two\n")

	// Cancelling a job that has ended changes nothing.
	f.check(good.Cancel(f.ctx, "too late"))
	other := f.newClient()
	found, err := other.Find(f.ctx, name)
	f.check(err)
	if seen := found.Seen(); seen.ID != good.ID() || seen.State != job.Succeeded {
		f.Errorf("the name leads to %s, which is %s; want %s, succeeded", seen.ID, seen.State, good.ID())
	}
	f.check(good.Delete(f.ctx))
	_, err = other.Find(f.ctx, good.ID())
	f.wantError(err, job.ErrNotFound, "finding a deleted job")
}

func dryRun(f *fixture) {
	spec := job.Spec{ID: "7-" + naming.NewID(), Command: job.Args("true"), Workdir: f.folder}
	preview, err := f.client.DryRun(f.ctx, spec, stint.SubmitOptions{Attached: true})
	f.check(err)
	if preview.Value == nil {
		f.Error("the dry run shows nothing")
	}
	_, err = f.client.Find(f.ctx, spec.ID)
	f.wantError(err, job.ErrNotFound, "finding the job of a dry run")
}

func repeatedID(f *fixture) {
	spec := job.Spec{ID: "7-" + naming.NewID(), Command: job.Script("echo once")}
	j := f.submit(spec)
	spec.Command = job.Script("echo twice")
	_, err := f.trySubmit(spec)
	f.wantError(err, job.ErrExists, "submitting an ID again")
	f.wantEnd(j, job.Succeeded, 0)
	f.wantLog(j, "once\n")
}

// prune checks that the driver's own pruning leaves alone what a job still uses.
func prune(f *fixture) {
	f.write("README", naming.NewID(), 0o644) // so that no other job uses this snapshot
	j := f.submit(job.Spec{Command: job.Script("echo kept")})
	f.wantEnd(j, job.Succeeded, 0)
	// No job is this old, so the target's other jobs are safe.
	const century = 100 * 365 * 24 * time.Hour
	pruned, err := f.client.Prune(f.ctx, stint.PruneOptions{OlderThan: century})
	f.check(err)
	if len(pruned.Deleted) > 0 {
		f.Errorf("pruned %q, though nothing is old enough", pruned.Deleted)
	}
	f.wantLog(j, "kept\n")
	f.wantEnd(f.retry(j, false), job.Succeeded, 0)
}
