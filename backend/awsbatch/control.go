package awsbatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/batch"

	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/lifecycle/cloud"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// liveJobs returns the Batch jobs of the subject that are not over. One that is still being submitted has no ID.
func (s *subject) liveJobs(ctx context.Context) ([]*serviceJob, error) {
	if !s.isSweep() {
		j, err := s.serviceJob(ctx)
		if err != nil || j.over() {
			return nil, err
		}
		return []*serviceJob{j}, nil
	}
	listed, err := s.listTrials(ctx)
	if err != nil {
		return nil, err
	}
	jobs, err := parallel.Map(ctx, cloud.RunIDs(&s.Spec), func(ctx context.Context, id string) (*serviceJob, error) {
		if j := listed[s.batchName(id)]; j != nil {
			return j, nil
		}
		return s.observe(ctx, s.manifest, id)
	})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(jobs, (*serviceJob).over), nil
}

func (d *batchDriver) Cancel(ctx context.Context, id, reason string) error {
	s, err := d.find(ctx, id)
	if err != nil {
		return err
	}
	live, err := s.liveJobs(ctx)
	if err != nil || len(live) == 0 {
		return err
	}
	if s.foreign == nil {
		// Without this the agent would take SageMaker's SIGTERM for a preemption.
		if stop, err := jobdir.ReadStop(ctx, s.store, id, 0); err != nil {
			return err
		} else if stop == nil {
			if err := jobdir.WriteStop(ctx, s.store, id, jobdir.Stop{Reason: job.ReasonCancelled, Message: reason}); err != nil {
				return err
			}
		}
	}
	if slices.ContainsFunc(live, func(j *serviceJob) bool { return j.ID == "" }) {
		// The submitter gives up when it sees the Stop, but may have finished just before.
		if live, err = s.liveJobs(ctx); err != nil {
			return err
		}
	}
	return s.terminateAll(ctx, live, cmp.Or(reason, "cancelled with stint"))
}

func (a *account) terminateAll(ctx context.Context, jobs []*serviceJob, reason string) error {
	reason = fmt.Sprintf("%.256s", reason)
	// Waiting jobs go first, or they would take the places that the running ones leave.
	for _, running := range []bool{false, true} {
		err := parallel.Each(ctx, jobs, func(ctx context.Context, j *serviceJob) error {
			if j.ID == "" || j.onInstances() != running {
				return nil
			}
			_, err := a.batch.TerminateServiceJob(ctx, &batch.TerminateServiceJobInput{JobId: &j.ID, Reason: &reason})
			if err = translate(err); errors.Is(err, job.ErrInvalid) {
				if now, describeErr := a.describe(ctx, j.ID); describeErr == nil && (now.over() || now.Terminated) {
					return nil
				}
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *batchDriver) SetPriority(ctx context.Context, id string, priority int) error {
	if err := checkPriority(priority); err != nil {
		return err
	}
	s, err := d.find(ctx, id)
	if err != nil {
		return err
	}
	live, err := s.liveJobs(ctx)
	live = slices.DeleteFunc(live, func(j *serviceJob) bool { return j.ID == "" })
	switch {
	case err != nil:
		return err
	case len(live) == 0:
		return job.Errorf(job.ErrState, "%s is not in the queue, so its priority cannot change", id)
	case live[0].Share == "":
		d.target.Notify("Batch orders by priority only within a share, and this job is in none")
	}
	return parallel.Each(ctx, live, func(ctx context.Context, j *serviceJob) error {
		_, err := s.batch.UpdateServiceJob(ctx, &batch.UpdateServiceJobInput{JobId: &j.ID, SchedulingPriority: new(int32(priority))})
		return translate(err)
	})
}

func (d *batchDriver) Delete(ctx context.Context, id string) error {
	s, err := d.find(ctx, id)
	switch {
	case err != nil:
		return err
	case s.foreign != nil:
		return job.Errorf(job.ErrUnsupported, "Batch cannot delete a job, and drops %s by itself some days after it ends; `stint cancel` stops it", id)
	}
	// Removing the record of a live job would leave it running, and billed, out of sight.
	if live, err := s.liveJobs(ctx); err != nil {
		return err
	} else if len(live) > 0 {
		return job.Errorf(job.ErrState, "%s has not ended: cancel it first", id)
	}
	return s.remove(ctx, s.manifest)
}

// remove takes the manifest last, so that it can be run again after a failure.
func (a *account) remove(ctx context.Context, m *manifest) error {
	if err := cloud.Remove(ctx, a.store, m.Spec.ID, m.trials()); err != nil {
		return err
	}
	return a.store.Remove(ctx, manifestFile(m.Spec.ID))
}

func (d *batchDriver) Collect(ctx context.Context) error {
	a, err := d.connect(ctx)
	if err != nil {
		return err
	}
	return cloud.Collect(ctx, a.store)
}
