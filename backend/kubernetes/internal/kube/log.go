package kube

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

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/job"
)

type LogOptions struct {
	Follow bool
	// Tail, unless it is 0, starts this many lines from the end.
	Tail int
	// BeforeResuming, when set, is called when a stream was cut. An error from it ends the log.
	BeforeResuming func() error
}

type logLine struct {
	Time time.Time
	Text string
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
	second := at.Truncate(time.Second)
	switch {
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

// LogLines yields each line of a container's log once, however often the stream
// is cut. A log that the node no longer has is empty.
func (a *Client) LogLines(ctx context.Context, pod Pod, opts LogOptions) iter.Seq2[logLine, error] {
	return func(yield func(logLine, error) bool) {
		if err := a.CheckNode(pod); err != nil {
			yield(logLine{}, err)
			return
		}
		ctx, stop := a.whileNodeLives(ctx, pod)
		defer stop()
		var cursor logCursor
		follow := opts.Follow && !pod.Ended()
		for idle := 1; ; idle++ {
			query := url.Values{"container": {pod.Container}, "timestamps": {"true"}, "follow": {strconv.FormatBool(follow)}}
			cursor.skip = cursor.seen
			if cursor.seen > 0 {
				query.Set("sinceTime", cursor.second().Format(time.RFC3339))
			} else if opts.Tail > 0 {
				query.Set("tailLines", strconv.Itoa(opts.Tail))
			}
			stopped := false
			cut, err := a.readLines(ctx, Pods.Path(pod.Namespace, pod.Name, "log"), query, !follow, func(line logLine) bool {
				if cursor.advance(line.Time) {
					idle = 0
					stopped = !yield(line, nil)
				}
				return !stopped
			})
			if errors.Is(err, job.ErrInvalid) || errors.Is(err, job.ErrNotFound) {
				err = nil // the container has not started, or is gone
			}
			complete := err == nil && !cut && !follow
			if stopped || complete {
				return
			}
			if err == nil && follow {
				// A stream also ends cleanly when a proxy times it out.
				var now Pod
				now, err = a.Refresh(ctx, pod)
				if now.Gone {
					return
				}
				restarts := now.Spec.RestartPolicy != corev1.RestartPolicyNever && now.Status.Phase == corev1.PodRunning
				follow = !now.Ended() || restarts
				if !follow {
					idle = 0
				}
			} else if err == nil && idle >= MaxTries {
				err = job.Errorf(job.ErrUnavailable, "the log of pod %s keeps being cut off", pod.Name)
			}
			if err == nil && idle > 0 {
				err = backoff.Pause(ctx, min(idle, maxPauseStep))
			}
			if err == nil && opts.BeforeResuming != nil {
				err = opts.BeforeResuming()
			}
			if err != nil {
				yield(logLine{}, lostNodeOr(ctx, a.blameNode(pod, err)))
				return
			}
		}
	}
}

// LogHead returns the first bytes of a container's log. It asks only once.
func (a *Client) LogHead(ctx context.Context, pod Pod, size int) ([]byte, error) {
	if err := a.CheckNode(pod); err != nil {
		return nil, err
	}
	head, err := a.Fetch(ctx, Request{Path: Pods.Path(pod.Namespace, pod.Name, "log"), Once: true, viaNode: true,
		Query: url.Values{"container": {pod.Container}, "limitBytes": {strconv.Itoa(size)}}})
	return head, a.blameNode(pod, err)
}

// readLines reads one stream. A last line with no newline counts only if the stream is whole.
func (a *Client) readLines(ctx context.Context, path string, query url.Values, whole bool, each func(logLine) bool) (cut bool, err error) {
	body, err := a.open(ctx, Request{Path: path, Query: query, viaNode: true})
	if err != nil {
		return false, err
	}
	defer body.Close()
	for reader := bufio.NewReaderSize(body, 64<<10); ; {
		text, err := reader.ReadString('\n')
		isLastLine := whole && errors.Is(err, io.EOF)
		if err == nil || isLastLine {
			// A line with no timestamp is the kubelet's own message that it cannot find the log.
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
