package drivertest

import (
	"errors"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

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
