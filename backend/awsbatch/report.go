package awsbatch

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/batch/types"

	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/job"
)

// report translates what Batch says about a job.
func (a *account) report(r *record, j *serviceJob) lifecycle.Report {
	report := stateOf(j, r.Native)
	if report.NotLaunched {
		return report
	}
	report.BackendID = j.ID
	report.Share = j.Share
	if j.Priority != nil {
		report.Priority = new(int(*j.Priority))
	}
	report.Events = append([]job.Event{{Time: r.CreatedAt, Reason: "Submitted", Message: j.ARN}}, eventsOf(j)...)
	report.Links = a.links(j)
	if j.Preemptions > 0 {
		report.Warnings = []string{fmt.Sprintf("preemptions by Batch: %d", j.Preemptions)}
	}
	if r.Native {
		report.Attempts = attemptsOf(j, r.Spec.Nodes.Min)
	}
	return report
}

// stateOf returns the part of a report that bears on the job's state.
func stateOf(j *serviceJob, native bool) lifecycle.Report {
	report := lifecycle.Report{
		Scheduler: "Batch", Message: j.Reason, NoAgent: native, NotLaunched: j.ID == "", FinishedAt: j.StoppedAt,
		Finishing: "the command has ended, and SageMaker is finishing", UnreliableSuccess: true,
	}
	if len(j.Runs) > 0 {
		// Agents number attempts themselves, so this only says that at least one began.
		report.Attempt = 1
		report.StartedAt = cmp.Or(j.Runs[0].StartedAt, j.StartedAt)
	}
	failure := failureOf(j.Reason)
	succeeded := j.Status == types.ServiceJobStatusSucceeded && !j.Terminated
	switch {
	case j.Status == types.ServiceJobStatusRunning:
		report.State = job.Running
		report.Message = ""
	case j.Status == types.ServiceJobStatusStarting:
		report.State = job.Starting
	case !j.over():
		report.State = job.Queued
		if j.Status == types.ServiceJobStatusScheduled || strings.HasPrefix(j.Reason, "CAPACITY") {
			report.Reason = job.ReasonResources
		}
	case j.Status == statusForgotten:
		report.State = job.Unknown
		report.Message = "Batch no longer has the job, and it left no record of how it ended"
	case succeeded && (native || failure.Reason != job.ReasonTimedOut):
		report.State = job.Succeeded
		report.Message = ""
		report.ExitCode = new(0)
	case j.Terminated && failure.Reason != job.ReasonTimedOut && failure.Reason != job.ReasonPreempted:
		report.State = job.Cancelled
		report.Reason = job.ReasonCancelled
	default:
		report.State = job.Failed
		report.Reason = failure.Reason
		report.ExitCode = failure.ExitCode
	}
	return report
}

// failureOf reads a failure from Batch's statusReason, which is free text. Reason is empty if that gives no cause.
func failureOf(reason string) job.Attempt {
	outcome := job.Attempt{State: job.Failed, Message: reason, ExitCode: lifecycle.ExitCodeIn(reason)}
	// What follows AlgorithmError is the job's own text, which may say anything.
	services, _, _ := strings.Cut(strings.ToLower(reason), "algorithmerror")
	mentions := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(services, word) })
	}
	switch {
	case mentions("maxruntime", "maxwaittime", "exceeded timeout"):
		outcome.Reason = job.ReasonTimedOut
	case mentions("preempt"):
		outcome.Reason = job.ReasonPreempted
	case mentions("more memory"):
		outcome.Reason = job.ReasonOutOfMemory
	}
	return outcome
}

// attemptsOf makes an attempt of each training job, for a job that has no agent.
func attemptsOf(j *serviceJob, nodes int) (attempts []job.Attempt) {
	for i, run := range j.Runs {
		attempt := job.Attempt{State: job.Running}
		current := i == len(j.Runs)-1 && (j.onInstances() || j.over())
		if !current {
			attempt = failureOf(run.Reason)
			attempt.Reason = cmp.Or(attempt.Reason, job.ReasonError)
			if run.Preempted {
				attempt.Reason = job.ReasonPreempted
			}
		} else if j.Status == types.ServiceJobStatusStarting {
			attempt.State = job.Starting
		}
		attempt.Number = i + 1
		attempt.StartedAt = run.StartedAt
		attempt.FinishedAt = run.StoppedAt
		for rank := range nodes {
			host := hostName(rank)
			attempt.Replicas = append(attempt.Replicas, job.Replica{Name: host, Role: job.RoleWorker, Rank: rank, State: attempt.State, Node: host})
		}
		attempts = append(attempts, attempt)
	}
	return attempts
}

func hostName(rank int) string { return "algo-" + strconv.Itoa(rank+1) }

func eventsOf(j *serviceJob) (events []job.Event) {
	for _, run := range j.Runs {
		if run.StartedAt != nil {
			events = append(events, job.Event{Time: *run.StartedAt, Reason: "Started", Message: "training job " + run.Name})
		}
		if run.StoppedAt != nil {
			event := job.Event{Time: *run.StoppedAt, Reason: "Stopped", Message: run.Reason}
			if run.Preempted {
				event.Reason = string(job.ReasonPreempted)
			}
			events = append(events, event)
		}
	}
	return events
}

func (a *account) links(j *serviceJob) []job.Link {
	batchLink := job.Link{Name: "Batch", URL: a.consoleURL("batch", "jobs")}
	if len(j.Runs) == 0 {
		return []job.Link{batchLink}
	}
	name := url.PathEscape(j.Runs[len(j.Runs)-1].Name)
	return []job.Link{
		{Name: "SageMaker", URL: a.consoleURL("sagemaker", "/jobs/"+name)},
		{Name: "CloudWatch", URL: a.consoleURL("cloudwatch", "logStream:group="+logGroup+";prefix="+name+";streamFilter=typeLogStreamPrefix")},
		batchLink,
	}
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
