package oci

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/oracle/oci-go-sdk/v65/common"
	"github.com/oracle/oci-go-sdk/v65/logging"
	"github.com/oracle/oci-go-sdk/v65/loggingsearch"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/lifecycle/servicelog"
	"github.com/stintml/stint/internal/protocol/jobdir"
	ocistore "github.com/stintml/stint/internal/storage/oci"
	"github.com/stintml/stint/job"
)

// The limits and delays of OCI Logging.
const (
	maxSearchResults = 1000
	maxSearchWindow  = 14 * 24 * time.Hour
	// lateLines is how far back a search reads again, for lines that were slow to be indexed.
	lateLines = 3 * time.Minute
	// logLag is how long after a run's end its lines may still arrive.
	logLag = 90 * time.Second
	// searchPause keeps a follower under the service's rate limit.
	searchPause = 2 * time.Second
)

// ReadLog reads the agent's copy in the bucket. OCI Logging keeps neither exact
// bytes nor the order of lines with one timestamp, so it serves only where no agent ran.
func (d *cloudDriver) ReadLog(ctx context.Context, id string, req driver.LogRequest) iter.Seq2[driver.LogChunk, error] {
	return func(yield func(driver.LogChunk, error) bool) {
		j, err := d.Find(ctx, id)
		if err != nil {
			yield(driver.LogChunk{}, err)
			return
		}
		if !j.Record.NoAgent {
			empty := true
			for chunk, err := range (jobdir.Reader{Store: d.bucket, AwaitEnd: d.AwaitEnd}).ReadLog(ctx, j.ID, req) {
				empty = false
				if !yield(chunk, err) {
					return
				}
			}
			first := req.Attempt == 1 && req.Replica == j.Record.Spec.Slots()[0].Name()
			if !empty || !first {
				return
			}
		}
		runs, err := d.runsOf(ctx, j.Record, []string{j.ID})
		switch {
		case !j.Record.NoAgent && (err != nil || !d.failedWithoutAgent(ctx, j.ID, runs[0])):
		case err != nil:
			yield(driver.LogChunk{}, err)
		case runs[0].Id == nil:
			yield(driver.LogChunk{}, job.Errorf(job.ErrNotFound, "%s has no run to read the log of", id))
		default:
			search := &logSearch{cloudDriver: d, runID: *runs[0].Id, seen: map[string]time.Time{}}
			servicelog.Log{Fetch: search.fetch, Ended: search.ended, Lag: logLag}.Read(ctx, id, req)(yield)
		}
	}
}

func (d *cloudDriver) failedWithoutAgent(ctx context.Context, id string, r run) bool {
	if r.LifecycleState != failed || r.TimeStarted == nil || r.log == nil {
		return false
	}
	attempts, err := jobdir.Reader{Store: d.bucket}.AttemptNumbers(ctx, id)
	return err == nil && len(attempts) == 0
}

// logSearch follows one run's lines in OCI Logging, which has no streaming.
type logSearch struct {
	*cloudDriver
	runID, query string
	// from is where the next search starts, and seen holds the lines since then, by their ID.
	from, searched time.Time
	seen           map[string]time.Time
}

type logEntry struct {
	ID   string    `json:"id"`
	Time time.Time `json:"time"`
	Data struct {
		Message string `json:"message"`
	} `json:"data"`
}

func (l *logSearch) ended(ctx context.Context) (*time.Time, error) {
	r, err := l.getRun(ctx, l.runID)
	if err != nil || !r.ended() {
		return nil, err
	}
	finished := deref(timeOf(r.TimeFinished))
	if rest := logLag - time.Since(finished); rest > searchPause {
		l.target.Notify(fmt.Sprintf("the run has ended; OCI Logging may take another %s to give its last lines", job.Duration(rest.Round(time.Second))))
	}
	return &finished, nil
}

func (l *logSearch) fetch(ctx context.Context, emit func(servicelog.Line) error) error {
	if err := backoff.Sleep(ctx, searchPause-time.Since(l.searched)); err != nil {
		return err
	}
	l.searched = time.Now()
	r, err := l.getRun(ctx, l.runID)
	switch {
	case err != nil:
		return err
	case r.log == nil && r.LifecycleState == accepted:
		return nil
	case r.log == nil:
		return job.Errorf(job.ErrNotFound, "the run's output was not kept, because its job has no log group")
	case l.query == "":
		l.query = l.queryFor(ctx, r)
		l.from = deref(timeOf(r.TimeAccepted))
	}
	// The margin allows for this machine's clock being behind.
	until := time.Now().Add(time.Minute)
	if finished := timeOf(r.TimeFinished); finished != nil && r.ended() {
		until = finished.Add(lateLines)
	}
	for start := l.from; start.Before(until); start = start.Add(maxSearchWindow) {
		if err := l.window(ctx, start, start.Add(min(until.Sub(start), maxSearchWindow)), emit); err != nil {
			return err
		}
	}
	if recent := l.searched.Add(-lateLines); recent.After(l.from) {
		l.from = recent
	}
	maps.DeleteFunc(l.seen, func(_ string, at time.Time) bool { return at.Before(l.from.Add(-time.Minute)) })
	return nil
}

// queryFor returns the search for a run's lines. It uses the log group's compartment, which may differ from the run's.
func (l *logSearch) queryFor(ctx context.Context, r run) string {
	compartment := deref(r.CompartmentId)
	if group, err := l.getLogGroup(ctx, deref(r.log.LogGroupId)); err == nil {
		compartment = deref(group.CompartmentId)
	}
	return fmt.Sprintf("SEARCH %q | WHERE source = '*%s' | SORT BY datetime ASC", compartment+"/"+deref(r.log.LogGroupId)+"/"+deref(r.log.LogId), l.runID)
}

func (d *cloudDriver) getLogGroup(ctx context.Context, id string) (logging.LogGroup, error) {
	api, err := d.connect()
	if err != nil {
		return logging.LogGroup{}, err
	}
	got, err := ocistore.Call(ctx, api.caller, "GetLogGroup", api.logging.GetLogGroup, logging.GetLogGroupRequest{LogGroupId: &id})
	return got.LogGroup, err
}

// window emits the new lines between two times. It halves a window that holds more than one search returns.
func (l *logSearch) window(ctx context.Context, start, end time.Time, emit func(servicelog.Line) error) error {
	entries, whole, err := l.search(ctx, start, end)
	if err != nil {
		return err
	}
	if length := end.Sub(start); !whole && length > time.Millisecond {
		middle := start.Add(length / 2)
		if err := l.window(ctx, start, middle, emit); err != nil {
			return err
		}
		return l.window(ctx, middle, end, emit)
	} else if !whole {
		l.target.Notify("OCI Logging holds more lines for " + start.Format(time.RFC3339) + " than it returns, so some are missing")
	}
	slices.SortStableFunc(entries, func(a, b logEntry) int { return a.Time.Compare(b.Time) })
	for _, entry := range entries {
		if _, repeated := l.seen[entry.ID]; !repeated {
			l.seen[entry.ID] = entry.Time
			if err := emit(servicelog.Line{Time: entry.Time, Text: strings.TrimSuffix(entry.Data.Message, "\n")}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *logSearch) search(ctx context.Context, start, end time.Time) (entries []logEntry, whole bool, err error) {
	api, err := l.connect()
	if err != nil {
		return nil, false, err
	}
	request := loggingsearch.SearchLogsRequest{Limit: new(maxSearchResults), SearchLogsDetails: loggingsearch.SearchLogsDetails{
		TimeStart: &common.SDKTime{Time: start.UTC()}, TimeEnd: &common.SDKTime{Time: end.UTC()}, SearchQuery: &l.query,
	}}
	for {
		page, err := ocistore.Call(ctx, api.caller, "SearchLogs", api.search.SearchLogs, request)
		if refusal, ok := errors.AsType[*ocistore.ServiceError](err); ok && strings.Contains(refusal.Message, "search result is too large") {
			return entries, false, nil
		} else if err != nil {
			return nil, false, err
		}
		for _, result := range page.Results {
			var data struct{ LogContent logEntry }
			if text, err := json.Marshal(result.Data); err == nil && json.Unmarshal(text, &data) == nil {
				entries = append(entries, data.LogContent)
			}
		}
		request.Page = page.OpcNextPage
		if deref(request.Page) == "" {
			return entries, len(page.Results) < maxSearchResults, nil
		}
	}
}
