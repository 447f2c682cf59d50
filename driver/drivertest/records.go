package drivertest

import (
	"slices"
	"strings"

	"github.com/stintml/stint"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/job"
)

func namesAndLookup(f *fixture) {
	run := naming.NewID()
	stem := ("7b My_Exp.v2 <script> é " + run + strings.Repeat("x", 80))[:80]
	labels := map[string]string{"run": run, "team/owner": "A. Person, 2nd"}
	var jobs []*stint.Job
	for _, name := range []string{stem + "a", stem + "a", stem + "b"} {
		jobs = append(jobs, f.submit(job.Spec{Name: name, Labels: labels, Command: job.Args("true"), Hold: f.has(driver.Hold)}))
	}
	other := f.newClient()
	listed, err := other.List(f.ctx, job.Filter{Labels: labels})
	if f.check(err); len(listed) != 3 {
		f.Fatalf("%d jobs have the labels, want 3", len(listed))
	}
	for _, status := range listed {
		if i := slices.IndexFunc(jobs, func(j *stint.Job) bool { return j.ID() == status.ID }); i < 0 || status.Name != stem+"aab"[i:i+1] {
			f.Errorf("listed %s named %q, which was not submitted so", status.ID, status.Name)
		}
	}
	for _, ref := range []string{jobs[2].ID(), jobs[2].ID()[:8], stem + "b"} {
		found, err := other.FindOnly(f.ctx, ref)
		if f.check(err); found.ID() != jobs[2].ID() {
			f.Errorf("%q found %s, want %s", ref, found.ID(), jobs[2].ID())
		}
	}
	_, err = other.Find(f.ctx, stem+"a")
	f.check(err)
	_, err = other.FindOnly(f.ctx, stem+"a")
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
	if f.check(err); len(listed) != 2 {
		f.Errorf("%d jobs are listed after one was deleted, want 2", len(listed))
	}
}

func dryRunAndRepeatedID(f *fixture) {
	spec := job.Spec{ID: "7-" + naming.NewID(), Command: job.Script("echo once"), Workdir: f.folder}
	preview, err := f.client.DryRun(f.ctx, spec, stint.SubmitOptions{Attached: true})
	if f.check(err); preview.Value == nil {
		f.Error("the dry run shows nothing")
	}
	_, err = f.client.Find(f.ctx, spec.ID)
	f.wantError(err, job.ErrNotFound, "finding the job of a dry run")

	j := f.submit(spec)
	spec.Command = job.Script("echo twice")
	_, err = f.trySubmit(spec)
	f.wantError(err, job.ErrExists, "submitting an ID again")
	f.wantEnd(j, job.Succeeded, 0)
	f.wantText("the first job's log", f.logs(j, stint.LogOptions{}), "once\n")
}

func priority(f *fixture) {
	spec := job.Spec{Command: job.Args("true"), Priority: new(0), Hold: f.has(driver.Hold)}
	if !f.supports(driver.Priority, spec) {
		return
	}
	j := f.submit(spec)
	if kept := f.status(j).Spec.Priority; kept == nil || *kept != 0 {
		f.Errorf("priority 0 was kept as %v", kept)
	}
}
