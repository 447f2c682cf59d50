package oci

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"slices"

	"github.com/stintml/stint/internal/lifecycle/cloud"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/retry"
	"github.com/stintml/stint/job"
)

// onlyReplica stands for all the nodes of a run that has no agent.
const onlyReplica = job.RoleMain + "-0"

func (d *cloudDriver) Get(ctx context.Context, id string) (*job.Status, error) {
	switch {
	case isOCID(id, runKind):
		return d.getByRun(ctx, id)
	case isOCID(id, jobKind):
		return d.getDefinition(ctx, id)
	}
	m, err := d.readManifest(ctx, id)
	if err != nil {
		return nil, err
	}
	_, trial, isTrial := job.SplitTrialID(id)
	if m.Spec.Sweep != nil && !isTrial {
		return d.sweepStatus(ctx, m)
	}
	r, err := d.runOf(ctx, m, trial)
	if err != nil {
		return nil, err
	}
	return d.status(ctx, m, id, r)
}

func (d *cloudDriver) getByRun(ctx context.Context, id string) (*job.Status, error) {
	r, err := d.getRun(ctx, id)
	if err != nil {
		return nil, err
	} else if r.LifecycleState == deleted {
		return nil, job.Errorf(job.ErrNotFound, "run %s was deleted", id)
	}
	if m, err := d.readManifest(ctx, d.stintID(r)); err == nil {
		return d.status(ctx, m, d.stintID(r), r)
	}
	return d.outline(nil, id, r), nil
}

// getDefinition shows a Data Science job as its newest run, or the newest that has not ended.
func (d *cloudDriver) getDefinition(ctx context.Context, id string) (*job.Status, error) {
	definition, err := d.getJob(ctx, id)
	if err != nil {
		return nil, err
	}
	runs, err := d.runsOfJob(ctx, deref(definition.CompartmentId), id)
	if err != nil {
		return nil, err
	}
	status := &job.Status{State: job.Unknown, Message: "the job has no runs", Foreign: true}
	runs = slices.DeleteFunc(runs, func(r run) bool { return r.LifecycleState == deleted })
	if len(runs) > 0 {
		status = d.outline(nil, id, runs[max(slices.IndexFunc(runs, func(r run) bool { return !r.ended() }), 0)])
	}
	status.ID = id
	status.Kind = "definition"
	status.Name = deref(definition.DisplayName)
	status.CreatedAt = deref(timeOf(definition.TimeCreated))
	status.Links = append(status.Links, d.link("job", "jobs", id))
	return status, nil
}

// outline returns what the service alone tells of a run. m is nil for one that stint did not start.
func (d *cloudDriver) outline(m *manifest, id string, r run) *job.Status {
	s := &job.Status{
		ID: id, Name: deref(r.DisplayName), Kind: "job", BackendID: deref(r.Id), Foreign: m == nil, Message: deref(r.LifecycleDetails),
		CreatedAt: deref(timeOf(r.TimeAccepted)), StartedAt: timeOf(r.TimeStarted),
	}
	if r.Id != nil {
		s.Links = []job.Link{d.link("console", "job-runs", *r.Id)}
	}
	if m == nil {
		s.Labels = r.FreeformTags
	} else {
		s.Name = m.Spec.Name
		s.Labels = m.Spec.Labels
		s.CreatedAt = m.CreatedAt
		s.GPUs = m.GPUs
		s.Spec = &m.Spec
		s.Code = &m.Code
		s.Links = append(s.Links, d.link("job", "jobs", m.Job))
		if _, trial, ok := job.SplitTrialID(id); ok {
			s.Params = m.Spec.Sweep.Params(trial)
		}
	}
	switch state := r.LifecycleState; {
	case state == succeeded:
		s.State = job.Succeeded
		s.ExitCode = new(0)
		s.Message = ""
	case state == deleted:
		s.State = job.Unknown
		s.Message = cmp.Or(s.Message, "the run was deleted")
	case r.ended() && r.timedOut():
		s.State = job.Failed
		s.Reason = job.ReasonTimedOut
	case state == failed:
		s.State = job.Failed
		s.Reason = job.ReasonError
		s.ExitCode = r.exitCode()
	case state == canceled:
		s.State = job.Cancelled
		s.Reason = job.ReasonCancelled
	case state == accepted || s.StartedAt == nil:
		s.State = job.Queued
	default:
		s.State = job.Running
	}
	if r.LifecycleState == needsAttention {
		s.Reason = "NeedsAttention"
	}
	if r.ended() {
		s.FinishedAt = cmp.Or(timeOf(r.TimeFinished), &s.CreatedAt)
	}
	if s.State != job.Queued && (s.StartedAt != nil || s.State == job.Failed || s.State == job.Succeeded) {
		inOneAttempt(s, m)
	}
	return s
}

// inOneAttempt describes a run that has left no records as one attempt.
func inOneAttempt(s *job.Status, m *manifest) {
	s.Attempt = 1
	s.Replicas = []job.Replica{{Name: onlyReplica, Role: job.RoleMain, State: s.State, Reason: s.Reason, ExitCode: s.ExitCode}}
	if m != nil && !m.NoAgent {
		s.Replicas = nil
		for _, slot := range m.Spec.Slots() {
			s.Replicas = append(s.Replicas, job.Replica{Name: slot.Name(), Role: slot.Role.Name, Rank: slot.Rank, State: s.State, Reason: s.Reason})
		}
	}
	s.Attempts = []job.Attempt{{
		Number: 1, State: s.State, Reason: s.Reason, Message: s.Message, ExitCode: s.ExitCode, StartedAt: s.StartedAt, FinishedAt: s.FinishedAt, Replicas: s.Replicas,
	}}
}

func (d *cloudDriver) link(name, collection, id string) job.Link {
	link := job.Link{Name: name, URL: "https://cloud.oracle.com/data-science/" + collection + "/" + url.PathEscape(id)}
	if api, err := d.connect(); err == nil {
		link.URL += "?region=" + url.QueryEscape(api.region)
	}
	return link
}

// status adds what the agents recorded. It is final only when the run is, since
// only then has the mount surely written everything to the bucket.
func (d *cloudDriver) status(ctx context.Context, m *manifest, id string, r run) (*job.Status, error) {
	var stop *jobdir.Stop
	var err error
	if r.LifecycleState == canceled || r.Id == nil {
		if stop, err = jobdir.ReadStop(ctx, d.bucket, id, 0); err != nil {
			return nil, err
		} else if stop != nil && !r.ended() {
			r.LifecycleState = canceled
		}
	}
	service := d.outline(m, id, r)
	if stop != nil {
		service.Message = stop.Message
	}
	if m.NoAgent || r.LifecycleState == accepted {
		return service, nil
	}
	s := *service
	s.Attempts = nil
	if err := (jobdir.Reader{Store: d.bucket}).Apply(ctx, &s, r.ended()); err != nil {
		return nil, err
	}
	switch {
	case s.Attempts == nil:
		s = *beforeTheAgent(service, m)
	case r.ended():
		reconcile(&s, service)
	case s.State.Final():
		s.State = job.Running
		s.Reason = ""
		s.Message = "OCI is releasing the nodes"
		s.ExitCode = nil
		s.FinishedAt = nil
		s.Unpulled = false
	}
	if r.ended() && len(m.Secrets) > 0 && m.Spec.Sweep == nil {
		d.erase(ctx, &s)
	}
	return &s, nil
}

// beforeTheAgent corrects the service's view of a run whose agent has recorded nothing.
func beforeTheAgent(s *job.Status, m *manifest) *job.Status {
	switch {
	case s.State == job.Running:
		s.State = job.Starting
	case s.State == job.Failed && s.Reason == job.ReasonError:
		s.Reason = job.ReasonSetupFailed
		s.ExitCode = nil
		s.Message = "the run failed with no record from stint's agent: " + s.Message
	case s.State == job.Succeeded:
		s.Warnings = append(s.Warnings, "the agent's records, log and results are not in the bucket: check that job runs may write to it")
	}
	if s.Attempt > 0 {
		inOneAttempt(s, m)
	}
	return s
}

// reconcile lets the service say how a run ended where the agents could not.
func reconcile(s, service *job.Status) {
	cutShort := s.Reason == job.ReasonLost || s.Reason == job.ReasonPreempted
	last := &s.Attempts[len(s.Attempts)-1]
	switch {
	case service.State == job.Cancelled && !cutShort && retry.Decide(s.Spec, s.Attempts).Again:
		// It was cancelled between attempts.
		s.State = service.State
		s.Reason = service.Reason
		s.Message = service.Message
	case !cutShort:
	case service.State == job.Cancelled || service.Reason == job.ReasonTimedOut || service.State == job.Succeeded && s.Reason == job.ReasonLost:
		s.State = service.State
		s.Reason = service.Reason
		s.Message = service.Message
		s.ExitCode = cmp.Or(service.ExitCode, s.ExitCode)
		last.State = s.State
		last.Reason = s.Reason
		last.Message = s.Message
		last.ExitCode = s.ExitCode
		last.FirstFailure = ""
		for i := range s.Replicas {
			if replica := &s.Replicas[i]; replica.Reason == job.ReasonLost || replica.Reason == job.ReasonPreempted {
				replica.State = s.State
				replica.Reason = s.Reason
			}
		}
	case service.Message != "":
		s.Message += "; OCI says: " + service.Message
	}
	s.FinishedAt = cmp.Or(s.FinishedAt, service.FinishedAt)
}

// erase removes secrets that an agent did not live to. Someone who may only read can still see the job.
func (d *cloudDriver) erase(ctx context.Context, s *job.Status) {
	if err := cloud.Erase(ctx, d.bucket, s.ID); err != nil {
		s.Warnings = append(s.Warnings, "the job's secrets may still be in the bucket: "+err.Error())
	}
}

func (d *cloudDriver) Explain(ctx context.Context, id string) ([]job.Cause, error) {
	s, err := d.Get(ctx, id)
	switch {
	case err != nil:
		return nil, err
	case s.Reason == "NeedsAttention":
		return []job.Cause{{Reason: s.Reason, Message: cmp.Or(s.Message, "OCI has stalled the run"), Fix: "see the run's page with `stint open`", Permanent: true}}, nil
	case s.State == job.Queued && s.Attempt == 0:
		return []job.Cause{{Reason: job.ReasonQueued, Message: cmp.Or(s.Message, "OCI is preparing the nodes")}}, nil
	case s.State == job.Starting:
		return []job.Cause{{Reason: job.ReasonStarting, Message: cmp.Or(s.Message, "the nodes are fetching their image or conda pack, and the code")}}, nil
	}
	return nil, nil
}

// passing reports whether an error is about the moment or the caller, and not about one job.
func passing(ctx context.Context, err error) bool {
	return err != nil && (ctx.Err() != nil || errors.Is(err, job.ErrUnavailable) || errors.Is(err, job.ErrForbidden) || errors.Is(err, job.ErrInvalid))
}
