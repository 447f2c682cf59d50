package agent

import (
	"context"
	"errors"
	"path"
	"strings"
	"syscall"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/protocol/control"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// handoverTime is how long the agent of the previous attempt may take to exit.
const handoverTime = 10 * time.Second

// listen opens the control socket. If the socket is taken and this agent has claimed no attempt, the agent is a duplicate.
func (a *agent) listen(server *control.Server) error {
	names := []string{a.slot.Name()}
	if a.slot.Rank == 0 {
		names = append(names, "")
	}
	deadline := time.Now().Add(handoverTime)
	for _, name := range names {
		address := control.Address{Root: a.plan.Site.Root, Job: a.jobID, Replica: name}
		err := server.Listen(address)
		for errors.Is(err, syscall.EADDRINUSE) && time.Now().Before(deadline) && sleep(a.interrupted, 10*time.Millisecond) {
			err = server.Listen(address)
		}
		switch {
		case errors.Is(err, syscall.EADDRINUSE) && a.id.Attempt == 0:
			return job.Errorf(job.ErrExists, "another agent is running %s of job %s", a.slot.Name(), a.jobID)
		case err != nil:
			a.warnings = append(a.warnings, "exec and attach cannot reach this job: "+err.Error())
		}
	}
	return nil
}

func (a *agent) handle(ctx context.Context, req control.Request, streams driver.Streams) (int, error) {
	at := a.current.Load()
	leader := a.leader.Load()
	switch req.Verb {
	case control.VerbStop:
		a.interrupt(req.Reason, req.Message)
		return 0, nil
	case control.VerbRelease:
		defer a.release()
		_ = a.root.Put(ctx, path.Join(jobdir.Job(a.jobID), jobdir.PulledFile), strings.NewReader("")) // the mark only matters to prune
		return 0, nil
	case control.VerbLogRead:
		a.lingering.logRead.Store(int64(req.Attempt))
		return 0, nil
	case control.VerbScale:
		if a.slot.Rank != 0 || leader == nil || a.plan.Site.Operator {
			return 0, job.Errorf(job.ErrState, "%s does not lead job %s, so it cannot scale it", a.slot.Name(), a.jobID)
		}
		return 0, leader.Scale(req.Workers)
	case control.VerbSync:
		if at == nil {
			return 0, nil
		}
		return 0, at.copies.sync(ctx)
	case control.VerbExec, control.VerbAttach:
		if at == nil {
			return 0, job.Errorf(job.ErrState, "%s is waiting for the job's other replicas", a.slot.Name())
		}
		if req.Verb == control.VerbAttach {
			return 0, at.attach(ctx, streams)
		}
		return at.exec(ctx, req.Argv, streams)
	}
	return 0, job.Errorf(job.ErrUnsupported, "the job's agent does not know the request %q", req.Verb)
}
