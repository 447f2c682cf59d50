package stint

import (
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/client/fetch"
	"github.com/stintml/stint/job"
)

// Job is a handle on a job, a sweep or one trial. It is safe for concurrent use.
type Job struct {
	*shared
	at     place
	driver driver.Driver
	seen   job.Status
	// seenInFull means that seen is from the driver's Get, and not from a list or a submit.
	seenInFull bool
}

func (s *shared) newJob(at place, d driver.Driver, status *job.Status) *Job {
	if d.Capabilities().Has(driver.Namespaces) && at.namespace == "" {
		at.namespace = status.Namespace
	}
	return &Job{shared: s, at: at, driver: d, seen: *complete(status, at.target)}
}

// ID returns the job's ID.
func (j *Job) ID() string { return j.seen.ID }

// Seen returns the status that the job had when the handle was made. It asks nothing of the backend.
func (j *Job) Seen() job.Status { return j.seen }

// Trials returns the trials of a sweep, in order, and nothing for any other job.
func (j *Job) Trials(ctx context.Context) ([]*Job, error) {
	if j.seen.Sweep == nil {
		return nil, nil
	}
	return j.jobsAt(ctx, j.at, job.Filter{TrialsOf: j.ID()})
}

// Cancel asks the job to stop, with its grace period, and keeps its logs and
// results. It does not wait, and does nothing to a job that has ended.
func (j *Job) Cancel(ctx context.Context, reason string) error {
	return j.driver.Cancel(ctx, j.ID(), reason)
}

// Delete removes the job with its logs and results, stopping it first if need be.
// It tries again if the connection is cut.
func (j *Job) Delete(ctx context.Context) error {
	if sweep, _, isTrial := job.SplitTrialID(j.ID()); isTrial && !j.seen.Foreign {
		return job.Errorf(job.ErrInvalid, "%s is one trial of a sweep: cancel it, or delete all of %s", j.ID(), sweep)
	}
	// Another tool's job has no agent to stop it gently, and deleting it is how that tool stops it.
	if !j.seen.State.Final() && !j.seen.Foreign {
		if err := j.keepTrying(ctx, func() error { return j.Cancel(ctx, "deleted") }); err != nil {
			return err
		}
		if _, err := j.Wait(ctx); err != nil {
			return err
		}
	}
	tries := 0
	return j.keepTrying(ctx, func() error {
		tries++
		err := j.remove(ctx)
		if tries > 1 && errors.Is(err, job.ErrNotFound) {
			j.forget(j.ID()) // an earlier try succeeded, and its reply was lost
			return nil
		}
		return err
	})
}

func (j *Job) remove(ctx context.Context) error {
	if err := j.driver.Delete(ctx, j.ID()); err != nil {
		return err
	}
	j.forget(j.ID())
	return nil
}

// keepTrying repeats a step while the backend is unreachable, for as long as a transfer would.
func (j *Job) keepTrying(ctx context.Context, step func() error) error {
	return j.outage(fetch.Patience).Retry(ctx, step)
}

// Hold keeps a waiting job from starting.
func (j *Job) Hold(ctx context.Context) error { return j.change(ctx, driver.Change{Hold: new(true)}) }

// Release lets a held job start.
func (j *Job) Release(ctx context.Context) error {
	return j.change(ctx, driver.Change{Hold: new(false)})
}

// SetPriority changes the job's priority. Higher goes first.
func (j *Job) SetPriority(ctx context.Context, priority int) error {
	return j.change(ctx, driver.Change{Priority: &priority})
}

// Scale sets the number of workers of an elastic job.
func (j *Job) Scale(ctx context.Context, workers int) error {
	status, err := j.BriefStatus(ctx)
	if err != nil {
		return err
	}
	if spec := status.Spec; spec != nil && !status.Foreign {
		if !spec.Nodes.Elastic() {
			return job.Errorf(job.ErrInvalid, "%s has a fixed size: only a job started with --nodes MIN:MAX can be scaled", j.ID())
		}
		if workers < spec.Nodes.Min || workers > spec.Nodes.Max {
			return job.Errorf(job.ErrInvalid, "%s runs on %d to %d nodes, so it cannot have %d", j.ID(), spec.Nodes.Min, spec.Nodes.Max, workers)
		}
	}
	if status.State.Final() {
		return job.Errorf(job.ErrState, "%s has ended (%s), so it cannot be scaled", j.ID(), status.State)
	}
	return j.change(ctx, driver.Change{Workers: &workers})
}

func (j *Job) change(ctx context.Context, change driver.Change) error {
	changer, ok := j.driver.(driver.Changer)
	if !ok {
		return change.Unsupported()
	}
	return changer.Change(ctx, j.ID(), change)
}

// unsupported is the answer for a driver that lacks an optional interface.
func unsupported(what string) error {
	return job.Errorf(job.ErrUnsupported, "this backend cannot %s", what)
}

// Exec runs a command inside a running replica, or in rank 0 if replica is
// empty, and returns its exit code. With no argv it starts a shell.
func (j *Job) Exec(ctx context.Context, replica string, argv []string, streams driver.Streams) (int, error) {
	name, err := j.runningReplica(ctx, replica)
	if err != nil {
		return 0, err
	}
	if len(argv) == 0 {
		argv = []string{"sh", "-c", "if command -v bash >/dev/null; then exec bash; fi; exec sh"}
	}
	connector, ok := j.driver.(driver.Connector)
	if !ok {
		return 0, unsupported("run a command inside a job")
	}
	return connector.Exec(ctx, j.ID(), name, argv, streams)
}

// Attach joins the terminal of a running interactive job until its command ends.
func (j *Job) Attach(ctx context.Context, streams driver.Streams) error {
	connector, ok := j.driver.(driver.Connector)
	if !ok {
		return unsupported("attach to a job")
	}
	return connector.Attach(ctx, j.ID(), streams)
}

// Dial connects to a port in a running replica, or in rank 0 if replica is empty.
func (j *Job) Dial(ctx context.Context, replica string, port int) (net.Conn, error) {
	name, err := j.runningReplica(ctx, replica)
	if err != nil {
		return nil, err
	}
	connector, ok := j.driver.(driver.Connector)
	if !ok {
		return nil, unsupported("forward a port")
	}
	return connector.Dial(ctx, j.ID(), name, port)
}

// Telemetry returns each replica's recent use of its node and its training curves.
func (j *Job) Telemetry(ctx context.Context) ([]job.Telemetry, error) {
	inspector, ok := j.driver.(driver.Inspector)
	if !ok {
		return nil, unsupported("report usage")
	}
	return inspector.Telemetry(ctx, j.ID())
}

func (j *Job) runningReplica(ctx context.Context, ref string) (string, error) {
	status, err := j.BriefStatus(ctx)
	switch {
	case err != nil:
		return "", err
	case status.Sweep != nil:
		return "", job.Errorf(job.ErrInvalid, "%s is a sweep: name one of its trials, such as %s", j.ID(), job.TrialID(j.ID(), 0))
	case status.State != job.Running || len(status.Replicas) == 0:
		return "", job.Errorf(job.ErrState, "%s is not running: its state is %s", j.ID(), status.State)
	case ref == "":
		return status.Replicas[0].Name, nil
	}
	return pickReplica(status.ID, status.Replicas, ref)
}

// pickReplica finds a replica by its name or rank.
func pickReplica(id string, replicas []job.Replica, ref string) (string, error) {
	var names []string
	for _, r := range replicas {
		if r.Name == ref || strconv.Itoa(r.Rank) == ref {
			return r.Name, nil
		}
		if !slices.Contains(names, r.Name) {
			names = append(names, r.Name)
		}
	}
	return "", job.Errorf(job.ErrNotFound, "%s has no replica %s: it has %s", id, ref, strings.Join(names, ", "))
}
