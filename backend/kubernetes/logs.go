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
	// outOfReach says that a pod which may hold the log is on a lost node.
	outOfReach bool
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
	var pod *view.Pod
	tried := map[types.UID]bool{}
	for waited := time.Duration(0); ; {
		// The watch is dropped while a log is read, which may take days.
		for seen, err := range r.cluster.observe(ctx, r.id, r.left) {
			if err != nil {
				return err
			}
			v = seen
			pod = r.nextPod(v, tried)
			if pod != nil || !r.req.Follow || r.attemptOver(v) {
				break
			}
		}
		if pod == nil && waited < statusLag && r.podStatusLags(v) {
			if err := backoff.Sleep(ctx, statusPause); err != nil {
				return err
			}
			waited += statusPause
			continue
		}
		if pod == nil && r.left {
			return nil
		} else if pod == nil {
			return r.readWithoutPod(ctx, v)
		}
		tried[pod.UID] = true
		err := r.readPod(ctx, v, pod)
		if kube.IsNodeError(err) {
			tried[pod.UID], err = r.passLostPod(ctx, v, pod, err)
		}
		if err != nil || r.done {
			return err
		}
	}
}

func (r *logReader) readPod(ctx context.Context, v *view.Job, pod *view.Pod) error {
	if pod.Agent {
		return r.readFramed(ctx, v, pod)
	}
	err := r.readPlain(ctx, pod)
	r.done = err == nil
	return err
}

// passLostPod says why a pod's log cannot be read, and reports whether to go on without it. A follower waits for the node while the attempt lasts.
func (r *logReader) passLostPod(ctx context.Context, v *view.Job, pod *view.Pod, cause error) (giveUp bool, err error) {
	r.outOfReach = true
	effect := ", so the log of " + pod.Replica + " cannot be read there"
	if r.cluster.strategyOf(v).outlivesPods() {
		effect += "; storage has all but its last lines"
	}
	if _, told := r.cluster.notices.LoadOrStore(pod.UID, true); !told {
		r.cluster.target.Notify(cause.Error() + effect)
	}
	if r.req.Follow && !pod.Ended() && !r.attemptOver(v) {
		return false, backoff.Sleep(ctx, lostNodePause)
	}
	r.done = !pod.Agent
	return true, nil
}

const (
	// statusLag is how long a kubelet may take to report that a container has started or ended.
	statusLag = 15 * time.Second
	// statusPause is the time between two checks for that.
	statusPause = 200 * time.Millisecond
)

// podStatusLags reports whether rank 0 has recorded the end of the attempt, so that the
// replica must have run, while its pod's status does not show that yet.
func (r *logReader) podStatusLags(v *view.Job) bool {
	ran := slices.ContainsFunc(v.Status().Attempts, func(a job.Attempt) bool {
		commandFailed := a.State == job.Failed && a.Reason == job.ReasonError
		commandEnded := commandFailed || a.State == job.Succeeded
		return commandEnded && a.Number == r.req.Attempt
	})
	return ran && !r.found && v.AnyPod(func(pod *view.Pod) bool {
		return pod.Replica == r.req.Replica && pod.Agent && pod.Spec.NodeName != "" && pod.DeletionTimestamp == nil && !pod.Gone && !pod.Started() && !pod.Ended()
	})
}

func (r *logReader) attemptOver(v *view.Job) bool {
	status := v.Status()
	return status.State.Final() || status.Attempt > r.req.Attempt ||
		slices.ContainsFunc(status.Attempts, func(a job.Attempt) bool { return a.Number == r.req.Attempt && a.State.Final() })
}

// nextPod returns the oldest pod not yet tried that may hold the log.
func (r *logReader) nextPod(v *view.Job, tried map[types.UID]bool) *view.Pod {
	attemptExists := v.Record != nil || r.req.Attempt == 1 // a job with no agent has one attempt
	for _, pod := range v.Current() {
		if attemptExists && !pod.Agent && pod.Replica == r.req.Replica && pod.Started() {
			return pod
		}
	}
	if v.Record == nil {
		return nil
	}
	for _, pod := range v.PodsOfAttempt(r.req.Attempt) {
		if pod.Replica == r.req.Replica && !tried[pod.UID] {
			return pod
		}
	}
	return nil
}

// readPlain follows a pod no further than the end of its job, which a parameter server or an MPI worker outlives.
func (r *logReader) readPlain(ctx context.Context, pod *view.Pod) error {
	if !r.req.Follow || pod.Ended() {
		return r.readLines(ctx, pod, false)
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
	err := r.readLines(untilEnd, pod, true)
	if err != nil && !errors.Is(err, errStopped) && untilEnd.Err() != nil && ctx.Err() == nil {
		return kube.Optional(r.readLines(ctx, pod, false))
	}
	return err
}

func (r *logReader) readLines(ctx context.Context, pod *view.Pod, follow bool) error {
	var offset int64
	for line, err := range r.cluster.api.LogLines(ctx, pod.Pod, kube.LogOptions{Follow: follow}) {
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

func (r *logReader) readFramed(ctx context.Context, v *view.Job, pod *view.Pod) error {
	attempt := v.AgentsAttempt(r.req.Attempt)
	seen := false
	if pod.Running() && r.cluster.rotated(ctx, pod) {
		err := r.readPodTree(ctx, v, pod, attempt)
		failedMidway := r.found && err != nil
		if r.done || failedMidway {
			return err
		}
	}
	// A cut stream cannot be resumed across a rotation. The Client reads again from its offset instead.
	options := kube.LogOptions{Follow: r.req.Follow, BeforeResuming: func() error {
		if pod.Running() && r.cluster.rotated(ctx, pod) {
			return job.Errorf(job.ErrUnavailable, "the log of pod %s was rotated while it was being read", pod.Name)
		}
		return nil
	}}
	var passed logframe.Usage
	for event, err := range r.cluster.podEvents(ctx, pod, options) {
		switch {
		case errors.Is(err, job.ErrUnavailable) && !kube.IsNodeError(err) && pod.Ended() && r.cluster.strategyOf(v).outlivesPods():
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
		gap := r.req.Offset >= 0 && r.base+start > r.req.Offset
		if gap || event.Attempt > attempt {
			if err := r.readTree(ctx, v, pod, attempt); err != nil || r.done {
				return err
			}
		}
		passed.Add(len(event.Chunk.Data), 1)
		if passed.MayRotate() && r.req.Follow && pod.Running() {
			// Switch to the pod's tree before a rotation can drop lines. If exec fails, keep to the stream.
			before := r.req.Offset
			if err := r.readPodTree(ctx, v, pod, attempt); r.done || r.req.Offset != before {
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
			if err := r.endPod(v, pod, event.Record.LogSize); err != nil {
				return err
			}
			r.reportLogRead(ctx, v, pod, event.Record)
			return nil
		default:
			r.found = true
		}
	}
	return r.readRest(ctx, v, pod, attempt)
}

// endPod takes the size that a pod's last record gives its log.
func (r *logReader) endPod(v *view.Job, pod *view.Pod, size int64) error {
	err := r.emit(driver.LogChunk{Offset: size})
	r.left = v.Record.Nodes.Elastic() && !pod.IsChief()
	r.done = !r.left
	if !r.cluster.strategyOf(v).outlivesPods() {
		r.base += size
	}
	return err
}

// readRest is for a log that ended before its last record. It takes what is missing from storage, or shows the gap.
func (r *logReader) readRest(ctx context.Context, v *view.Job, pod *view.Pod, attempt int) (err error) {
	if pod.Running() && !r.req.Follow {
		r.done = r.found
		return nil
	}
	now := new(*pod)
	now.Pod, err = r.cluster.api.Refresh(ctx, pod.Pod)
	if err != nil {
		return err
	}
	last := now.LastRecord()
	if last != nil && last.Attempt < attempt {
		return nil
	}
	cutShort := now.Gone && r.found
	if last != nil || cutShort {
		if err := r.readTree(ctx, v, now, attempt); err != nil || r.done {
			return err
		}
	}
	if last != nil && last.Attempt == attempt {
		return r.endPod(v, pod, last.LogSize)
	}
	r.done = r.found
	return nil
}

// readTree reads from the tree of a pod that still runs, or else from storage, if either has the log.
func (r *logReader) readTree(ctx context.Context, v *view.Job, pod *view.Pod, attempt int) error {
	if pod.Running() {
		err := r.readPodTree(ctx, v, pod, attempt)
		failedMidway := r.found && kube.Optional(err) != nil
		if r.done || failedMidway || errors.Is(err, errStopped) {
			return err
		}
	}
	return r.readStorage(ctx, v, attempt)
}

func (r *logReader) readStorage(ctx context.Context, v *view.Job, attempt int) error {
	return r.cluster.strategyOf(v).readTree(ctx, v, func(tree jobdir.Reader) error { return r.readFrom(ctx, tree, attempt, false) })
}

// readPodTree reads from the tree of a running pod, where the agent has the whole log.
func (r *logReader) readPodTree(ctx context.Context, v *view.Job, pod *view.Pod, attempt int) error {
	tree := r.cluster.podTree(pod)
	if err := r.readFrom(ctx, tree, attempt, r.req.Follow); err != nil || !r.done {
		return err
	}
	if v.Record.AgentsStay && r.req.Follow {
		record, _ := jobdir.ReadRecord(ctx, tree.Store, r.id, attempt, r.req.Replica) // an agent that has left waits for nothing
		r.reportLogRead(ctx, v, pod, record)
	}
	return nil
}

// reportLogRead releases an agent that waits for its submitter to read the log. If this fails, the agent exits a little later.
func (r *logReader) reportLogRead(ctx context.Context, v *view.Job, pod *view.Pod, last *jobdir.Record) {
	_, submitter := r.cluster.attached.Load(v.Record.ID)
	if submitter && r.req.Follow && last != nil && last.AwaitsReader {
		_ = r.cluster.callAgent(v, pod, func(conn io.ReadWriteCloser) error { return control.LogRead(ctx, conn, last.Attempt) })
	}
}

func (r *logReader) readFrom(ctx context.Context, tree jobdir.Reader, attempt int, follow bool) error {
	exists, err := storage.Exists(ctx, tree.Store, jobdir.Replica(r.id, attempt, r.req.Replica)+"/"+jobdir.LogFile)
	if err != nil || !exists {
		return err
	}
	req := r.req
	req.Attempt = attempt
	req.Follow = follow
	if req.Offset > 0 {
		req.Offset = max(req.Offset-r.base, 0)
	}
	for chunk, err := range tree.ReadLog(ctx, r.id, req) {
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

// readWithoutPod is for a log that no pod has.
func (r *logReader) readWithoutPod(ctx context.Context, v *view.Job) error {
	status := v.Status()
	mayHaveRun := status.Attempt > 0 || v.Deleted() || v.Workload.Evicted()
	if mayHaveRun && r.cluster.strategyOf(v).outlivesPods() {
		return r.readStorage(ctx, v, r.req.Attempt)
	}
	if r.found || r.outOfReach || !r.wroteLog(v, status) || !r.attemptOver(v) {
		return nil
	}
	fix := ": a target with a storage keeps logs"
	if v.Record == nil {
		fix = ""
	}
	return job.Errorf(job.ErrNotFound, "the log of %s in attempt %d of %s went with its pod%s", r.req.Replica, r.req.Attempt, r.id, fix)
}

// wroteLog reports whether the replica ran in the attempt, and so had a log.
func (r *logReader) wroteLog(v *view.Job, status *job.Status) bool {
	if len(status.Attempts) == 0 {
		return r.req.Attempt <= status.Attempt
	}
	agentNeverRan := v.AnyPod(func(pod *view.Pod) bool {
		return pod.Replica == r.req.Replica && pod.Ended() && pod.LastRecord() == nil && !pod.Gone
	})
	hadNode := func(replica job.Replica) bool { return replica.Name == r.req.Replica && replica.Node != "" }
	return !agentNeverRan && slices.ContainsFunc(status.Attempts, func(attempt job.Attempt) bool {
		placed := len(v.Pods) == 0 || slices.ContainsFunc(attempt.Replicas, hadNode)
		return placed && attempt.Number == r.req.Attempt
	})
}
