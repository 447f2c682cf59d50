package stint

import (
	"context"
	"errors"
	"io"
	"iter"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/client/logmux"
	"github.com/stintml/stint/job"
)

// LogOptions configures [Job.Logs].
type LogOptions struct {
	// Follow waits for the job to start, and goes on until it has ended and all its output is written.
	Follow bool
	// Replica selects one replica, by name or rank.
	Replica string
	// Attempt selects one attempt, from 1. The default is all of them, in order.
	Attempt int
	// Tail, when set, starts each replica's log this many lines from its end, in the latest attempt.
	Tail *int
	// Since leaves out what was written before it.
	Since time.Time
	// Timestamps puts the time before each line.
	Timestamps bool
	// OnStatus, with Follow, is told each change of the job's status.
	OnStatus func(*job.Status)
	// OnTrialEnd, with Follow, is called for each trial of a sweep once it has ended and its output
	// is written. Calls for several trials may overlap, and Logs returns after the last.
	OnTrialEnd func(trial *Job)
}

// Logs writes the job's output to w: byte for byte when it is one replica's, and
// with a "[role-N] " prefix on each line when it is several. A stream that is cut
// is resumed, so each byte is written once.
func (j *Job) Logs(ctx context.Context, w io.Writer, options LogOptions) error {
	copier := &logCopier{options: options, mux: &logmux.Mux{Out: w, Timestamps: options.Timestamps}}
	var err error
	if j.seen.Sweep != nil {
		err = copier.sweep(ctx, j)
	} else {
		err = copier.job(ctx, j, "", options.OnStatus)
	}
	if err == nil && copier.read == 0 && len(copier.missing) > 0 {
		return copier.missing[0]
	}
	for _, missing := range copier.missing {
		j.options.Notify(missing.Error())
	}
	return err
}

// logCopier is one call of Logs.
type logCopier struct {
	options LogOptions
	mux     *logmux.Mux
	// awaitTurn, for a trial that is read ahead, returns once its output is the one being shown.
	awaitTurn func() error

	mu sync.Mutex
	// read counts the logs that were there, and missing says why the others were not.
	read    int
	missing []error
}

// logSource is one replica's log in one attempt.
type logSource struct {
	job     *Job
	attempt int
	replica string
	prefix  string
	// ended reports whether the replica had ended when it was last seen.
	ended bool
}

// job copies one job or trial. A trial has a label, which goes into its prefixes.
func (c *logCopier) job(ctx context.Context, j *Job, label string, onStatus func(*job.Status)) error {
	status := &j.seen
	// A trial's status comes from a list that was just made. It is enough unless there were earlier attempts, or replicas can leave.
	listed := label != "" && status.Spec != nil && status.Attempt <= 1 && !status.Spec.Nodes.Elastic()
	upToDate := c.options.Follow || listed
	if !upToDate || status.Spec == nil {
		var err error
		if status, err = j.BriefStatus(ctx); err != nil {
			return err
		}
	}
	view := logView{job: j, label: label, spec: status.Spec, replica: c.options.Replica}
	if err := view.checkReplica(status); err != nil {
		return err
	}
	first := 1
	last := latestAttempt(status)
	want := c.options.Attempt
	canWait := c.options.Follow && !status.State.Final()
	switch {
	case want > last && label == "" && !canWait:
		return noSuchAttempt(status, want)
	case want > 0:
		first = want
		last = min(want, last)
	case c.options.Tail != nil:
		first = max(last, 1)
	}
	if c.options.Follow {
		return c.follow(ctx, view, first, onStatus)
	}
	if last == 0 && label == "" && !status.State.Final() {
		j.notifyf("%s is %s and has no output yet; -f waits for it", j.ID(), status.State)
	}
	if status.Reason == job.ReasonCannotStart && label == "" {
		j.notifyf("%s could not start: %s", j.ID(), status.Message)
	}
	for attempt := first; attempt <= last; attempt++ {
		if last > first && c.awaitTurn != nil {
			if err := c.awaitTurn(); err != nil {
				return err
			}
		}
		if last > first {
			j.notifyf("attempt %d of %s", attempt, j.ID())
		}
		if err := c.merge(ctx, view.sources(status, attempt)); err != nil {
			return err
		}
	}
	return nil
}

func noSuchAttempt(status *job.Status, attempt int) error {
	return job.Errorf(job.ErrNotFound, "%s has no attempt %d: it has had %d", status.ID, attempt, latestAttempt(status))
}

func latestAttempt(status *job.Status) int {
	if status.Attempt == 0 && status.StartedAt != nil {
		return 1
	}
	return status.Attempt
}

// logView decides which of a job's logs are shown, and with what prefix.
type logView struct {
	job     *Job
	label   string
	spec    *job.Spec
	replica string
}

func (v logView) replicas(status *job.Status, attempt int) []job.Replica {
	var replicas []job.Replica
	add := func(more ...job.Replica) {
		for _, r := range more {
			if !slices.ContainsFunc(replicas, func(other job.Replica) bool { return other.Name == r.Name }) {
				replicas = append(replicas, r)
			}
		}
	}
	for _, a := range status.Attempts {
		if a.Number == attempt {
			add(a.Replicas...)
		}
	}
	if attempt == latestAttempt(status) || len(replicas) == 0 {
		add(status.Replicas...)
	}
	if len(replicas) == 0 && v.spec != nil {
		for _, slot := range v.spec.Slots() {
			replicas = append(replicas, job.Replica{Name: slot.Name(), Rank: slot.Rank})
		}
	}
	return replicas
}

func (v logView) checkReplica(status *job.Status) error {
	if v.replica == "" {
		return nil
	}
	known := slices.Clone(status.Replicas)
	for rank := 0; v.spec != nil; rank++ {
		slot, ok := v.spec.Slot(rank)
		if !ok {
			break
		}
		known = append(known, job.Replica{Name: slot.Name(), Rank: rank})
	}
	if len(known) == 0 {
		return nil // another tool's job, whose pods are yet to come
	}
	_, err := pickReplica(status.ID, known, v.replica)
	return err
}

// hasPeers reports whether a job has, or may come to have, more than one replica.
func hasPeers(spec *job.Spec) bool {
	if spec == nil {
		return false
	}
	return spec.Nodes.Elastic() || len(spec.Slots()) > 1
}

func (v logView) sources(status *job.Status, attempt int) []logSource {
	replicas := v.replicas(status, attempt)
	several := len(replicas) > 1 || hasPeers(v.spec)
	chosen, _ := pickReplica(status.ID, replicas, v.replica) // it may not have joined this attempt
	var sources []logSource
	for _, r := range replicas {
		if v.replica != "" && r.Name != chosen {
			continue
		}
		prefix := v.label
		if several && v.replica == "" {
			prefix = strings.TrimSpace(prefix + " " + r.Name)
		}
		if prefix != "" {
			prefix = "[" + prefix + "] "
		}
		sources = append(sources, logSource{job: v.job, attempt: attempt, replica: r.Name, prefix: prefix, ended: r.State.Final()})
	}
	return sources
}

// merge copies logs as far as they are written, in the order of their times.
func (c *logCopier) merge(ctx context.Context, sources []logSource) error {
	type cursor struct {
		next   func() (driver.LogChunk, error, bool)
		chunk  driver.LogChunk
		stream *logmux.Stream
	}
	var cursors []*cursor
	advance := func(cur *cursor) error {
		chunk, err, more := cur.next()
		cur.chunk = chunk
		if more {
			return err
		}
		cursors = slices.DeleteFunc(cursors, func(other *cursor) bool { return other == cur })
		return cur.stream.Close()
	}
	for _, source := range sources {
		next, stop := iter.Pull2(c.chunks(ctx, source, new(int64(unread))))
		defer stop()
		cur := &cursor{next: next, stream: c.mux.Stream(source.prefix)}
		cursors = append(cursors, cur)
		if err := advance(cur); err != nil {
			return err
		}
	}
	for len(cursors) > 0 {
		cur := slices.MinFunc(cursors, func(a, b *cursor) int { return a.chunk.Time.Compare(b.chunk.Time) })
		if err := cur.stream.Write(cur.chunk.Time, cur.chunk.Data); err != nil {
			return err
		}
		if err := advance(cur); err != nil {
			return err
		}
	}
	return nil
}

// unread is the position in a log that has not been opened.
const unread = -1

// chunks reads one log from a position, which it advances, with the options applied.
// A log that was not kept is empty, and is added to c.missing.
func (c *logCopier) chunks(ctx context.Context, source logSource, position *int64) iter.Seq2[driver.LogChunk, error] {
	return func(yield func(driver.LogChunk, error) bool) {
		var err error
		first := *position == unread
		*position = max(*position, 0)
		if first && c.options.Tail != nil {
			*position, err = source.tailOffset(ctx, *c.options.Tail)
		}
		if err == nil {
			for chunk, readErr := range source.read(ctx, *position, c.options.Follow) {
				if readErr != nil {
					err = readErr
					break
				}
				*position = chunk.Offset + int64(len(chunk.Data))
				if !chunk.Time.Before(c.options.Since) && !yield(chunk, nil) {
					return
				}
			}
		}
		c.mu.Lock()
		missing := errors.Is(err, job.ErrNotFound)
		if !missing {
			c.read++
		} else if first {
			c.missing = append(c.missing, err)
		}
		c.mu.Unlock()
		if err != nil && !missing {
			yield(driver.LogChunk{}, err)
		}
	}
}
