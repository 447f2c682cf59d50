package kubernetes

import (
	"context"
	"errors"
	"io"
	"iter"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/protocol/control"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/logframe"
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
	// left is set once the replica has left an elastic job, which it may join again in a new pod.
	// With no storage that pod's log starts again from 0, so base is added to its offsets.
	left bool
	base int64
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
	chunk.Offset += r.base
	if end := chunk.Offset + int64(len(chunk.Data)); end > r.req.Offset {
		r.req.Offset = end
		if !r.yield(chunk, nil) {
			return errStopped
		}
	}
	return nil
}

func (r *logReader) read(ctx context.Context) error {
	var v *view.Job
	var m *view.Pod
	tried := map[types.UID]bool{}
	for waited := time.Duration(0); ; {
		// The watch is dropped while a log is read, which may take days.
		for seen, err := range r.cluster.observe(ctx, r.id, r.left) {
			if err != nil {
				return err
			}
			v, m = seen, r.nextPod(seen, tried)
			if m != nil || !r.req.Follow || r.attemptOver(v) {
				break
			}
		}
		if m == nil && waited < statusLag && r.podStatusLags(v) {
			if err := backoff.Sleep(ctx, statusPause); err != nil {
				return err
			}
			waited += statusPause
			continue
		}
		if m == nil && r.left {
			return nil
		} else if m == nil {
			return r.readElsewhere(ctx, v)
		}
		tried[m.UID] = true
		if !m.Agent {
			return r.readPlain(ctx, m)
		}
		if err := r.readFramed(ctx, v, m); err != nil || r.done {
			return err
		}
	}
}

const (
	// statusLag is how long a kubelet may take to report that a container has started or ended.
	statusLag = 15 * time.Second
	// statusPause is the time between two looks for that.
	statusPause = 200 * time.Millisecond
)

// podStatusLags reports whether rank 0 has told how the attempt ended while the
// replica's pod, which must have run for that, is not yet known to have started.
func (r *logReader) podStatusLags(v *view.Job) bool {
	ran := slices.ContainsFunc(v.Status().Attempts, func(a job.Attempt) bool {
		return a.Number == r.req.Attempt && (a.State == job.Succeeded || a.State == job.Failed && a.Reason == job.ReasonError)
	})
	return ran && !r.found && v.AnyPod(func(m *view.Pod) bool {
		return m.Replica == r.req.Replica && m.Agent && m.Spec.NodeName != "" && m.DeletionTimestamp == nil && !m.Gone && !m.Started() && !m.Ended()
	})
}

func (r *logReader) attemptOver(v *view.Job) bool {
	status := v.Status()
	return status.State.Final() || status.Attempt > r.req.Attempt ||
		slices.ContainsFunc(status.Attempts, func(a job.Attempt) bool { return a.Number == r.req.Attempt && a.State.Final() })
}

// nextPod returns the oldest pod not yet tried that may hold the log.
func (r *logReader) nextPod(v *view.Job, tried map[types.UID]bool) *view.Pod {
	for _, m := range v.Current() {
		if !m.Agent && m.Replica == r.req.Replica && m.Started() && (v.Record != nil || r.req.Attempt == 1) {
			return m
		}
	}
	if v.Record == nil {
		return nil
	}
	e, ended := v.EraOf(r.req.Attempt)
	for _, m := range v.Pods {
		last := m.LastRecord()
		end := m.State().Terminated
		switch {
		case m.Replica != r.req.Replica || !m.Agent || m.Gone || !m.Started() || tried[m.UID]:
		case m.IsChief() && e.Pod != "" && m.UID != e.Pod:
		case last != nil && last.Attempt+e.Base < r.req.Attempt:
		case end != nil && end.FinishedAt.Time.Before(e.Created):
		case !m.IsChief() && v.Record.Storage == "" && ended != nil && m.CreationTimestamp.After(*ended):
		default:
			return m
		}
	}
	return nil
}

// readPlain follows a pod no further than the end of its job, which a parameter server or an MPI worker outlives.
func (r *logReader) readPlain(ctx context.Context, m *view.Pod) error {
	if !r.req.Follow || m.Ended() {
		return r.readLines(ctx, m, false)
	}
	var watcher sync.WaitGroup
	defer watcher.Wait()
	untilEnd, stop := context.WithCancel(ctx)
	defer stop()
	watcher.Go(func() {
		for v, err := range r.cluster.observe(untilEnd, r.id, false) {
			if err == nil && v.Status().State.Final() {
				stop()
				return
			}
		}
	})
	err := r.readLines(untilEnd, m, true)
	if err != nil && !errors.Is(err, errStopped) && untilEnd.Err() != nil && ctx.Err() == nil {
		return kube.Optional(r.readLines(ctx, m, false))
	}
	return err
}

func (r *logReader) readLines(ctx context.Context, m *view.Pod, follow bool) error {
	var offset int64
	for line, err := range r.cluster.api.LogLines(ctx, m.Pod, kube.LogOptions{Follow: follow}) {
		if err == nil {
			err = r.emit(driver.LogChunk{Offset: offset, Time: line.Time, Data: []byte(line.Text)})
		}
		offset += int64(len(line.Text))
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *logReader) readFramed(ctx context.Context, v *view.Job, m *view.Pod) error {
	e, _ := v.EraOf(r.req.Attempt)
	attempt := r.req.Attempt - e.Base
	seen := false
	if m.Running() && r.cluster.rotated(ctx, m) {
		if err := r.readPodTree(ctx, v, m, attempt); r.done || r.found && err != nil {
			return err
		}
	}
	// Lines that follow a rotation cannot be told from those before it, so a stream is left before one can fall in it.
	options := kube.LogOptions{Follow: r.req.Follow, BeforeResuming: func() error {
		if m.Running() && r.cluster.rotated(ctx, m) {
			return job.Errorf(job.ErrUnavailable, "the log of pod %s was rotated while it was being read", m.Name)
		}
		return nil
	}}
	var passed logframe.Usage
	for event, err := range r.cluster.podEvents(ctx, m, options) {
		switch {
		case errors.Is(err, job.ErrUnavailable) && m.Ended() && v.Record.Storage != "":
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
		if event.Attempt > attempt || r.req.Offset >= 0 && r.base+start > r.req.Offset {
			if err := r.readTree(ctx, v, m, attempt); err != nil || r.done {
				return err
			}
		}
		if passed.Add(len(event.Chunk.Data), 1); passed.MayRotate() && r.req.Follow && m.Running() {
			// Where the pod cannot be entered, its stream is still the best there is.
			before := r.req.Offset
			if err := r.readPodTree(ctx, v, m, attempt); r.done || r.req.Offset != before {
				return err
			}
			passed = 0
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
			if err := r.endPod(v, m, event.Record.LogSize); err != nil {
				return err
			}
			r.tellLogRead(ctx, v, m, event.Record)
			return nil
		default:
			r.found = true
		}
	}
	return r.readRest(ctx, v, m, attempt)
}

// endPod takes the size that a pod's last record gives its log.
func (r *logReader) endPod(v *view.Job, m *view.Pod, size int64) error {
	err := r.emit(driver.LogChunk{Offset: size})
	r.left = v.Record.Nodes.Elastic() && !m.IsChief()
	r.done = !r.left
	if v.Record.Storage == "" {
		r.base += size
	}
	return err
}

// readRest is for a log that ended before its last record. It takes what is missing from storage, or shows the gap.
func (r *logReader) readRest(ctx context.Context, v *view.Job, m *view.Pod, attempt int) error {
	if m.Running() && !r.req.Follow {
		r.done = r.found
		return nil
	}
	pod, err := r.cluster.api.Refresh(ctx, m.Pod)
	if err != nil {
		return err
	}
	now := new(*m)
	now.Pod = pod
	last := now.LastRecord()
	if last != nil && last.Attempt < attempt {
		return nil
	}
	if last != nil || now.Gone && r.found {
		if err := r.readTree(ctx, v, now, attempt); err != nil || r.done {
			return err
		}
	}
	if last != nil && last.Attempt == attempt {
		return r.endPod(v, m, last.LogSize)
	}
	r.done = r.found
	return nil
}

// readTree reads from the tree of a pod that still runs, or else from storage, if either has the log.
func (r *logReader) readTree(ctx context.Context, v *view.Job, m *view.Pod, attempt int) error {
	if m.Running() {
		if err := r.readPodTree(ctx, v, m, attempt); r.done || errors.Is(err, errStopped) {
			return err
		} else if err != nil && r.found && !kube.IsAbsentOrForbidden(err) {
			return err
		}
	}
	if v.Record.Storage == "" {
		return nil
	}
	store, err := r.cluster.storageOf(ctx, v)
	if err != nil {
		return err
	}
	return r.readStore(ctx, store, attempt, false)
}

// readPodTree reads from the tree of a running pod, where the agent has the whole log.
func (r *logReader) readPodTree(ctx context.Context, v *view.Job, m *view.Pod, attempt int) error {
	tree := r.cluster.podTree(m, layout.RootDir)
	if err := r.readStore(ctx, tree, attempt, r.req.Follow); err != nil || !r.done {
		return err
	}
	if v.Record.AgentsStay && r.req.Follow {
		record, _ := jobdir.ReadRecord(ctx, tree, r.id, attempt, r.req.Replica) // an agent that has left waits for nothing
		r.tellLogRead(ctx, v, m, record)
	}
	return nil
}

// tellLogRead lets an agent leave that stays for its submitter to read the log. Failing that, it leaves a little later.
func (r *logReader) tellLogRead(ctx context.Context, v *view.Job, m *view.Pod, last *jobdir.Record) {
	if _, submitter := r.cluster.attached.Load(v.Record.ID); submitter && r.req.Follow && last != nil && last.AwaitsReader {
		_ = r.cluster.callAgent(v, m, func(conn io.ReadWriteCloser) error { return control.LogRead(ctx, conn, last.Attempt) })
	}
}

func (r *logReader) readStore(ctx context.Context, store storage.Store, attempt int, follow bool) error {
	exists, err := storage.Exists(ctx, store, jobdir.Replica(r.id, attempt, r.req.Replica)+"/"+jobdir.LogFile)
	if err != nil || !exists {
		return err
	}
	req := r.req
	req.Attempt = attempt
	req.Follow = follow
	if req.Offset > 0 {
		req.Offset = max(req.Offset-r.base, 0)
	}
	for chunk, err := range (jobdir.Reader{Store: store}).ReadLog(ctx, r.id, req) {
		if err == nil {
			err = r.emit(chunk)
		}
		if err != nil {
			return err
		}
	}
	r.found = true
	r.done = true
	return nil
}

// readElsewhere is for a log that no pod has.
func (r *logReader) readElsewhere(ctx context.Context, v *view.Job) error {
	status := v.Status()
	ran := false
	for _, attempt := range status.Attempts {
		i := slices.IndexFunc(attempt.Replicas, func(replica job.Replica) bool { return replica.Name == r.req.Replica })
		ran = ran || attempt.Number == r.req.Attempt && (i >= 0 && attempt.Replicas[i].Node != "" || len(v.Pods) == 0)
	}
	lost := ran && !v.AnyPod(func(m *view.Pod) bool {
		return m.Replica == r.req.Replica && m.Ended() && m.LastRecord() == nil && !m.Gone
	}) ||
		r.req.Attempt <= status.Attempt && len(status.Attempts) == 0
	if v.Storage().URI != "" && (status.Attempt > 0 || v.Deleted() || v.Workload.Evicted()) {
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
	if v.Record == nil {
		fix = ""
	}
	return job.Errorf(job.ErrNotFound, "the log of %s in attempt %d of %s went with its pod%s", r.req.Replica, r.req.Attempt, r.id, fix)
}
