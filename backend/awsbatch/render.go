package awsbatch

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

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
	s := &submission{driver: d, req: req, record: record{Nonce: naming.NewID()[:6], Native: req.Spec.Native != nil}}
	s.record.BaseRecord = lifecycle.BaseRecord{Version: jobdir.Version, Spec: req.Spec, Code: req.Code}
	s.record.Spec.Queue = cmp.Or(req.Spec.Queue, d.target.Queue)
	if req.Spec.AWS != nil {
		s.options = *req.Spec.AWS
	}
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
	if err = cmp.Or(err, s.problems.err()); err != nil {
		return nil, err
	}
	if req.Spec.Priority != nil && req.Spec.Share == "" && s.options.QuotaShare == "" {
		s.noticef("Batch orders by priority only within a share, and this job names none")
	}
	for _, notice := range s.notices {
		d.target.Notify(notice)
	}
	return s, nil
}

func (s *submission) checkSettings() error {
	var missing []string
	need := func(absent bool, what string) {
		if absent {
			missing = append(missing, what)
		}
	}
	spec := &s.record.Spec
	settings := s.driver.settings
	need(spec.Queue == "", needQueue)
	need(settings.Storage == "", needStorage)
	if !s.record.Native {
		need(settings.Role == "" && s.options.Role == "", needRole)
		need(spec.ResolvedRoles()[0].Image == "", needImage)
	}
	if len(missing) > 0 {
		return s.driver.missing(missing...)
	}
	return nil
}

func (s *submission) noticef(format string, args ...any) {
	if notice := fmt.Sprintf(format, args...); !slices.Contains(s.notices, notice) {
		s.notices = append(s.notices, notice)
	}
}

// addRequest wraps the training job of a job or trial for the queue. A limit of 0 sets none.
func (s *submission) addRequest(id string, payload any, payloadTags map[string]string, limit time.Duration) error {
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(payload); err != nil {
		return err
	}
	spec := &s.record.Spec
	name := s.record.batchName(id)
	token := sha256.Sum256([]byte(name))
	r := &submitRequest{
		JobName: name, JobQueue: spec.Queue, Type: string(types.ServiceJobTypeSagemakerTraining),
		Payload: strings.TrimSpace(encoded.String()), Token: hex.EncodeToString(token[:16]),
		Priority: spec.Priority, Share: spec.Share, QuotaShare: s.options.QuotaShare,
		Retry: s.retryStrategy(), Tags: map[string]string{},
	}
	if retries := cmp.Or(s.options.PreemptionRetries, spec.Retry.Disruptions); retries != nil && s.options.QuotaShare != "" {
		r.Preemption = &preemption{*retries}
	}
	s.problems.addIf(s.options.PreemptionRetries != nil && s.options.QuotaShare == "",
		"only jobs in a quota share are preempted, so aws.preemptionRetries needs aws.quotaShare")
	if limit > 0 {
		r.Timeout = &timeout{seconds(limit)}
	}
	for _, key := range slices.Sorted(maps.Keys(spec.Labels)) {
		if validTag(key, spec.Labels[key]) {
			r.Tags[key] = spec.Labels[key]
		} else {
			s.noticef("label %q is not a legal AWS tag, so only stint shows it", key)
		}
	}
	maps.Copy(r.Tags, s.options.Tags)
	maps.Copy(r.Tags, payloadTags)
	r.Tags[idTag] = id
	r.check(&s.problems)
	s.requests = append(s.requests, r)
	return nil
}

// retryStrategy leaves a command's own failures to the agents, which retry at
// once on the instances that they hold. Batch would send the job back to wait.
func (s *submission) retryStrategy() *retryStrategy {
	strategy := &retryStrategy{Attempts: cmp.Or(s.options.Attempts, s.record.Spec.Retries+1)}
	for _, rule := range s.options.RetryRules {
		action := map[job.RetryAction]types.ServiceJobRetryAction{
			job.ActionRetry: types.ServiceJobRetryActionRetry, job.ActionStop: types.ServiceJobRetryActionExit,
		}[rule.Action]
		strategy.Rules = append(strategy.Rules, retryRule{action, rule.Reason})
	}
	switch {
	case strategy.Attempts == 1:
		s.problems.addIf(len(strategy.Rules) > 0, "with one attempt aws.retryRules decide nothing: set aws.attempts or --retries")
		return nil
	case len(strategy.Rules) == 0 && !s.record.Native:
		strategy.Rules = []retryRule{
			// Amazon's guide has the space, and its Python SDK does not.
			{types.ServiceJobRetryActionRetry, "Received status from SageMaker: InternalServerError*"},
			{types.ServiceJobRetryActionRetry, "Received status from SageMaker:InternalServerError*"},
			{types.ServiceJobRetryActionExit, "*"},
		}
	}
	return strategy
}
