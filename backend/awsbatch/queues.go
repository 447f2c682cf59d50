package awsbatch

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/batch"
	"github.com/aws/aws-sdk-go-v2/service/batch/types"

	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/job"
)

// anyInstance is the unit of a capacity limit that counts instances of every type.
const anyInstance = "NUM_INSTANCES"

// queue is a job queue with the service environments that run its jobs.
type queue struct {
	types.JobQueueDetail
	name         string
	environments []types.ServiceEnvironmentDetail
}

// queues describes the named queues. With no names, it describes all that take training jobs.
func (a *account) queues(ctx context.Context, names ...string) ([]queue, error) {
	var queues []queue
	for pages := batch.NewDescribeJobQueuesPaginator(a.batch, &batch.DescribeJobQueuesInput{JobQueues: names}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, translate(err)
		}
		for _, detail := range page.JobQueues {
			if len(names) == 0 && detail.JobQueueType != types.JobQueueTypeSagemakerTraining {
				continue
			}
			q := queue{JobQueueDetail: detail, name: aws.ToString(detail.JobQueueName)}
			in := &batch.DescribeServiceEnvironmentsInput{}
			for _, order := range detail.ServiceEnvironmentOrder {
				in.ServiceEnvironments = append(in.ServiceEnvironments, aws.ToString(order.ServiceEnvironment))
			}
			if len(in.ServiceEnvironments) > 0 {
				out, err := a.batch.DescribeServiceEnvironments(ctx, in)
				if err != nil {
					return nil, translate(err)
				}
				q.environments = out.ServiceEnvironments
			}
			queues = append(queues, q)
		}
	}
	return queues, nil
}

// limits maps an instance type, or [anyInstance], to how many may run at once.
func (q *queue) limits() map[string]int {
	limits := map[string]int{}
	for _, environment := range q.environments {
		for _, limit := range environment.CapacityLimits {
			limits[aws.ToString(limit.CapacityUnit)] += int(aws.ToInt32(limit.MaxCapacity))
		}
	}
	return limits
}

// obstacle returns what keeps the queue from running any job, or nil.
func (q *queue) obstacle() *job.Cause {
	cause := &job.Cause{Reason: job.ReasonQueued, Permanent: true}
	enabled := func(e types.ServiceEnvironmentDetail) bool { return e.State == types.ServiceEnvironmentStateEnabled }
	switch {
	case q.JobQueueType != types.JobQueueTypeSagemakerTraining:
		cause.Message = fmt.Sprintf("queue %s is of type %s", q.name, q.JobQueueType)
		cause.Fix = "use a queue of type SAGEMAKER_TRAINING"
	case q.Status == types.JQStatusInvalid:
		cause.Message = fmt.Sprintf("queue %s is invalid: %s", q.name, aws.ToString(q.StatusReason))
		cause.Fix = "repair it in the Batch console, or use another queue"
	case !slices.ContainsFunc(q.environments, enabled):
		cause.Message = fmt.Sprintf("queue %s has no service environment that is enabled", q.name)
		cause.Fix = "run `aws batch update-service-environment --state ENABLED --service-environment NAME`"
	default:
		return nil
	}
	return cause
}

func (a *account) snapshot(ctx context.Context, queue string) (*batch.GetJobQueueSnapshotOutput, error) {
	out, err := a.batch.GetJobQueueSnapshot(ctx, &batch.GetJobQueueSnapshotInput{JobQueue: &queue})
	return out, translate(err)
}

// used returns how many instances of a unit of [queue.limits] are taken.
func used(snapshot *batch.GetJobQueueSnapshotOutput, unit string) (count float64) {
	if snapshot.QueueUtilization != nil {
		for _, usage := range snapshot.QueueUtilization.TotalCapacityUsage {
			if unit == anyInstance || unit == aws.ToString(usage.CapacityUnit) {
				count += aws.ToFloat64(usage.Quantity)
			}
		}
	}
	return count
}

func (d *batchDriver) Queues(ctx context.Context) ([]job.Queue, error) {
	a, err := d.connect(ctx)
	if err != nil {
		return nil, err
	}
	queues, err := a.queues(ctx)
	if err != nil {
		return nil, err
	}
	return parallel.Map(ctx, queues, a.queueState)
}

func (a *account) queueState(ctx context.Context, q queue) (job.Queue, error) {
	state := job.Queue{Name: q.name, Note: "first in, first out"}
	switch obstacle := q.obstacle(); {
	case obstacle != nil:
		state.Note = obstacle.Message
	case q.State != types.JQStateEnabled:
		state.Note = "takes no new jobs"
	case q.SchedulingPolicyArn != nil:
		state.Note = "shares, by policy " + lastElement(*q.SchedulingPolicyArn)
	}
	for _, status := range types.ServiceJobStatus("").Values() {
		if (&serviceJob{Status: status}).over() {
			continue
		}
		for j, err := range a.listJobs(ctx, &batch.ListServiceJobsInput{JobQueue: &q.name, JobStatus: status}) {
			if err != nil {
				return state, err
			} else if j.onInstances() {
				state.Running++
			} else {
				state.Waiting++
			}
		}
	}
	snapshot, err := a.snapshot(ctx, q.name)
	if err != nil {
		return state, err
	}
	for unit, limit := range q.limits() {
		quota := job.Quota{Resource: strings.Replace(unit, anyInstance, "nodes", 1), Used: used(snapshot, unit), Limit: new(float64(limit))}
		state.Quotas = append(state.Quotas, quota)
	}
	slices.SortFunc(state.Quotas, func(a, b job.Quota) int { return strings.Compare(a.Resource, b.Resource) })
	return state, nil
}
