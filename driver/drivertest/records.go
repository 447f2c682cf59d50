package drivertest

import (
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/backoff"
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
	f.wantListedBefore(other, labels, listed)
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

// wantListedBefore checks that a time cuts a list, and does so before the limit does. all is the whole list, newest first.
func (f *fixture) wantListedBefore(client *stint.Client, labels map[string]string, all []job.Status) {
	f.Helper()
	for _, before := range []time.Time{all[0].CreatedAt.Add(time.Second), all[0].CreatedAt, all[len(all)-1].CreatedAt} {
		listed, err := client.List(f.ctx, job.Filter{Labels: labels, Before: before, Limit: 1})
		f.check(err)
		// Jobs may share a time, where a backend keeps only seconds.
		i := slices.IndexFunc(all, func(s job.Status) bool { return s.CreatedAt.Before(before) })
		if (len(listed) == 1) != (i >= 0) || i >= 0 && !listed[0].CreatedAt.Equal(all[i].CreatedAt) {
			f.Errorf("before %s the newest of %+v is listed as %+v", before, all, listed)
		}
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

// century is an age that no job has, so a prune with it leaves the target's other jobs alone.
const century = 100 * 365 * 24 * time.Hour

// prune checks that the driver's own pruning leaves alone what a job still uses.
func prune(f *fixture) {
	f.write("README", naming.NewID(), 0o644) // so that no other job uses this snapshot
	j := f.run(job.Spec{Command: job.Script("echo kept")})
	pruned, err := f.client.Prune(f.ctx, stint.PruneOptions{OlderThan: century})
	f.check(err)
	if len(pruned.Deleted) > 0 {
		f.Errorf("pruned %q, though nothing is old enough", pruned.Deleted)
	}
	f.wantLog(j, "kept\n")
	f.wantEnd(f.retry(j, false), job.Succeeded, 0)
}

// curvesAndWarnings checks that what the agent found out reaches the job's status.
func curvesAndWarnings(f *fixture) {
	j := f.submit(job.Spec{
		Command: job.Script("echo loss=0.9; echo loss=0.3; echo loss=0.7"),
		Env:     map[string]string{"MLFLOW_TRACKING_URI": "http://127.0.0.1:1"},
		Model:   &job.Model{Name: "never", Path: "absent"},
	})
	status := f.wantEnd(j, job.Succeeded, 0)
	if status.Metrics["loss"] != 0.7 || status.MetricRanges["loss"] != (job.Range{Min: 0.3, Max: 0.9}) {
		f.Errorf("the last values are %v, and the ranges %v", status.Metrics, status.MetricRanges)
	}
	if !strings.Contains(strings.Join(status.Warnings, "\n"), "the model was not registered") {
		f.Errorf("the warnings are %q", status.Warnings)
	}
}

func telemetry(f *fixture) {
	j := f.submit(job.Spec{Command: job.Script("echo loss=0.9; echo loss=0.3; echo ready; exec sleep 600")})
	f.awaitOutput(j, "ready")
	// An agent saves its measurements only from time to time.
	var replicas []job.Telemetry
	f.check(backoff.Poll(f.ctx, 200*time.Millisecond, 2*time.Second, func() (done bool, err error) {
		replicas, err = j.Telemetry(f.ctx)
		return len(replicas) > 0 && len(replicas[0].Curves["loss"]) > 1, err
	}))
	if len(replicas) != 1 || replicas[0].Replica != "main-0" {
		f.Errorf("the telemetry is %+v, want that of main-0", replicas)
	}
	if loss := replicas[0].Curves["loss"]; len(loss) != 2 || loss[0].Value != 0.9 || loss[1].Value != 0.3 {
		f.Errorf("the curve is %+v, want 0.9 and then 0.3", loss)
	}
}

// inventory checks what the target says of itself. What it finds depends on the target, so only the form is checked.
func inventory(f *fixture) {
	checks, err := f.client.Doctor(f.ctx)
	f.check(err)
	for _, check := range checks {
		known := slices.Contains([]job.CheckLevel{job.CheckOK, job.CheckWarning, job.CheckFailed}, check.Level)
		if !known || check.Name == "" || check.Message == "" {
			f.Errorf("the check %+v lacks a level, a name or a message", check)
		}
	}
	queues, err := f.client.Queues(f.ctx)
	if f.has(driver.Queue) {
		f.check(err)
	} else {
		f.wantError(err, job.ErrUnsupported, "listing queues")
	}
	if slices.ContainsFunc(queues, func(q job.Queue) bool { return q.Name == "" }) {
		f.Errorf("a queue has no name: %+v", queues)
	}
	nodes, err := f.client.Nodes(f.ctx)
	if err != nil {
		f.wantError(err, job.ErrUnsupported, "listing nodes")
	}
	if slices.ContainsFunc(nodes, func(n job.Node) bool { return n.Name == "" }) {
		f.Errorf("a node has no name: %+v", nodes)
	}
}

func unreachableOutput(f *fixture) {
	capabilities, err := f.client.Capabilities()
	f.check(err)
	for _, scheme := range []string{"pvc", "s3", "oci", "gs", "https"} {
		if !slices.Contains(capabilities.OutputSchemes, scheme) {
			_, err := f.trySubmit(job.Spec{Command: job.Args("true"), Output: scheme + "://place/out"})
			f.wantError(err, job.ErrUnsupported, "submitting a job whose output is "+scheme+"://")
		}
	}
}
