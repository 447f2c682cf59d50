package awsbatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/batch/types"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// subject is a job, a sweep or a trial, whoever submitted it.
type subject struct {
	*account
	*manifest
	id string
	// foreign is the Batch job, if stint did not submit it. The manifest is then made up.
	foreign *serviceJob
}

func (d *batchDriver) find(ctx context.Context, id string) (*subject, error) {
	a, err := d.connect(ctx)
	if err != nil {
		return nil, err
	}
	m, err := a.manifest(ctx, id)
	if !errors.Is(err, job.ErrNotFound) || !batchIDPattern(id) {
		return &subject{account: a, manifest: m, id: id}, err
	}
	j, err := a.describe(ctx, id)
	if errors.Is(err, job.ErrInvalid) {
		return nil, job.Errorf(job.ErrNotFound, "%w", err)
	} else if err != nil {
		return nil, err
	}
	return a.foreignSubject(j), nil
}

func (a *account) foreignSubject(j *serviceJob) *subject {
	m := &manifest{Native: true, CreatedAt: j.CreatedAt, Spec: job.Spec{ID: j.ID, Name: j.Name, Labels: j.Tags, Queue: j.Queue}}
	describeTraining(&m.Spec, j.training())
	return &subject{account: a, manifest: m, id: j.ID, foreign: j}
}

func (s *subject) isSweep() bool { return s.trials() > 0 && s.id == s.Spec.ID }

func (s *subject) serviceJob(ctx context.Context) (*serviceJob, error) {
	if s.foreign != nil {
		return s.foreign, nil
	}
	return s.observe(ctx, s.manifest, s.id)
}

func (d *batchDriver) Get(ctx context.Context, id string) (*job.Status, error) {
	s, err := d.find(ctx, id)
	if err != nil {
		return nil, err
	}
	return s.get(ctx)
}

func (s *subject) get(ctx context.Context) (*job.Status, error) {
	if s.isSweep() {
		return s.sweepStatus(ctx)
	}
	j, err := s.serviceJob(ctx)
	if err != nil {
		return nil, err
	}
	return s.statusOf(ctx, j)
}

// status returns what the manifest alone tells of the job or of one of its trials.
func (m *manifest) status(id string) *job.Status {
	spec := m.Spec
	status := &job.Status{
		ID: id, Name: spec.Name, Kind: "job", State: job.Queued, Queue: lastElement(spec.Queue), Share: spec.Share,
		Labels: spec.Labels, CreatedAt: m.CreatedAt,
	}
	if spec.Priority != nil {
		status.Priority = *spec.Priority
	}
	if _, trial, ok := job.SplitTrialID(id); ok {
		status.Params = spec.Sweep.Params(trial)
	}
	if !m.Native {
		status.Spec = &spec
		status.Code = new(m.Code)
		status.GPUs = spec.TotalGPUs()
	}
	return status
}

// statusOf joins Batch's word with the agents'. Batch says whether the job is over, and the agents how it ended.
func (s *subject) statusOf(ctx context.Context, j *serviceJob) (*job.Status, error) {
	status := s.status(s.id)
	status.Foreign = s.foreign != nil
	if s.Native {
		addRuns(status, j, s.Spec.Nodes.Min)
	} else if len(j.Runs) > 0 || j.over() {
		if err := s.tree.Apply(ctx, status, j.over()); err != nil {
			return nil, err
		}
	}
	s.addServiceJob(status, j)
	if !j.over() {
		addProgress(status, j)
		return status, nil
	}
	var stop *jobdir.Stop
	var err error
	if status.State != job.Succeeded && !status.Foreign {
		if stop, err = jobdir.ReadStop(ctx, s.store, s.id, 0); err != nil {
			return nil, err
		}
	}
	addEnding(status, j, stop)
	if !status.Unpulled && !status.Foreign {
		status.Unpulled, err = s.hasUnpulledArtifacts(ctx, j)
	}
	return status, err
}

func (a *account) addServiceJob(status *job.Status, j *serviceJob) {
	status.BackendID = j.ID
	status.Share = cmp.Or(j.Share, status.Share)
	if j.Priority != nil {
		status.Priority = int(*j.Priority)
	}
	status.Events = []job.Event{{Time: status.CreatedAt, Reason: "Submitted", Message: j.ARN}}
	for _, run := range j.Runs {
		if run.StartedAt != nil {
			status.Events = append(status.Events, job.Event{Time: *run.StartedAt, Reason: "Started", Message: "training job " + run.Name})
		}
		if run.StoppedAt != nil {
			event := job.Event{Time: *run.StoppedAt, Reason: "Stopped", Message: run.Reason}
			if run.Preempted {
				event.Reason = string(job.ReasonPreempted)
			}
			status.Events = append(status.Events, event)
		}
	}
	if j.Preemptions > 0 {
		status.Warnings = append(status.Warnings, fmt.Sprintf("preemptions by Batch: %d", j.Preemptions))
	}
	if len(j.Runs) > 0 {
		name := url.PathEscape(j.Runs[len(j.Runs)-1].Name)
		status.Links = []job.Link{
			{Name: "SageMaker", URL: a.consoleURL("sagemaker", "/jobs/"+name)},
			{Name: "CloudWatch", URL: a.consoleURL("cloudwatch", "logStream:group="+logGroup+";prefix="+name+";streamFilter=typeLogStreamPrefix")},
		}
	}
	status.Links = append(status.Links, job.Link{Name: "Batch", URL: a.consoleURL("batch", "jobs")})
}

func (a *account) consoleURL(service, page string) string {
	region := url.QueryEscape(a.config.Region)
	host := region + ".console.aws.amazon.com"
	if strings.HasPrefix(region, "cn-") {
		host = region + ".console.amazonaws.cn"
	} else if strings.HasPrefix(region, "us-gov-") {
		host = region + ".console.amazonaws-us-gov.com"
	}
	return "https://" + host + "/" + service + "/home?region=" + region + "#" + page
}

// addProgress keeps a job from looking ended while Batch may still run it again, or SageMaker still uploads.
func addProgress(status *job.Status, j *serviceJob) {
	status.ExitCode = nil
	status.FinishedAt = nil
	status.Unpulled = false
	switch {
	case j.Status == statusSubmitting:
		status.State = job.Queued
		status.Reason = ""
		status.Message = "it has not reached Batch yet"
	case !j.onInstances():
		status.State = job.Queued
		status.Reason = ""
		status.Message = j.Reason
		if j.Status == types.ServiceJobStatusScheduled || strings.HasPrefix(j.Reason, "CAPACITY") {
			status.Reason = job.ReasonResources
		}
	case j.Status == types.ServiceJobStatusStarting && status.State != job.Running, len(status.Attempts) == 0:
		status.State = job.Starting
		status.Reason = ""
		status.Message = j.Reason
	case status.State.Final():
		status.State = job.Running
		status.Reason = ""
		status.Message = "the command has ended, and SageMaker is finishing"
	}
}

// addRuns makes an attempt of each training job, for a job that has no agent.
func addRuns(status *job.Status, j *serviceJob, nodes int) {
	for i, run := range j.Runs {
		attempt := job.Attempt{State: job.Running}
		switch current := i == len(j.Runs)-1 && (j.onInstances() || j.over()); {
		case current && j.Status == types.ServiceJobStatusStarting:
			attempt.State = job.Starting
		case !current:
			attempt = outcomeOf(run.Reason)
			if run.Preempted {
				attempt.Reason = job.ReasonPreempted
			}
		}
		attempt.Number = i + 1
		attempt.StartedAt = run.StartedAt
		attempt.FinishedAt = run.StoppedAt
		for rank := range nodes {
			attempt.Replicas = append(attempt.Replicas, job.Replica{Name: hostName(rank), Role: job.RoleWorker, Rank: rank, State: attempt.State, Node: hostName(rank)})
		}
		status.Attempts = append(status.Attempts, attempt)
		status.State = attempt.State
		status.Attempt = attempt.Number
		status.Replicas = attempt.Replicas
		status.StartedAt = cmp.Or(status.StartedAt, run.StartedAt, j.StartedAt)
	}
}

func hostName(rank int) string { return "algo-" + strconv.Itoa(rank+1) }
