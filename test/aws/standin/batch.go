//go:build e2e && linux

package standin

import (
	"crypto/rand"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

type submitInput struct {
	JobName       string `json:"jobName"`
	JobQueue      string `json:"jobQueue"`
	Type          string `json:"serviceJobType"`
	Payload       string `json:"serviceRequestPayload"`
	ClientToken   string `json:"clientToken,omitempty"`
	Priority      *int   `json:"schedulingPriority,omitempty"`
	Share         string `json:"shareIdentifier,omitempty"`
	QuotaShare    string `json:"quotaShareName,omitempty"`
	RetryStrategy *struct {
		Attempts int `json:"attempts"`
		Rules    []struct {
			Action string `json:"action"`
			Reason string `json:"onStatusReason"`
		} `json:"evaluateOnExit,omitempty"`
	} `json:"retryStrategy,omitempty"`
	Preemption *struct {
		Retries *int `json:"preemptionRetriesBeforeTermination,omitempty"`
	} `json:"preemptionConfiguration,omitempty"`
	Timeout *struct {
		Seconds int `json:"attemptDurationSeconds"`
	} `json:"timeoutConfig,omitempty"`
	Tags map[string]string `json:"tags,omitempty"`
}

// state is what a listing and a description have in common.
type state struct {
	JobID        string `json:"jobId"`
	JobArn       string `json:"jobArn"`
	Status       string `json:"status"`
	StatusReason string `json:"statusReason,omitempty"`
	IsTerminated bool   `json:"isTerminated"`
	CreatedAt    int64  `json:"createdAt"`
	ScheduledAt  int64  `json:"scheduledAt,omitempty"`
	StartedAt    int64  `json:"startedAt"`
	StoppedAt    int64  `json:"stoppedAt,omitempty"`
	Latest       object `json:"latestAttempt,omitempty"`
}

type serviceJob struct {
	submitInput
	state
	Attempts          []object `json:"attempts"`
	PreemptionSummary object   `json:"preemptionSummary,omitempty"`

	queue     *Queue
	preempted []object
	run       *training
}

func (j *serviceJob) ended() bool { return j.Status == "SUCCEEDED" || j.Status == "FAILED" }

var jobName = regexp.MustCompile(`^[A-Za-z0-9][\w-]{0,127}$`)

func (in *submitInput) check(q *Queue) *refusal {
	switch {
	case !jobName.MatchString(in.JobName):
		return clientError("Job name should match valid pattern")
	case in.Type != "SAGEMAKER_TRAINING":
		return clientError("Unknown serviceJobType %q", in.Type)
	case in.Payload == "" || len(in.Payload) > 10<<10:
		return clientError("serviceRequestPayload must have 1 to 10240 bytes")
	case len(in.ClientToken) > 64:
		return clientError("clientToken must have 1 to 64 characters")
	case in.Priority != nil && (*in.Priority < 0 || *in.Priority > 9999):
		return clientError("schedulingPriority must be between 0 and 9999")
	case (in.Share != "") != (q.Kind == FairShare):
		return clientError("shareIdentifier is required on a fair-share queue, and allowed on no other")
	case (in.QuotaShare != "") != (q.Kind == QuotaShare):
		return clientError("quotaShareName is required on a quota-management queue, and allowed on no other")
	case in.Timeout != nil && in.Timeout.Seconds < 1:
		return clientError("attemptDurationSeconds must be positive")
	case in.Tags != nil && (len(in.Tags) < 1 || len(in.Tags) > 50):
		return clientError("tags must have 1 to 50 entries")
	}
	for key, value := range in.Tags {
		if key == "" || utf8.RuneCountInString(key) > 128 || utf8.RuneCountInString(value) > 256 {
			return clientError("Invalid tag %q", key)
		}
	}
	if r := in.RetryStrategy; r != nil {
		if r.Attempts < 1 || r.Attempts > 10 || len(r.Rules) > 5 {
			return clientError("retryStrategy takes 1 to 10 attempts and up to 5 rules")
		}
		for _, rule := range r.Rules {
			if rule.Action != "RETRY" && rule.Action != "EXIT" || len(rule.Reason) > 512 {
				return clientError("Invalid evaluateOnExit")
			}
		}
	}
	return nil
}

func (s *Service) submit(in submitInput) (any, *refusal) {
	q, refused := s.queue(in.JobQueue)
	if refused == nil {
		refused = in.check(q)
	}
	if refused != nil {
		return nil, refused
	}
	if in.ClientToken != "" && slices.ContainsFunc(s.jobs, func(j *serviceJob) bool { return j.ClientToken == in.ClientToken }) {
		return nil, clientError("A request with this clientToken was already received")
	}
	var random [16]byte
	_, _ = rand.Read(random[:])
	id := fmt.Sprintf("%x-%x-%x-%x-%x", random[:4], random[4:6], random[6:8], random[8:10], random[10:])
	in.JobQueue = arn("batch", "job-queue", q.Name)
	j := &serviceJob{submitInput: in, queue: q, Attempts: []object{},
		state: state{JobID: id, JobArn: arn("batch", "service-job", id), Status: "RUNNABLE", CreatedAt: now()}}
	s.jobs = append(s.jobs, j)
	s.dispatch()
	return object{"jobId": id, "jobName": in.JobName, "jobArn": j.JobArn}, nil
}

func arn(service, kind, name string) string {
	return "arn:aws:" + service + ":" + Region + ":" + Account + ":" + kind + "/" + name
}

func (s *Service) job(id string) (*serviceJob, *refusal) {
	i := slices.IndexFunc(s.jobs, func(j *serviceJob) bool { return j.JobID == id || j.JobArn == id })
	if i < 0 {
		return nil, clientError("Job %s does not exist", id)
	}
	return s.jobs[i], nil
}

func (s *Service) describe(in struct{ JobID string }) (any, *refusal) {
	j, refused := s.job(in.JobID)
	if refused != nil {
		return nil, refused
	}
	described := *j
	described.ClientToken = ""
	if len(j.preempted) > 0 {
		described.PreemptionSummary = object{"preemptedAttemptCount": len(j.preempted), "recentPreemptedAttempts": j.preempted}
	}
	return described, nil
}

type listInput struct {
	JobQueue, JobStatus, NextToken string
	MaxResults                     *int
	Filters                        []struct {
		Name   string
		Values []string
	}
}

func (in listInput) selector() (func(*serviceJob) bool, *refusal) {
	inStatus := func(j *serviceJob) bool {
		return j.Status == in.JobStatus || in.JobStatus == "" && j.Status == "RUNNING"
	}
	if len(in.Filters) == 0 {
		return inStatus, nil
	}
	if len(in.Filters) > 1 || len(in.Filters[0].Values) != 1 {
		return nil, clientError("Only one filter, with one value, can be used at a time")
	}
	name := in.Filters[0].Name
	value := in.Filters[0].Values[0]
	millis, err := strconv.ParseInt(value, 10, 64)
	switch {
	case name == "JOB_NAME":
		return func(j *serviceJob) bool { return matches(strings.ToLower(value), strings.ToLower(j.JobName)) }, nil
	case name == "AFTER_CREATED_AT" && err == nil && millis >= 0:
		return func(j *serviceJob) bool { return j.CreatedAt > millis }, nil
	case name == "BEFORE_CREATED_AT" && err == nil:
		return func(j *serviceJob) bool { return j.CreatedAt < millis }, nil
	case name == "SHARE_IDENTIFIER":
		return func(j *serviceJob) bool { return j.Share == value && (in.JobStatus == "" || inStatus(j)) }, nil
	case name == "QUOTA_SHARE_NAME":
		return func(j *serviceJob) bool { return j.QuotaShare == value && (in.JobStatus == "" || inStatus(j)) }, nil
	}
	return nil, clientError("Invalid filter %s=%s", name, value)
}

// matches allows a star at the end only, which is all that the API reference promises.
func matches(pattern, text string) bool {
	prefix, open := strings.CutSuffix(pattern, "*")
	return text == pattern || open && strings.HasPrefix(text, prefix)
}

func (s *Service) list(in listInput) (any, *refusal) {
	q, refused := s.queue(in.JobQueue)
	if refused != nil {
		return nil, refused
	}
	selected, refused := in.selector()
	if refused != nil {
		return nil, refused
	}
	var jobs []*serviceJob
	for _, j := range slices.Backward(s.jobs) {
		if j.queue == q && (selected(j) || in.NextToken == "after:"+j.JobID) {
			jobs = append(jobs, j)
		}
	}
	jobs, token, refused := page(jobs, func(j *serviceJob) string { return j.JobID }, in.NextToken, in.MaxResults, 100)
	type summary struct {
		state
		JobName    string `json:"jobName"`
		Type       string `json:"serviceJobType"`
		Share      string `json:"shareIdentifier,omitempty"`
		QuotaShare string `json:"quotaShareName,omitempty"`
	}
	summaries := []summary{}
	for _, j := range jobs {
		summaries = append(summaries, summary{j.state, j.JobName, j.Type, j.Share, j.QuotaShare})
	}
	return withToken(object{"jobSummaryList": summaries}, token), refused
}

func (s *Service) terminate(in struct{ JobID, Reason string }) (any, *refusal) {
	j, refused := s.job(in.JobID)
	switch {
	case refused != nil:
		return nil, refused
	case in.Reason == "":
		return nil, clientError("reason is required")
	case j.ended() || j.IsTerminated:
	case j.run != nil:
		j.IsTerminated = true
		j.StatusReason = in.Reason
		j.run.stop(in.Reason)
	default:
		j.IsTerminated = true
		j.Status = "FAILED"
		j.StatusReason = in.Reason
		j.StoppedAt = now()
		s.dispatch()
	}
	return object{}, nil
}

func (s *Service) update(in struct {
	JobID              string
	SchedulingPriority *int
}) (any, *refusal) {
	j, refused := s.job(in.JobID)
	if refused != nil {
		return nil, refused
	}
	if p := in.SchedulingPriority; p == nil || *p < 0 || *p > 9999 {
		return nil, clientError("schedulingPriority must be between 0 and 9999")
	}
	j.Priority = in.SchedulingPriority
	return object{"jobId": j.JobID, "jobName": j.JobName, "jobArn": j.JobArn}, nil
}
