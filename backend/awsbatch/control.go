package awsbatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/batch"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/job"
)

// Stop implements [lifecycle.Scheduler].
func (d *batchDriver) Stop(ctx context.Context, _ *batchJob, live []lifecycle.Report, reason string) error {
	reason = fmt.Sprintf("%.256s", cmp.Or(reason, "cancelled with stint"))
	// Waiting jobs go first, or they would take the places that the running ones leave.
	for _, waiting := range []bool{true, false} {
		err := parallel.Each(ctx, live, func(ctx context.Context, report lifecycle.Report) error {
			if (report.State == job.Queued) != waiting {
				return nil
			}
			return d.connection.terminate(ctx, report.BackendID, reason)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *account) terminate(ctx context.Context, batchID, reason string) error {
	_, err := a.batch.TerminateServiceJob(ctx, &batch.TerminateServiceJobInput{JobId: &batchID, Reason: &reason})
	err = translate(err)
	if errors.Is(err, job.ErrInvalid) {
		// It may have ended meanwhile.
		if now, describeErr := a.describe(ctx, batchID); describeErr == nil && (now.over() || now.Terminated) {
			return nil
		}
	}
	return err
}

// Forget implements [lifecycle.Scheduler]. Batch has no way to delete a job.
func (d *batchDriver) Forget(_ context.Context, j *batchJob) error {
	if j.Foreign {
		return job.Errorf(job.ErrUnsupported, "Batch cannot delete a job, and drops %s by itself some days after it ends; `stint cancel` stops it", j.ID)
	}
	return nil
}

// Change implements [driver.Changer].
func (d *batchDriver) Change(ctx context.Context, id string, change driver.Change) error {
	if change.Priority == nil {
		return change.Unsupported()
	}
	if err := checkPriority(*change.Priority); err != nil {
		return err
	}
	j, err := d.Find(ctx, id)
	if err != nil {
		return err
	}
	live, err := d.Live(ctx, j)
	live = slices.DeleteFunc(live, func(report lifecycle.Report) bool { return report.NotLaunched })
	switch {
	case err != nil:
		return err
	case len(live) == 0:
		return job.Errorf(job.ErrState, "%s is not in the queue, so its priority cannot change", id)
	case live[0].Share == "":
		d.target.Notify("Batch orders by priority only within a share, and this job is in none")
	}
	return parallel.Each(ctx, live, func(ctx context.Context, report lifecycle.Report) error {
		in := &batch.UpdateServiceJobInput{JobId: &report.BackendID, SchedulingPriority: new(int32(*change.Priority))}
		_, err := d.connection.batch.UpdateServiceJob(ctx, in)
		return translate(err)
	})
}
