package kubernetes

import (
	"bufio"
	"context"
	"errors"
	"io"
	"iter"
	"net/url"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/internal/jobdir"
	"github.com/stintml/stint/internal/logframe"
	"github.com/stintml/stint/job"
)

type logOptions struct {
	follow bool
	// tail, unless it is 0, starts this many lines from the end.
	tail int
}

type logLine struct {
	time time.Time
	text string
}

// logCursor resumes a container's log. The server seeks only to a whole second,
// so the lines already seen of that second are counted and skipped.
type logCursor struct {
	last       time.Time
	seen, skip int
}

func (c *logCursor) second() time.Time { return c.last.Truncate(time.Second) }

// advance reports whether a line is new.
func (c *logCursor) advance(at time.Time) bool {
	if c.skip > 0 && !at.After(c.last) {
		c.skip--
		return false
	}
	c.skip = 0
	switch second := at.Truncate(time.Second); {
	case second.After(c.second()):
		c.seen = 1
	case second.Equal(c.second()):
		c.seen++
	}
	if at.After(c.last) {
		c.last = at
	}
	return true
}

// podLines yields each line of a container's log once, however often the stream
// is cut. A log that the node no longer has is empty.
func (a *api) podLines(ctx context.Context, m *member, opts logOptions) iter.Seq2[logLine, error] {
	return func(yield func(logLine, error) bool) {
		var cursor logCursor
		follow := opts.follow && !m.ended()
		for idle := 1; ; idle++ {
			query := url.Values{"container": {m.container}, "timestamps": {"true"}, "follow": {strconv.FormatBool(follow)}}
			if cursor.skip = cursor.seen; cursor.seen > 0 {
				query.Set("sinceTime", cursor.second().Format(time.RFC3339))
			} else if opts.tail > 0 {
				query.Set("tailLines", strconv.Itoa(opts.tail))
			}
			stopped := false
			cut, err := a.readLines(ctx, podResource.path(m.Namespace, m.Name, "log"), query, !follow, func(line logLine) bool {
				if cursor.advance(line.time) {
					idle, stopped = 0, !yield(line, nil)
				}
				return !stopped
			})
			if errors.Is(err, job.ErrInvalid) || errors.Is(err, job.ErrNotFound) {
				err = nil // the container has not started, or is gone
			}
			if stopped || err == nil && !cut && !follow {
				return
			}
			if err == nil && follow {
				// A stream also ends cleanly when a proxy has had enough of it.
				var now *member
				if now, err = a.refresh(ctx, m); now.gone {
					return
				}
				restarts := now.Spec.RestartPolicy != corev1.RestartPolicyNever && now.Status.Phase == corev1.PodRunning
				if follow = !now.ended() || restarts; !follow {
					idle = 0
				}
			} else if err == nil && idle >= maxTries {
				err = job.Errorf(job.ErrUnavailable, "the log of pod %s keeps being cut off", m.Name)
			}
			if err == nil && idle > 0 {
				err = sleep(ctx, backoff(idle))
			}
			if err != nil {
				yield(logLine{}, err)
				return
			}
		}
	}
}

// refresh returns a pod as it is now, or on an error as it was.
func (a *api) refresh(ctx context.Context, m *member) (*member, error) {
	now, pod := *m, new(corev1.Pod)
	err := a.get(ctx, podResource.path(m.Namespace, m.Name), pod)
	if now.gone = errors.Is(err, job.ErrNotFound) || err == nil && pod.UID != m.UID; now.gone {
		return &now, nil
	}
	if err == nil {
		now.Pod = pod
	}
	return &now, err
}

// readLines reads one stream. A last line with no newline counts only if the stream is whole.
func (a *api) readLines(ctx context.Context, path string, query url.Values, whole bool, each func(logLine) bool) (cut bool, err error) {
	response, err := a.open(ctx, request{path: path, query: query})
	if err != nil {
		return false, err
	}
	defer response.Body.Close()
	for reader := bufio.NewReaderSize(response.Body, 64<<10); ; {
		text, err := reader.ReadString('\n')
		if err == nil || whole && errors.Is(err, io.EOF) {
			// What has no time is the kubelet's word that it cannot find the log.
			stamp, text, _ := strings.Cut(text, " ")
			if at, err := time.Parse(time.RFC3339Nano, stamp); err == nil && !each(logLine{at.UTC(), text}) {
				return false, nil
			}
		}
		if err != nil {
			return !errors.Is(err, io.EOF), ctx.Err()
		}
	}
}

// podEvents yields what an agent wrote to its container's log.
func (a *api) podEvents(ctx context.Context, m *member, opts logOptions) iter.Seq2[logframe.Event, error] {
	return func(yield func(logframe.Event, error) bool) {
		var decoder logframe.Decoder
		for line, err := range a.podLines(ctx, m, opts) {
			var events []logframe.Event
			if err == nil {
				events, err = decoder.Feed(line.time, line.text)
			}
			if err != nil {
				yield(logframe.Event{}, err)
				return
			}
			for _, event := range events {
				if event.Attempt > 0 && !yield(event, nil) {
					return
				}
			}
		}
	}
}

// rotated reports whether the node has dropped the start of a pod's log, which may leave nothing at all.
func (a *api) rotated(ctx context.Context, m *member) bool {
	// The kubelet looks at the sizes of logs every ten seconds.
	if running := m.state().Running; running != nil && time.Since(running.StartedAt.Time).Abs() < 3*time.Second {
		return false
	}
	head, err := a.fetch(ctx, request{path: podResource.path(m.Namespace, m.Name, "log"), once: true,
		query: url.Values{"container": {m.container}, "limitBytes": {strconv.Itoa(logframe.MaxLine)}}})
	var decoder logframe.Decoder
	for line := range strings.Lines(string(head)) {
		if events, _ := decoder.Feed(time.Time{}, line); len(events) > 0 && events[0].Attempt > 0 { // reading the log reports an error
			return events[0].Chunk.Offset > 0
		}
	}
	return err == nil
}

// podRecords passes on the records in a pod's log. Those that it has lost come from the pod's own tree.
func (c *cluster) podRecords(ctx context.Context, id string, m *member, opts logOptions, each func(jobdir.Record)) error {
	if m.running() && opts.tail == 0 && c.api.rotated(ctx, m) {
		records, _ := jobdir.Reader{Store: c.podTree(m, rootDir)}.AllRecords(ctx, id) // the rest of the log still tells something
		for _, record := range records {
			if record.Name == m.replica {
				each(record)
			}
		}
	}
	for event, err := range c.api.podEvents(ctx, m, opts) {
		if errors.Is(err, job.ErrUnavailable) && m.ended() {
			return nil // its node is gone
		} else if err != nil {
			return optional(err)
		}
		if event.Record != nil {
			each(*event.Record)
		}
	}
	return nil
}
