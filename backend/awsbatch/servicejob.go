package awsbatch

import (
	"cmp"
	"context"
	"encoding/json"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/batch"
	"github.com/aws/aws-sdk-go-v2/service/batch/types"
)

// serviceJob is what Batch says of a job. A listing leaves out the fields from Queue on.
type serviceJob struct {
	ID         string                 `json:"id"`
	ARN        string                 `json:"arn"`
	Name       string                 `json:"name"`
	Status     types.ServiceJobStatus `json:"status"`
	Reason     string                 `json:"reason,omitempty"`
	Terminated bool                   `json:"terminated,omitempty"`
	Share      string                 `json:"share,omitempty"`
	// QuotaShare repeats Share on a quota-management queue.
	QuotaShare string     `json:"quotaShare,omitempty"`
	CreatedAt  time.Time  `json:"createdAt"`
	StartedAt  *time.Time `json:"startedAt,omitempty"`
	StoppedAt  *time.Time `json:"stoppedAt,omitempty"`
	// Runs are its training jobs, oldest first.
	Runs []trainingRun `json:"runs,omitempty"`

	Queue       string            `json:"queue,omitempty"`
	Priority    *int32            `json:"priority,omitempty"`
	Preemptions int               `json:"preemptions,omitempty"`
	Tags        map[string]string `json:"-"`
	Payload     string            `json:"-"`
}

// trainingRun is one SageMaker training job that Batch started.
type trainingRun struct {
	Name      string     `json:"name"`
	StartedAt *time.Time `json:"startedAt,omitempty"`
	StoppedAt *time.Time `json:"stoppedAt,omitempty"`
	Reason    string     `json:"reason,omitempty"`
	Preempted bool       `json:"preempted,omitempty"`
}

// statusForgotten is stint's own status for a job that Batch no longer has.
const statusForgotten types.ServiceJobStatus = "(forgotten)"

func (j *serviceJob) over() bool {
	return j.Status == types.ServiceJobStatusSucceeded || j.Status == types.ServiceJobStatusFailed || j.Status == statusForgotten
}

func (j *serviceJob) onInstances() bool {
	return j.Status == types.ServiceJobStatusStarting || j.Status == types.ServiceJobStatusRunning
}

func (a *account) describe(ctx context.Context, id string) (*serviceJob, error) {
	out, err := a.batch.DescribeServiceJob(ctx, &batch.DescribeServiceJobInput{JobId: &id})
	if err != nil {
		return nil, translate(err)
	}
	j := fromSummary(types.ServiceJobSummary{
		JobId: out.JobId, JobArn: out.JobArn, JobName: out.JobName, Status: out.Status, StatusReason: out.StatusReason,
		IsTerminated: out.IsTerminated, ShareIdentifier: out.ShareIdentifier, QuotaShareName: out.QuotaShareName,
		CreatedAt: out.CreatedAt, StartedAt: out.StartedAt, StoppedAt: out.StoppedAt,
	})
	j.Queue = lastElement(aws.ToString(out.JobQueue))
	j.Priority = out.SchedulingPriority
	j.Tags = out.Tags
	j.Payload = aws.ToString(out.ServiceRequestPayload)
	if summary := out.PreemptionSummary; summary != nil {
		j.Preemptions = int(aws.ToInt32(summary.PreemptedAttemptCount))
		for _, run := range summary.RecentPreemptedAttempts {
			j.addRun(run.ServiceResourceId, trainingRun{"", fromMillis(run.StartedAt), fromMillis(run.StoppedAt), aws.ToString(run.StatusReason), true})
		}
	}
	for _, run := range out.Attempts {
		j.addRun(run.ServiceResourceId, trainingRun{"", fromMillis(run.StartedAt), fromMillis(run.StoppedAt), aws.ToString(run.StatusReason), false})
	}
	slices.SortStableFunc(j.Runs, func(a, b trainingRun) int {
		now := time.Now()
		return cmp.Or(a.StoppedAt, &now).Compare(*cmp.Or(b.StoppedAt, &now))
	})
	j.addLatest(out.LatestAttempt)
	return j, nil
}

func fromSummary(s types.ServiceJobSummary) *serviceJob {
	j := &serviceJob{
		ID: aws.ToString(s.JobId), ARN: aws.ToString(s.JobArn), Name: aws.ToString(s.JobName),
		Status: s.Status, Reason: aws.ToString(s.StatusReason), Terminated: aws.ToBool(s.IsTerminated),
		Share:      cmp.Or(aws.ToString(s.ShareIdentifier), aws.ToString(s.QuotaShareName)),
		QuotaShare: aws.ToString(s.QuotaShareName),
		CreatedAt:  aws.ToTime(fromMillis(s.CreatedAt)), StartedAt: fromMillis(s.StartedAt), StoppedAt: fromMillis(s.StoppedAt),
	}
	j.addLatest(s.LatestAttempt)
	return j
}

// addLatest adds the newest training job, unless it still waits for capacity, since Batch may then replace it.
func (j *serviceJob) addLatest(latest *types.LatestServiceJobAttempt) {
	if latest != nil && (j.onInstances() || j.over()) {
		j.addRun(latest.ServiceResourceId, trainingRun{})
	}
}

// addRun takes the name from the ARN, because Batch does not keep the one in the request.
func (j *serviceJob) addRun(resource *types.ServiceResourceId, run trainingRun) {
	if resource == nil {
		return
	}
	run.Name = lastElement(aws.ToString(resource.Value))
	if run.Name != "" && !slices.ContainsFunc(j.Runs, func(r trainingRun) bool { return r.Name == run.Name }) {
		j.Runs = append(j.Runs, run)
	}
}

// serviceJobs yields the jobs of a queue that pass a filter, in any state.
func (a *account) serviceJobs(ctx context.Context, queue, filter, value string) iter.Seq2[*serviceJob, error] {
	return a.listJobs(ctx, &batch.ListServiceJobsInput{JobQueue: &queue, Filters: []types.KeyValuesPair{{Name: &filter, Values: []string{value}}}})
}

func (a *account) listJobs(ctx context.Context, in *batch.ListServiceJobsInput) iter.Seq2[*serviceJob, error] {
	return func(yield func(*serviceJob, error) bool) {
		for pages := batch.NewListServiceJobsPaginator(a.batch, in); pages.HasMorePages(); {
			page, err := pages.NextPage(ctx)
			if err != nil {
				yield(nil, translate(err))
				return
			}
			for _, summary := range page.JobSummaryList {
				if j := fromSummary(summary); j.ID != "" && !yield(j, nil) {
					return
				}
			}
		}
	}
}

// findByName returns nil if the queue has no such job.
func (a *account) findByName(ctx context.Context, queue, name string) (*serviceJob, error) {
	for j, err := range a.serviceJobs(ctx, queue, "JOB_NAME", name) {
		if err != nil || j.Name == name {
			return j, err
		}
	}
	return nil, nil
}

func fromMillis(ms *int64) *time.Time {
	if ms == nil || *ms <= 0 {
		return nil
	}
	return new(time.UnixMilli(*ms).UTC())
}

// lastElement returns the name in an ARN, or a name as it is.
func lastElement(arn string) string { return arn[strings.LastIndexByte(arn, '/')+1:] }

// training parses the job's payload, and leaves empty whatever cannot be parsed.
func (j *serviceJob) training() *trainingJob {
	var t trainingJob
	_ = json.Unmarshal([]byte(j.Payload), &t) // Batch takes any text
	return &t
}
