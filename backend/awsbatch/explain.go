package awsbatch

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/batch"
	"github.com/aws/aws-sdk-go-v2/service/batch/types"

	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/job"
)

// snapshotLength is the most jobs that Batch lists in a snapshot of a queue.
const snapshotLength = 100

func (d *batchDriver) Explain(ctx context.Context, id string) ([]job.Cause, error) {
	j, err := d.Find(ctx, id)
	if err != nil {
		return nil, err
	}
	live, err := d.Live(ctx, j)
	i := slices.IndexFunc(live, func(report lifecycle.Report) bool { return report.State != job.Running })
	if err != nil || i < 0 {
		return nil, err
	}
	waiting := live[i]
	switch {
	case waiting.NotLaunched:
		return []job.Cause{{Reason: job.ReasonQueued, Message: "the job has not reached Batch yet", Fix: "if its submit was interrupted, run `stint rm " + j.Record.Spec.ID + "`"}}, nil
	case waiting.State == job.Starting:
		return []job.Cause{{Reason: job.ReasonStarting, Message: cmp.Or(waiting.Message, "SageMaker is downloading the image and the channels")}}, nil
	case waiting.Reason == job.ReasonResources:
		return []job.Cause{{
			Reason: job.ReasonResources, Message: strings.TrimSuffix("the job has had its turn, and SageMaker is looking for instances: "+waiting.Message, ": "),
			Fix: "wait, which costs no attempt, or ask for another --instance-type",
		}}, nil
	}
	found, err := d.connection.describe(ctx, waiting.BackendID)
	if err != nil {
		return nil, err
	}
	return d.connection.explainWait(ctx, id, j.Record.Spec.Queue, found)
}

func (a *account) explainWait(ctx context.Context, id, queue string, j *serviceJob) ([]job.Cause, error) {
	queues, err := a.queues(ctx, queue)
	if err != nil || len(queues) == 0 {
		return nil, err
	}
	q := &queues[0]
	if obstacle := q.obstacle(); obstacle != nil {
		return []job.Cause{*obstacle}, nil
	}
	size := j.training().ResourceConfig
	limits := q.limits()
	unit := anyInstance
	if _, counted := limits[unit]; !counted {
		unit = size.InstanceType
	}
	what := strings.Replace(unit, anyInstance, "instances", 1)
	if len(limits) > 0 && unit != "" && size.nodes() > limits[unit] {
		return []job.Cause{{
			Reason: job.ReasonCannotFit, Permanent: true, Message: fmt.Sprintf("cannot fit: %d %s asked, queue %s holds at most %d", size.nodes(), what, q.name, limits[unit]),
			Fix: "cancel it and ask for less, or raise the capacity limit of the queue's service environment",
		}}, nil
	}
	snapshot, err := a.snapshot(ctx, q.name)
	if err != nil {
		return nil, err
	}
	position, listed := positionIn(snapshot, j)
	cause := job.Cause{Reason: job.ReasonQueued, Message: "waiting in queue " + q.name, Position: position}
	if position > 0 {
		cause.Message = fmt.Sprintf("number %d in queue %s", position, q.name)
	} else if listed >= snapshotLength && j.Status == types.ServiceJobStatusRunnable {
		cause.Message = fmt.Sprintf("behind at least %d jobs in queue %s", listed, q.name)
	}
	if limit, ok := limits[unit]; ok {
		cause.Message += fmt.Sprintf("; it needs %d, and %g of %d %s are in use", size.nodes(), used(snapshot, unit), limit, what)
	}
	if j.Reason != "" {
		cause.Message += ": " + j.Reason
	}
	if j.Share != "" && position != 1 {
		cause.Fix = "`stint priority " + id + " N` moves it ahead within share " + j.Share
	}
	return []job.Cause{cause}, nil
}

// positionIn returns a job's place in the queue, from 1, or 0 if it is not listed. It also returns the list's length.
func positionIn(snapshot *batch.GetJobQueueSnapshotOutput, j *serviceJob) (position, listed int) {
	var front []string
	if shares := snapshot.FrontOfQuotaShares; shares != nil {
		for _, other := range shares.QuotaShares[j.Share] {
			front = append(front, aws.ToString(other.JobArn))
		}
	}
	if !slices.Contains(front, j.ARN) && snapshot.FrontOfQueue != nil {
		front = nil
		for _, other := range snapshot.FrontOfQueue.Jobs {
			front = append(front, aws.ToString(other.JobArn))
		}
	}
	return slices.Index(front, j.ARN) + 1, len(front)
}
