package awsbatch

import (
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/servicequotas"

	"github.com/stintml/stint/job"
)

const (
	maxRuntime     = 28 * 24 * time.Hour
	defaultRuntime = 24 * time.Hour
	// setupTime is added for the steps that --timeout does not count: downloads, setup and uploads.
	setupTime = time.Hour

	// An account's own limit on MaxRuntimeInSeconds is a quota.
	defaultRuntimeQuota = 5 * 24 * time.Hour
	runtimeQuotaCode    = "L-33A961FD"
	runtimeQuotaName    = `the SageMaker quota "Longest run time for a training job" (` + runtimeQuotaCode + ")"
)

// runtimeLimit is SageMaker's limit on all attempts together. The agent enforces --timeout itself.
// patched is the number of seconds that the user's patch sets, or 0.
func (s *submission) runtimeLimit(patched int64) time.Duration {
	spec := &s.record.Spec
	s.checkTimeout()
	timeout := min(spec.Timeout.Std(), maxRuntime)
	attempts := time.Duration(min(spec.Retries, 100) + 1)
	if patched > 0 {
		limit := stoppingCondition{MaxRuntimeInSeconds: patched}.runtime()
		s.findings.RefuseIf(limit < timeout, "StoppingCondition.MaxRuntimeInSeconds in %s stops the job after %s, before its --timeout of %s: raise the one or lower the other",
			patchField, job.Duration(limit), spec.Timeout)
		if timeout*attempts > limit {
			s.findings.Noticef("SageMaker stops the job once its attempts have run for %s in all, as %s says", job.Duration(limit), patchField)
		}
		return limit
	}
	if spec.Timeout == 0 {
		s.findings.Noticef("SageMaker stops a job after 24h by default; --timeout allows up to 28d")
		return defaultRuntime
	}
	limit := min((timeout+maxGrace+setupTime)*attempts, max(timeout, defaultRuntimeQuota))
	if timeout*attempts > limit {
		s.findings.Noticef("SageMaker stops the job once its attempts have run for %s in all; if %s allows more, "+
			"set StoppingCondition.MaxRuntimeInSeconds in %s", job.Duration(limit), runtimeQuotaName, patchField)
	}
	return limit
}

func (s *submission) checkTimeout() {
	limit := s.record.Spec.Timeout
	s.findings.RefuseIf(limit.Std() > maxRuntime, "--timeout is %s, and the limit (MaxRuntimeInSeconds) is 28 days", limit)
}

func (c stoppingCondition) runtime() time.Duration {
	return time.Duration(min(c.MaxRuntimeInSeconds, seconds(maxRuntime))) * time.Second
}

// runtimeQuota returns the longest that the account's training jobs may ask to run.
func (a *account) runtimeQuota(ctx context.Context) (time.Duration, error) {
	in := &servicequotas.GetServiceQuotaInput{ServiceCode: aws.String("sagemaker"), QuotaCode: aws.String(runtimeQuotaCode)}
	out, err := servicequotas.NewFromConfig(a.config).GetServiceQuota(ctx, in)
	if err != nil {
		return 0, translate(err)
	}
	if out.Quota == nil || out.Quota.Value == nil {
		return 0, job.Errorf(job.ErrNotFound, "Service Quotas has no value for it")
	}
	return time.Duration(min(*out.Quota.Value, maxRuntime.Seconds())) * time.Second, nil
}
