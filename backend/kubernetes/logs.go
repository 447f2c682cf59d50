package kubernetes

import (
	"context"
	"errors"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/jobdir"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

var errStopped = errors.New("the caller stopped")

// logReader reads one replica's log in one attempt: from its pod's log where
// that is whole, or else from the pod's own tree or from storage.
type logReader struct {
	cluster *cluster
	id      string
	req     driver.LogRequest
	yield   func(driver.LogChunk, error) bool
	// found says that the log has begun, and done that there will be no more.
	found, done bool
}

func (c *cluster) ReadLog(ctx context.Context, id string, req driver.LogRequest) iter.Seq2[driver.LogChunk, error] {
	return func(yield func(driver.LogChunk, error) bool) {
		r := &logReader{cluster: c, id: id, req: req, yield: yield}
		if err := r.read(ctx); err != nil && !errors.Is(err, errStopped) {
			yield(driver.LogChunk{}, err)
		}
	}
}

func (r *logReader) emit(chunk driver.LogChunk) error {
	r.found = true
	if end := chunk.Offset + int64(len(chunk.Data)); end > r.req.Offset {
		if r.req.Offset = end; !r.yield(chunk, nil) {
			return errStopped
		}
	}
	return nil
}

func (r *logReader) read(ctx context.Context) error {
	var v *view
	var m *member
	tried := map[string]bool{}
	for waited := time.Duration(0); ; {
		// The watch is dropped while a log is read, which may take days.
		for seen, err := range r.cluster.observe(ctx, r.id, false) {
			if err != nil {
				return err
			}
			if v, m = seen, r.nextPod(seen, tried); m != nil || !r.req.Follow || r.attemptOver(v) {
				break
			}
		}
		if m == nil && waited < statusLag && r.podStatusLags(v) {
			const pause = 200 * time.Millisecond
			if err := sleep(ctx, pause); err != nil {
				return err
			}
			waited += pause
			continue
		}
		if m == nil {
			return r.readElsewhere(ctx, v)
		}
		tried[m.Name] = true
		if !m.agent {
			return r.readPlain(ctx, m)
		}
		if err := r.readFramed(ctx, v, m); err != nil || r.done {
			return err
		}
	}
}

// statusLag is how long a kubelet may take to report a container that has started.
const statusLag = 15 * time.Second

// podStatusLags reports whether rank 0 has told how the attempt ended while the
// replica's pod, which must have run for that, is not yet known to have started.
func (r *logReader) podStatusLags(v *view) bool {
	ran := slices.ContainsFunc(v.status().Attempts, func(a job.Attempt) bool {
		return a.Number == r.req.Attempt && (a.State == job.Succeeded || a.State == job.Failed && a.Reason == job.ReasonError)
	})
	return ran && !r.found && v.anyPod(func(m *member) bool {
		return m.replica == r.req.Replica && m.agent && m.Spec.NodeName != "" && m.DeletionTimestamp == nil && !m.gone && !m.started() && !m.ended()
	})
}

func (r *logReader) attemptOver(v *view) bool {
	status := v.status()
	return status.State.Final() || status.Attempt > r.req.Attempt ||
		slices.ContainsFunc(status.Attempts, func(a job.Attempt) bool { return a.Number == r.req.Attempt && a.State.Final() })
}

// era returns the era of the attempt, and when the attempt ended if it has.
func (r *logReader) era(v *view) (found era, ended *time.Time) {
	h := v.history(false)
	for _, e := range h.eras {
		if v.made.Storage == "" && e.Base < r.req.Attempt {
			found = e
		}
	}
	if h.verdict(r.req.Attempt) != nil && !h.guessed && (v.ledger.Final || len(v.ledger.Records) > 0 || v.made.Storage == "") {
		ended = h.records[[2]int{r.req.Attempt, 0}].FinishedAt
	}
	return found, ended
}

// nextPod returns the oldest pod not yet tried that may hold the log.
func (r *logReader) nextPod(v *view, tried map[string]bool) *member {
	for _, m := range v.current() {
		if !m.agent && m.replica == r.req.Replica && m.started() && (v.made != nil || r.req.Attempt == 1) {
			return m
		}
	}
	if v.made == nil {
		return nil
	}
	e, ended := r.era(v)
	for _, m := range v.members {
		last, end := m.lastRecord(), m.state().Terminated
		switch {
		case m.replica != r.req.Replica || !m.agent || m.gone || !m.started() || tried[m.Name]:
		case m.isChief() && e.Pod != "" && m.UID != e.Pod:
		case last != nil && last.Attempt+e.Base < r.req.Attempt:
		case end != nil && end.FinishedAt.Time.Before(e.Created):
		case !m.isChief() && v.made.Storage == "" && ended != nil && m.CreationTimestamp.After(*ended):
		default:
			return m
		}
	}
	return nil
}

// readPlain follows a pod no further than the end of its job, which a parameter server or an MPI worker outlives.
func (r *logReader) readPlain(ctx context.Context, m *member) error {
	if !r.req.Follow || m.ended() {
		return r.readLines(ctx, m, false)
	}
	var watcher sync.WaitGroup
	defer watcher.Wait()
	untilEnd, stop := context.WithCancel(ctx)
	defer stop()
	watcher.Go(func() {
		for v, err := range r.cluster.observe(untilEnd, r.id, false) {
			if err == nil && v.status().State.Final() {
				stop()
				return
			}
		}
	})
	err := r.readLines(untilEnd, m, true)
	if err != nil && !errors.Is(err, errStopped) && untilEnd.Err() != nil && ctx.Err() == nil {
		return optional(r.readLines(ctx, m, false))
	}
	return err
}

func (r *logReader) readLines(ctx context.Context, m *member, follow bool) error {
	var offset int64
	for line, err := range r.cluster.api.podLines(ctx, m, logOptions{follow: follow}) {
		if err == nil {
			err = r.emit(driver.LogChunk{Offset: offset, Time: line.time, Data: []byte(line.text)})
		}
		if offset += int64(len(line.text)); err != nil {
			return err
		}
	}
	return nil
}

func (r *logReader) readFramed(ctx context.Context, v *view, m *member) error {
	e, _ := r.era(v)
	attempt, seen := r.req.Attempt-e.Base, false
	if m.running() && r.cluster.api.rotated(ctx, m) {
		if err := r.readStore(ctx, r.cluster.podTree(m, rootDir), attempt, r.req.Follow); r.done || r.found && err != nil {
			return err
		}
	}
	for event, err := range r.cluster.api.podEvents(ctx, m, logOptions{follow: r.req.Follow}) {
		switch {
		case errors.Is(err, job.ErrUnavailable) && m.ended() && v.made.Storage != "":
			return nil // its node may be gone
		case err != nil:
			return err
		case event.Attempt < attempt:
			continue
		case event.Attempt > attempt && seen:
			r.done = true
			return nil
		}
		seen = true
		start := event.Chunk.Offset
		if event.Record != nil {
			start = event.Record.LogSize
		}
		// The node has rotated away what is wanted, or this pod began with a later attempt.
		if event.Attempt > attempt || r.req.Offset >= 0 && start > r.req.Offset {
			if err := r.readTree(ctx, v, m, attempt); err != nil || r.done {
				return err
			}
		}
		switch {
		case event.Attempt > attempt:
			r.req.Follow = false
			return nil
		case event.Record == nil:
			if err := r.emit(event.Chunk); err != nil {
				return err
			}
		case event.Record.Attempt == attempt && event.Record.State.Final():
			r.done = true
			return r.emit(driver.LogChunk{Offset: event.Record.LogSize})
		default:
			r.found = true
		}
	}
	return r.readRest(ctx, v, m, attempt)
}

// readRest is for a log that ended before its last record. It takes what is missing from storage, or shows the gap.
func (r *logReader) readRest(ctx context.Context, v *view, m *member, attempt int) error {
	if m.running() && !r.req.Follow {
		r.done = r.found
		return nil
	}
	now, err := r.cluster.api.refresh(ctx, m)
	if err != nil {
		return err
	}
	last := now.lastRecord()
	if last != nil && last.Attempt < attempt {
		return nil
	}
	if last != nil || now.gone && r.found {
		if err := r.readTree(ctx, v, now, attempt); err != nil || r.done {
			return err
		}
	}
	if last != nil && last.Attempt == attempt {
		r.done = true
		return r.emit(driver.LogChunk{Offset: last.LogSize})
	}
	r.done = r.found
	return nil
}

// readTree reads from the tree of a pod that still runs, or else from storage, if either has the log.
func (r *logReader) readTree(ctx context.Context, v *view, m *member, attempt int) error {
	if m.running() {
		if err := r.readStore(ctx, r.cluster.podTree(m, rootDir), attempt, r.req.Follow); r.done || errors.Is(err, errStopped) {
			return err
		} else if err != nil && r.found && !unseen(err) {
			return err
		}
	}
	if v.made.Storage == "" {
		return nil
	}
	store, err := r.cluster.storageOf(ctx, v)
	if err != nil {
		return err
	}
	return r.readStore(ctx, store, attempt, false)
}

func (r *logReader) readStore(ctx context.Context, store storage.Store, attempt int, follow bool) error {
	exists, err := storage.Exists(ctx, store, jobdir.Replica(r.id, attempt, r.req.Replica)+"/"+jobdir.LogFile)
	if err != nil || !exists {
		return err
	}
	req := r.req
	req.Attempt, req.Follow = attempt, follow
	for chunk, err := range (jobdir.Reader{Store: store}).ReadLog(ctx, r.id, req) {
		if err == nil {
			err = r.emit(chunk)
		}
		if err != nil {
			return err
		}
	}
	r.found, r.done = true, true
	return nil
}

// readElsewhere is for a log that no pod has.
func (r *logReader) readElsewhere(ctx context.Context, v *view) error {
	status := v.status()
	ran := false
	for _, attempt := range status.Attempts {
		i := slices.IndexFunc(attempt.Replicas, func(replica job.Replica) bool { return replica.Name == r.req.Replica })
		ran = ran || attempt.Number == r.req.Attempt && (i >= 0 && attempt.Replicas[i].Node != "" || len(v.members) == 0)
	}
	lost := ran && !v.anyPod(func(m *member) bool {
		return m.replica == r.req.Replica && m.ended() && m.lastRecord() == nil && !m.gone
	}) ||
		r.req.Attempt <= status.Attempt && len(status.Attempts) == 0
	if v.storage().uri != "" && (status.Attempt > 0 || v.workload != nil && v.workload.evicted()) {
		store, err := r.cluster.storageOf(ctx, v)
		if err != nil {
			return err
		}
		return r.readStore(ctx, store, r.req.Attempt, false)
	}
	if r.found || !lost || !r.attemptOver(v) {
		return nil
	}
	fix := ": a target with a storage keeps logs"
	if v.made == nil {
		fix = ""
	}
	return job.Errorf(job.ErrNotFound, "the log of %s in attempt %d of %s went with its pod%s", r.req.Replica, r.req.Attempt, r.id, fix)
}
