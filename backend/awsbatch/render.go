package awsbatch

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/batch"
	"github.com/aws/aws-sdk-go-v2/service/batch/types"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage/s3"
	"github.com/stintml/stint/job"
)

// idTag holds the job's ID in Batch.
const idTag = "stint:id"

func (d *batchDriver) Render(_ context.Context, req *driver.Request) (driver.Submission, error) {
	s, err := d.render(req)
	if err != nil {
		return nil, err
	}
	return s, s.findings.Report(d.target.Notify)
}

func (d *batchDriver) render(req *driver.Request) (*submission, error) {
	s := &submission{driver: d, req: req, options: *optionsOf(&req.Spec), record: record{Nonce: naming.NewID()[:6], Native: req.Spec.Native != nil}}
	s.record.BaseRecord = lifecycle.BaseRecord{Version: jobdir.Version, Spec: req.Spec, Code: req.Code}
	s.record.Spec.Queue = cmp.Or(req.Spec.Queue, d.target.Queue)
	err := s.checkSettings()
	if err != nil {
		return nil, err
	}
	s.places, err = d.newStore(s3.Options{})
	if err != nil {
		return nil, err
	}
	if s.record.Native {
		err = s.renderNative()
	} else {
		err = s.renderSpec()
	}
	if err != nil {
		return nil, err
	}
	if req.Spec.Priority != nil && req.Spec.Share == "" && s.options.QuotaShare == "" {
		s.findings.Noticef("Batch orders by priority only within a share, and this job names none")
	}
	return s, s.findings.refusal()
}

func (s *submission) checkSettings() error {
	var missing []string
	need := func(absent bool, what string) {
		if absent {
			missing = append(missing, what)
		}
	}
	spec := &s.record.Spec
	need(spec.Queue == "", needQueue)
	need(s.driver.settings.Storage == "", needStorage)
	if !s.record.Native {
		need(s.driver.settings.Role == "" && s.options.Role == "", needRole)
		need(spec.ResolvedRoles()[0].Image == "", needImage)
	}
	if len(missing) > 0 {
		return s.driver.missing(missing...)
	}
	return nil
}

// addRequest wraps the training job of a job or trial for the queue. payload is
// what is sent, and t is what stint understands of it. A limit of 0 sets none.
func (s *submission) addRequest(id string, payload any, t *trainingJob, limit time.Duration) error {
	t.check(&s.findings)
	// A region from the AWS configuration is known only at submit.
	if region := s.driver.settings.Region; region != "" {
		t.checkImageRegion(&s.findings, region)
	}
	s.sample = t
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(payload); err != nil {
		return err
	}
	spec := &s.record.Spec
	name := s.record.batchName(id)
	token := sha256.Sum256([]byte(name))
	r := &batch.SubmitServiceJobInput{
		JobName: &name, JobQueue: &spec.Queue, ServiceJobType: types.ServiceJobTypeSagemakerTraining,
		ServiceRequestPayload: new(strings.TrimSpace(encoded.String())), ClientToken: new(hex.EncodeToString(token[:16])),
		RetryStrategy: s.retryStrategy(), Tags: map[string]string{},
	}
	if spec.Priority != nil {
		s.findings.Refuse(checkPriority(*spec.Priority))
		r.SchedulingPriority = new(int32(*spec.Priority))
	}
	if spec.Share != "" {
		r.ShareIdentifier = &spec.Share
	}
	if s.options.QuotaShare != "" {
		r.QuotaShareName = &s.options.QuotaShare
		if retries := cmp.Or(s.options.PreemptionRetries, spec.Retry.Disruptions); retries != nil {
			s.findings.RefuseIf(*retries < 0 || *retries > math.MaxInt32, "aws.preemptionRetries must be from 0 to %d", math.MaxInt32)
			r.PreemptionConfiguration = &types.ServiceJobPreemptionConfiguration{PreemptionRetriesBeforeTermination: new(int32(*retries))}
		}
	}
	s.findings.RefuseIf(s.options.PreemptionRetries != nil && s.options.QuotaShare == "",
		"only jobs in a quota share are preempted, so aws.preemptionRetries needs aws.quotaShare")
	if limit > 0 {
		r.TimeoutConfig = &types.ServiceJobTimeout{AttemptDurationSeconds: new(int32(seconds(limit)))}
	}
	for _, key := range slices.Sorted(maps.Keys(spec.Labels)) {
		if validTag(key, spec.Labels[key]) {
			r.Tags[key] = spec.Labels[key]
		} else {
			s.findings.Noticef("label %q is not a legal AWS tag, so only stint shows it", key)
		}
	}
	maps.Copy(r.Tags, s.options.Tags)
	for _, tag := range t.Tags {
		r.Tags[tag.Key] = tag.Value
	}
	r.Tags[idTag] = id
	s.findings.checkRequest(r)
	s.requests = append(s.requests, r)
	return nil
}

// retryStrategy leaves a command's own failures to the agents, which retry at
// once on the instances that they hold. Batch would send the job back to wait.
func (s *submission) retryStrategy() *types.ServiceJobRetryStrategy {
	attempts := cmp.Or(s.options.Attempts, s.record.Spec.Retries+1)
	rules := s.options.RetryRules
	if attempts == 1 {
		s.findings.RefuseIf(len(rules) > 0, "with one attempt aws.retryRules decide nothing: set aws.attempts or --retries")
		return nil
	}
	if len(rules) == 0 && !s.record.Native {
		rules = []job.AWSRetryRule{
			// Amazon's guide writes a space after the colon and its Python SDK does not, so match both.
			{Action: job.ActionRetry, Reason: "Received status from SageMaker: InternalServerError*"},
			{Action: job.ActionRetry, Reason: "Received status from SageMaker:InternalServerError*"},
			{Action: job.ActionStop, Reason: "*"},
		}
	}
	s.findings.RefuseIf(attempts < 1 || attempts > 10, "retryStrategy.attempts (--retries + 1, or aws.attempts) is %d, and the limit is 1 to 10", attempts)
	s.findings.count("aws.retryRules (evaluateOnExit)", len(rules), 0, 5)
	actions := map[job.RetryAction]types.ServiceJobRetryAction{job.ActionRetry: types.ServiceJobRetryActionRetry, job.ActionStop: types.ServiceJobRetryActionExit}
	strategy := &types.ServiceJobRetryStrategy{Attempts: new(int32(attempts))}
	for _, rule := range rules {
		s.findings.RefuseIf(actions[rule.Action] == "", "the action of each of aws.retryRules must be retry or stop")
		s.findings.RefuseIf(rule.Reason == "", "each of aws.retryRules needs a reason; * matches any")
		s.findings.length("a reason in aws.retryRules (onStatusReason)", rule.Reason, 512)
		strategy.EvaluateOnExit = append(strategy.EvaluateOnExit, types.ServiceJobEvaluateOnExit{Action: actions[rule.Action], OnStatusReason: &rule.Reason})
	}
	return strategy
}
