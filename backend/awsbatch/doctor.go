package awsbatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/batch/types"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/lifecycle/checks"
	"github.com/stintml/stint/internal/storage/awsapi"
	"github.com/stintml/stint/job"
)

func (d *batchDriver) Doctor(ctx context.Context) ([]job.Check, error) {
	set := "set it for the target in config.yaml"
	found := []job.Check{checks.Agent(d.target.Programs, architecture(defaultInstance))}
	switch role := d.settings.Role; {
	case role == "":
		found = append(found, checks.Failed("role", d.missing(needRole), set))
	case !rolePattern(role):
		found = append(found, checks.Failed("role", fmt.Errorf("%q is not the ARN of a role", role), "write it as arn:aws:iam::ACCOUNT:role/NAME"))
	default:
		found = append(found, checks.Passed("role", "%s (only a job can test its rights, and yours to pass it: `stint doctor --probe`)", role))
	}
	if d.target.Queue == "" {
		found = append(found, checks.Failed("queue", d.missing(needQueue), set))
	}
	a, err := d.connect(ctx)
	if err != nil {
		return append(found, checks.Failed("settings", err, set)), ctx.Err()
	}
	credentials, err := a.config.Credentials.Retrieve(ctx)
	if missing, ok := errors.AsType[awsapi.CredentialsError](err); ok {
		return append(found, checks.Failed("credentials", missing.Cause, missing.Fix)), nil
	} else if err != nil {
		return nil, err
	}
	found = append(found, checks.Passed("credentials", "from %s, for region %s", credentials.Source, a.config.Region))
	if d.target.Queue != "" {
		found = append(found, a.checkQueue(ctx, d.target.Queue)...)
	}
	storage := a.checkStorage(ctx)
	found = append(found, storage, a.checkLogs(ctx), a.checkRuntimeQuota(ctx))
	found = append(found, checks.Versions(ctx, a.store, true)...)
	// These settings are part of every request, so a fault in one would be reported twice.
	if rolePattern(d.settings.Role) && d.target.Queue != "" && storage.Level == job.CheckOK {
		found = append(found, d.checkDefaults(ctx, a))
	}
	return found, ctx.Err()
}

// checkDefaults puts a job that has only the target's defaults through the checks of a submit.
func (d *batchDriver) checkDefaults(ctx context.Context, a *account) job.Check {
	spec := d.target.Defaults
	spec.ID = "doctor"
	spec.Command = job.Args("true")
	spec.Image = cmp.Or(spec.Image, "000000000000.dkr.ecr."+a.config.Region+".amazonaws.com/any")
	s, err := d.render(&driver.Request{Spec: spec})
	if err == nil {
		err = a.preflight(ctx, s.sample)
	}
	return checks.Of("defaults", err, "a job with the target's defaults is within SageMaker's limits", "correct the target's defaults in config.yaml")
}

func (a *account) checkRuntimeQuota(ctx context.Context) job.Check {
	quota, err := a.runtimeQuota(ctx)
	if err != nil {
		return checks.Warned("run time", fmt.Sprintf("cannot read %s, which is %s by default: %v", runtimeQuotaName, job.Duration(defaultRuntimeQuota), err),
			fixFor(err, "servicequotas:GetServiceQuota, so that a longer job is refused before it waits", "look it up in Service Quotas"))
	}
	return checks.Passed("run time", "up to %s for all of a job's attempts, which is %s", job.Duration(quota), runtimeQuotaName)
}

// fixFor returns advice for an error: the rights to grant, a network check, or else otherwise.
func fixFor(err error, rights, otherwise string) string {
	switch {
	case errors.Is(err, job.ErrForbidden):
		return "check that your credentials are current and allow " + rights
	case errors.Is(err, job.ErrUnavailable):
		return "check your network, and the target's region and endpoint"
	}
	return otherwise
}

func (a *account) checkQueue(ctx context.Context, name string) []job.Check {
	const (
		rights = "batch:DescribeJobQueues, batch:DescribeServiceEnvironments, batch:ListServiceJobs and batch:GetJobQueueSnapshot"
		choose = "`stint queues` lists the queues that take training jobs"
	)
	queues, err := a.queues(ctx, name)
	if err != nil {
		return []job.Check{checks.Failed("queue", err, fixFor(err, rights, choose))}
	} else if len(queues) == 0 {
		return []job.Check{checks.Failed("queue", fmt.Errorf("there is no queue %q in %s", name, a.config.Region), choose)}
	}
	q := &queues[0]
	if obstacle := q.obstacle(); obstacle != nil {
		return []job.Check{checks.Failed("queue", errors.New(obstacle.Message), obstacle.Fix)}
	} else if q.State != types.JQStateEnabled {
		return []job.Check{checks.Failed("queue", fmt.Errorf("%s takes no new jobs", q.name), "run `aws batch update-job-queue --state ENABLED --job-queue "+q.name+"`")}
	}
	state, err := a.queueState(ctx, *q)
	if err != nil {
		return []job.Check{checks.Failed("queue", err, fixFor(err, rights, choose))}
	}
	if q.SchedulingPolicyArn != nil {
		state.Note += ", so each job needs --share or aws.quotaShare"
	}
	var sizes []string
	limits := q.limits()
	for _, unit := range slices.Sorted(maps.Keys(limits)) {
		sizes = append(sizes, fmt.Sprintf("%d %s", limits[unit], strings.Replace(unit, anyInstance, "instances", 1)))
	}
	return []job.Check{
		checks.Passed("queue", "%s has %d running and %d waiting (%s)", q.name, state.Running, state.Waiting, state.Note),
		checks.Passed("capacity", "up to %s; SageMaker's own quota for each instance type, often 0 for GPUs, is in Service Quotas", strings.Join(sizes, ", ")),
	}
}

func (a *account) checkStorage(ctx context.Context) job.Check {
	if err := checks.TryStore(ctx, a.store); err != nil {
		return checks.Failed("storage", err, fixFor(err, "s3:ListBucket, s3:GetObject, s3:PutObject and s3:DeleteObject on "+a.store.URI(""),
			"create the bucket in "+a.config.Region+", or correct the target's storage"))
	}
	if err := a.checkBucket(ctx, bucketUse{bucketOf(a.store.URI("")), storagePurpose}); err != nil {
		return checks.Failed("storage", err, "correct the target's storage or its region")
	}
	return checks.Passed("storage", "you can write, read, list and delete in %s", a.store.URI(""))
}

func (a *account) checkLogs(ctx context.Context) job.Check {
	_, err := a.logs.DescribeLogStreams(ctx, &cloudwatchlogs.DescribeLogStreamsInput{LogGroupName: aws.String(logGroup), Limit: aws.Int32(1)})
	switch err = translate(err); {
	case errors.Is(err, job.ErrNotFound):
		return checks.Passed("logs", "the first job will create %s", logGroup)
	case err != nil:
		return checks.Failed("logs", err, fixFor(err, "logs:DescribeLogStreams and logs:GetLogEvents on "+logGroup, "check the target's region"))
	}
	return checks.Passed("logs", "you can list %s", logGroup)
}
