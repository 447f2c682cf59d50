package scheduler

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/backend/local/internal/jobdb"
	"github.com/stintml/stint/backend/local/internal/machine"
	"github.com/stintml/stint/backend/local/internal/policy"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// activeJob is a job or trial with an attempt in progress.
type activeJob struct {
	*jobdb.JobRecord
	plan *plan.Plan
	// planErr is why the plan is empty. No agent can then be started.
	planErr error
	// machine has the names of the GPUs.
	machine *machine.Machine
}

func withPlan(tx *jobdb.Tx, q *jobdb.Queue, j *jobdb.JobRecord) activeJob {
	p, err := tx.Plan(j)
	return activeJob{JobRecord: j, plan: cmp.Or(p, &plan.Plan{}), planErr: err, machine: &q.Machine}
}

// pass records what has happened, decides what follows, and then does it.
func (s *scheduler) pass(ctx context.Context) error {
	var active []activeJob
	var needsLook *jobdb.Queue
	var notifiers []notifier
	err := s.Update(ctx, func(tx *jobdb.Tx) error {
		s.release(ctx, notifiers) // those of a try that was rolled back
		notifiers = nil
		active, needsLook = s.decide(ctx, tx)
		for _, notification := range tx.Notifications {
			notifiers = append(notifiers, s.startNotifier(notification))
		}
		return nil
	})
	s.release(ctx, notifiers)
	if err != nil {
		return err
	}
	s.gpus.news = nil
	if needsLook != nil {
		s.lookAtGPUs(ctx, needsLook)
	}
	s.reconcile(ctx, active)
	s.dismissIdleAgents()
	return nil
}

// decide is the part of a pass that changes the database. It returns the queue as
// needsLook if the GPUs must be looked at.
func (s *scheduler) decide(ctx context.Context, tx *jobdb.Tx) (active []activeJob, needsLook *jobdb.Queue) {
	s.gpus.storeNews(tx)
	q := tx.Queue()
	for _, j := range q.Jobs {
		if j.Current != nil {
			s.recordEndedAgents(ctx, tx, q, j)
		} else if j.Stop != nil && !j.State.Final() {
			tx.StopJob(j, j.Stop.Reason, j.Stop.Message)
		}
		if j.Current != nil {
			active = append(active, withPlan(tx, q, j))
		}
		if j.State == job.Queued && j.NotBefore.After(tx.Now) {
			s.lookAgainAt(j.NotBefore)
		}
	}

	q.Classify()
	decision, look := s.decideWithGPUs(q)
	if look {
		needsLook = q
	}
	return append(active, s.record(tx, q, decision)...), needsLook
}

// record stores the preemptions and starts that the policy has decided on.
func (s *scheduler) record(tx *jobdb.Tx, q *jobdb.Queue, decision policy.Decision) (started []activeJob) {
	if len(decision.Starts)+len(decision.Preemptions) > 0 && !s.hasDiskSpace(len(q.Jobs)) {
		s.failOnFullDisk(tx, q.State)
		return nil
	}
	for _, p := range decision.Preemptions {
		j := tx.LiveJob(p.Victim.ID)
		message := fmt.Sprintf("preempted by %s, whose priority is %d to its %d", p.For.ID, p.For.Priority, p.Victim.Priority)
		if p.Reclaim {
			message = fmt.Sprintf("preempted by %s: share %s takes back its quota", p.For.ID, p.For.Share)
		}
		j.RequestStop(tx.Now, job.ReasonPreempted, message)
		tx.Put(j)
	}
	idleAgents := maps.Clone(s.idleAgents)
	for _, start := range decision.Starts {
		j := tx.LiveJob(start.Job.ID)
		j.Attempt++
		j.GPUs = start.Job.GPUCount()
		j.State = job.Running
		j.Reason = ""
		j.Message = ""
		j.NotBefore = time.Time{}
		j.Replicas = nil
		j.Current = &jobdb.CurrentAttempt{Since: tx.Now, Allocations: jobdb.Allocate(j.Demand.Replicas, start.Devices)}
		if token, ok := takeIdleAgent(idleAgents, j); ok {
			j.Current.Allocations[0].Token = token
		}
		message := fmt.Sprintf("attempt %d", j.Attempt)
		if gpus := policy.Union(start.Devices); gpus != 0 {
			message += " on GPU " + strings.Join(q.Machine.Names(gpus), ",")
		}
		j.AddEvent(tx.Now, "Started", message)
		tx.Put(j)
		started = append(started, withPlan(tx, q, j))
	}
	return started
}

const (
	// ampleSpace is so much free space that only a quota could keep a job from starting.
	ampleSpace = 1 << 30
	// diskPoll is how often to look at a full disk while it holds a job up. No event tells of free space.
	diskPoll = 2 * time.Second
)

// hasDiskSpace reports whether jobs can start, and whether their ends can be recorded even if they then fill the disk.
func (s *scheduler) hasDiskSpace(jobs int) bool {
	// Only a test write reveals a full quota. That is slow, so it is done only when there is a reason to.
	disk, err := machine.DiskOf(s.Path())
	if s.diskMayBeFull || err != nil || disk.Free < ampleSpace {
		s.diskMayBeFull = s.IsFull()
	}
	return !s.diskMayBeFull && s.AllocateLog(jobs)
}

// failOnFullDisk fails the retries and the started sweeps that have nothing running. They may have
// filled the disk themselves, and would then wait for ever. Any other job waits for space.
func (s *scheduler) failOnFullDisk(tx *jobdb.Tx, state *policy.State) {
	s.lookAgainAt(tx.Now.Add(diskPoll))
	full := fmt.Sprintf("the disk that holds %s is full", s.Path())
	for _, waiting := range state.Waiting {
		if slices.ContainsFunc(state.Running, func(r policy.Running) bool { return r.Group == waiting.Group }) {
			continue
		}
		j := tx.LiveJob(waiting.ID)
		root := tx.LiveJob(waiting.Group)
		switch {
		case len(j.Attempts) > 0 && j.Reason != job.ReasonPreempted:
			last := j.Attempts[len(j.Attempts)-1]
			message := cmp.Or(last.Message, string(last.Reason)) + "; it was not run again, because " + full
			j.AddEvent(tx.Now, "NotRetried", full)
			tx.EndWaiting(j, lifecycle.Report{State: job.Failed, Reason: last.Reason, Message: message, ExitCode: last.ExitCode})
		case j.IsTrial() && root != nil && root.StartedAt != nil:
			tx.EndWaiting(j, lifecycle.Report{State: job.Failed, Reason: job.ReasonSetupFailed, Message: "it could not start, because " + full})
		default:
			continue
		}
		tx.Put(j)
	}
}
