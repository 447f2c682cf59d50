package scheduler

import (
	"context"
	"errors"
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

func withPlan(tx *jobdb.Tx, j *jobdb.JobRecord) (activeJob, error) {
	p, err := tx.Plan(j)
	if errors.Is(err, jobdb.ErrDamagedPlan) {
		return activeJob{JobRecord: j, plan: &plan.Plan{}, planErr: err}, nil
	}
	return activeJob{JobRecord: j, plan: p}, err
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
		err := s.Update(ctx, func(tx *jobdb.Tx) (err error) {
			s.release(ctx, notifiers) // those of a try that was rolled back
			notifiers = nil
			result, err = s.decide(ctx, tx, probed)
			if err != nil {
				return err
			}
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
func (s *scheduler) decide(ctx context.Context, tx *jobdb.Tx, probed bool) (result passResult, _ error) {
	q, err := tx.Queue()
	if err != nil {
		return result, err
	}
	var active []*jobdb.JobRecord
	for _, j := range q.Jobs {
		if j.Current != nil {
			err = s.recordEndedAgents(ctx, tx, q.State, j)
		} else if j.Stop != nil && !j.State.Final() {
			err = tx.StopJob(j, j.Stop.Reason, j.Stop.Message)
		}
		if err != nil {
			return result, err
		}
		if j.Current != nil {
			active = append(active, j)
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
	} else {
		started, err := s.schedule(tx, q)
		if err != nil {
			return result, err
		}
		active = append(active, started...)
		if mayGiveGPUs && s.foreign&q.GPUs != 0 {
			s.lookAgainAt(s.foreignAt.Add(foreignPoll))
		}
	}

	for _, j := range active {
		r, err := withPlan(tx, j)
		if err != nil {
			return result, err
		}
		result.active = append(result.active, r)
	}
	return result, nil
}

// schedule asks the policy, and records the preemptions and starts that it decides on.
func (s *scheduler) schedule(tx *jobdb.Tx, q *jobdb.Queue) (started []*jobdb.JobRecord, _ error) {
	q.Foreign = s.foreign
	decision := policy.Decide(q.State)
	if len(decision.Starts)+len(decision.Preemptions) > 0 && !s.hasDiskSpace(len(q.Jobs)) {
		return nil, s.failOnFullDisk(tx, q.State)
	}
	for _, p := range decision.Preemptions {
		j, err := tx.Get(p.Victim.ID)
		if err != nil {
			return nil, err
		}
		message := fmt.Sprintf("preempted by %s, whose priority is %d to its %d", p.For.ID, p.For.Priority, p.Victim.Priority)
		if p.Reclaim {
			message = fmt.Sprintf("preempted by %s: share %s takes back its quota", p.For.ID, p.For.Share)
		}
		j.RequestStop(tx.Now, job.ReasonPreempted, message)
		if err := tx.Put(j); err != nil {
			return nil, err
		}
	}
	idleAgents := maps.Clone(s.idleAgents)
	for _, start := range decision.Starts {
		j, err := tx.Get(start.Job.ID)
		if err != nil {
			return nil, err
		}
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
		if err := tx.Put(j); err != nil {
			return nil, err
		}
		started = append(started, j)
	}
	return started, nil
}
