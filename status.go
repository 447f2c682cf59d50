package stint

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

// Status returns the job's present status, in full.
func (j *Job) Status(ctx context.Context) (*job.Status, error) {
	status, err := j.driver.Get(ctx, j.ID())
	if err != nil {
		return nil, err
	}
	if address := j.config.Targets[j.at.target].Grafana; address != "" {
		status.Links = append(status.Links, job.Link{Name: "Grafana", URL: grafanaLink(address, status)})
	}
	if !j.driver.Capabilities().Has(driver.SameMachine) && mayNotHaveNotified(status) {
		status.Warnings = append(status.Warnings, "the notification may not have been sent: it comes from inside the job, which did not start or did not reach its own end")
	}
	if len(status.Events) == 0 {
		status.Events = eventsOf(status)
	}
	return complete(status, j.at.target), nil
}

// mayNotHaveNotified reports whether a remote job that was to notify ended where no agent could see it.
func mayNotHaveNotified(status *job.Status) bool {
	if status.Spec == nil || status.Spec.Notify == nil || !status.State.Final() {
		return false
	}
	if sweep := status.Sweep; sweep != nil && sweep.Counts[job.Cancelled]+sweep.Counts[job.Skipped]+sweep.Counts[job.Unknown] > 0 {
		return true
	}
	return status.StartedAt == nil || status.State == job.Unknown || status.Reason == job.ReasonLost
}

// grafanaLink narrows a dashboard to the job's time, and fills in {{job_id}} and {{namespace}}.
func grafanaLink(address string, status *job.Status) string {
	address = strings.NewReplacer("{{job_id}}", url.QueryEscape(status.ID), "{{namespace}}", url.QueryEscape(status.Namespace)).Replace(address)
	link, err := url.Parse(address)
	if err != nil || status.StartedAt == nil {
		return address
	}
	query := link.Query()
	query.Set("from", strconv.FormatInt(status.StartedAt.UnixMilli(), 10))
	query.Set("to", "now")
	if status.FinishedAt != nil {
		query.Set("to", strconv.FormatInt(status.FinishedAt.UnixMilli(), 10))
	}
	link.RawQuery = query.Encode()
	return link.String()
}

// complete fills in what a driver may leave out, so that JSON output has one shape.
func complete(status *job.Status, target string) *job.Status {
	status.Target = target
	if status.Kind == "" {
		status.Kind = "job"
	}
	if status.Labels == nil {
		status.Labels = map[string]string{}
	}
	if status.Replicas == nil {
		status.Replicas = []job.Replica{}
	}
	return status
}

// eventsOf derives events from the attempts, for a backend that keeps none.
func eventsOf(status *job.Status) []job.Event {
	events := []job.Event{{Time: status.CreatedAt, Reason: "Submitted"}}
	for _, a := range status.Attempts {
		if a.StartedAt != nil {
			events = append(events, job.Event{Time: *a.StartedAt, Reason: "Started", Message: fmt.Sprintf("attempt %d", a.Number)})
		}
		if a.FinishedAt == nil {
			continue
		}
		ending := fmt.Sprintf("attempt %d %s", a.Number, a.State)
		if a.State == job.Failed {
			ending += ": " + cmp.Or(a.Message, string(a.Reason))
		}
		events = append(events, job.Event{Time: *a.FinishedAt, Reason: "Ended", Message: ending})
		if a.Number < status.Attempt || !status.State.Final() {
			events = append(events, job.Event{Time: *a.FinishedAt, Reason: "Requeued"})
		}
	}
	return events
}
