package scheduler

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/backend/local/internal/jobdb"
	"github.com/stintml/stint/backend/local/internal/machine"
	"github.com/stintml/stint/backend/local/internal/policy"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

const (
	// foreignFresh is how long a look at what other programs do on the GPUs stays valid.
	foreignFresh = time.Second
	// foreignPoll is how often to look while they hold a job up. No event tells of their end.
	foreignPoll = 2 * time.Second
)

// activeJob is a job or trial with an attempt in progress.
type activeJob struct {
	*jobdb.JobRecord
	plan *plan.Plan
	// planErr is why the plan is empty. No agent can then be started.
	planErr error
}

func withPlan(tx *jobdb.Tx, j *jobdb.JobRecord) activeJob {
	p, err := tx.Plan(j)
	return activeJob{JobRecord: j, plan: cmp.Or(p, &plan.Plan{}), planErr: err}
}

// passResult is what a pass has to act on once its transaction is committed.
type passResult struct {
	active []activeJob
	// probe is set if no job was started because the GPUs must be looked at first.
	probe *jobdb.Queue
}

// pass records what has happened, decides what follows, and then does it.
func (s *scheduler) pass(ctx context.Context) error {
	for probed := false; ; probed = true {
		var result passResult
		var notifiers []notifier
		err := s.Update(ctx, func(tx *jobdb.Tx) error {
			s.release(ctx, notifiers) // those of a try that was rolled back
			notifiers = nil
			result = s.decide(ctx, tx, probed)
			for _, notification := range tx.Notifications {
				notifiers = append(notifiers, s.startNotifier(notification))
			}
			return nil
		})
		s.release(ctx, notifiers)
		if err != nil {
			return err
		}
		s.reconcile(ctx, result.active)
		if result.probe == nil {
			s.dismissIdleAgents()
			return nil
		}
		programs, err := result.probe.Machine.Programs(ctx)
		if err != nil {
			log.Print(err)
		}
		s.foreign = machine.Busy(programs) &^ result.probe.HeldGPUs()
		s.foreignAt = time.Now()
	}
}

// decide is the part of a pass that changes the database.
func (s *scheduler) decide(ctx context.Context, tx *jobdb.Tx, probed bool) (result passResult) {
	q := tx.Queue()
	for _, j := range q.Jobs {
		if j.Current != nil {
			s.recordEndedAgents(ctx, tx, q.State, j)
		} else if j.Stop != nil && !j.State.Final() {
			tx.StopJob(j, j.Stop.Reason, j.Stop.Message)
		}
		if j.Current != nil {
			result.active = append(result.active, withPlan(tx, j))
		}
		if j.State == job.Queued && j.NotBefore.After(tx.Now) {
			s.lookAgainAt(j.NotBefore)
		}
	}

	q.Classify()
	mayGiveGPUs := q.Machine.SMI != "" && q.GPUs&^q.HeldGPUs() != 0 &&
		slices.ContainsFunc(q.Waiting, func(j *policy.Job) bool { return len(j.GPUs) > 0 })
	if mayGiveGPUs && !probed && time.Since(s.foreignAt) > foreignFresh {
		result.probe = q
		return result
	}
	result.active = append(result.active, s.schedule(tx, q)...)
	if mayGiveGPUs && s.foreign&q.GPUs != 0 {
		s.lookAgainAt(s.foreignAt.Add(foreignPoll))
	}
	return result
}

// schedule asks the policy, and records the preemptions and starts that it decides on.
func (s *scheduler) schedule(tx *jobdb.Tx, q *jobdb.Queue) (started []activeJob) {
	q.Foreign = s.foreign
	decision := policy.Decide(q.State)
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
			message += " on GPU " + strings.Join(gpus.Indexes(), ",")
		}
		j.AddEvent(tx.Now, "Started", message)
		tx.Put(j)
		started = append(started, withPlan(tx, j))
	}
	return started
}
