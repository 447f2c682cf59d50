package kubernetes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net/url"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/stintml/stint/backend/kubernetes/internal/kinds"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/kueue"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

func (c *cluster) Watch(ctx context.Context, id string) iter.Seq2[*job.Status, error] {
	return func(yield func(*job.Status, error) bool) {
		var stored []jobdir.Record
		for v, err := range c.observe(ctx, id, true) {
			var status *job.Status
			if err == nil {
				v.Stored = stored
				status, err = c.reconcileWatched(ctx, v)
				stored = v.Stored
			}
			if !yield(status, err) || err != nil || status.State.Final() {
				return
			}
		}
	}
}

// reconcileWatched is reconcile for a view that was built from several watches.
func (c *cluster) reconcileWatched(ctx context.Context, v *view.Job) (*job.Status, error) {
	if err := c.loadRecords(ctx, v); err != nil {
		return nil, err
	}
	concluded := v.Record != nil && !v.IsSweep() && v.History(false).Concluded()
	if concluded || v.Saved.Complete || !v.Status().State.Final() {
		return c.reconcile(ctx, v)
	}
	// The watch on the object may be ahead of the watch on the pods, so read the pods again.
	fresh, err := c.findWithPods(ctx, v.ID())
	if err != nil {
		return nil, err
	}
	fresh.Logged = map[types.UID][]jobdir.Record{}
	fresh.Stored = v.Stored
	for _, pod := range slices.Backward(v.Pods) {
		if !fresh.AnyPod(func(other *view.Pod) bool { return other.UID == pod.UID }) && v.Record != nil {
			pod.Gone = true
			fresh.Logged[pod.UID] = v.Logged[pod.UID]
			fresh.Pods = slices.Insert(fresh.Pods, 0, pod)
		}
	}
	slices.SortStableFunc(fresh.Pods, func(a, b *view.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	if err := c.loadRecords(ctx, fresh); err != nil {
		return nil, err
	}
	return c.reconcile(ctx, fresh)
}

// observer watches one job's object, pods and Workloads.
type observer struct {
	cluster *cluster
	changed chan struct{}
	tasks   sync.WaitGroup

	mu       sync.Mutex
	err      error
	object   *kinds.Object
	pods     map[types.UID]*corev1.Pod
	gone     map[types.UID]bool
	workload *kueue.Workload
	logged   map[types.UID][]jobdir.Record
}

// observe yields a view of a job at once and after each change, until its caller
// stops. With records it also follows the log of rank 0, whose agent knows the
// outcome seconds before the cluster does.
func (c *cluster) observe(ctx context.Context, id string, records bool) iter.Seq2[*view.Job, error] {
	return func(yield func(*view.Job, error) bool) {
		for {
			var last *view.Job
			err := c.observeObject(ctx, id, records, func(v *view.Job) bool {
				last = v
				return yield(v, nil)
			})
			// A deleted job with storage can still be followed through its receipt.
			if errors.Is(err, errDeleted) && c.strategyOf(last).outlivesPods() && !last.Deleted() {
				continue
			}
			if err != nil {
				yield(nil, err)
			}
			return
		}
	}
}

// trialCheckInterval is how often a watched sweep is checked for agents that have ended and stay. No watch reports that.
const trialCheckInterval = 2 * time.Second

var errDeleted = job.Errorf(job.ErrNotFound, "was deleted")

// observeObject is observe for as long as the job has the same object.
func (c *cluster) observeObject(ctx context.Context, id string, records bool, yield func(*view.Job) bool) error {
	first, err := c.findWithPods(ctx, id)
	if err == nil && records {
		err = c.loadRecords(ctx, first)
	}
	if err != nil || !yield(first) {
		return err
	}
	o := &observer{cluster: c, changed: make(chan struct{}, 1), object: first.Object, logged: maps.Clone(first.Logged),
		pods: map[types.UID]*corev1.Pod{}, gone: map[types.UID]bool{}, workload: first.Workload}
	defer o.tasks.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	o.start(ctx, first)

	followed := map[types.UID]bool{}
	var recheck <-chan time.Time
	for {
		select {
		case <-o.changed:
		case <-recheck:
		case <-ctx.Done():
			return ctx.Err()
		}
		began := time.Now()
		v, err := o.view(first.Trial)
		if err != nil {
			return err
		}
		ending := v.AgentsAreEnding()
		if ending {
			recheck = time.After(view.LastRecordTimeout / 10)
		}
		// A pod becomes stranded by the clock alone.
		if len(v.LostPods()) > 0 {
			recheck = time.After(lostNodePause)
		}
		if v.IsSweep() && v.Record.AgentsStay {
			recheck = time.After(trialCheckInterval)
		}
		for _, pod := range v.Pods {
			wanted := pod.IsChief() || ending
			if wanted && v.Logged != nil && pod.Running() && !followed[pod.UID] {
				followed[pod.UID] = true
				markRead(v.Logged, pod.UID)
				o.followRecords(ctx, v.ID(), pod)
			}
		}
		// A sweep of thousands of trials is slow to summarize, so its changes are taken in batches.
		pause := 4 * time.Since(began)
		if !yield(v) {
			return nil
		}
		if v.IsSweep() {
			_ = backoff.Sleep(ctx, pause) // the select above sees that ctx has ended
		}
	}
}

func (o *observer) update(change func()) {
	o.mu.Lock()
	change()
	o.mu.Unlock()
	parallel.Signal(o.changed)
}

func (o *observer) run(task func() error) {
	o.tasks.Go(func() {
		if err := task(); err != nil {
			o.update(func() { o.err = err })
		}
	})
}

func (o *observer) start(ctx context.Context, first *view.Job) {
	for _, pod := range first.Pods {
		o.pods[pod.UID] = pod.Pod.Pod
	}
	track := func(collection string, query url.Values, apply func([]kube.Change)) error {
		return o.cluster.api.Track(ctx, collection, query, func(changes []kube.Change) { o.update(func() { apply(changes) }) })
	}
	deleted := fmt.Errorf("job %s %w", first.ID(), errDeleted)
	listed := false
	o.run(func() error {
		if first.Deleted() {
			return nil // only its pods can still change
		}
		return track(first.Resource.Path(first.Namespace), kube.Named(first.Name), func(changes []kube.Change) {
			if len(changes) == 0 || slices.ContainsFunc(changes, func(c kube.Change) bool { return c.Deleted || c.UID != first.UID }) {
				o.err = deleted
			} else if object, err := kinds.NewObject(first.Resource, changes[0].Raw); err == nil {
				o.object = object
			}
			if o.object.DeletionTimestamp != nil {
				o.err = deleted
			}
		})
	})
	o.run(func() error {
		return track(kube.Pods.Path(first.Namespace), kube.Labelled(first.PodSelector()), func(changes []kube.Change) {
			if !listed {
				listed = true
				for uid := range o.pods {
					o.gone[uid] = true
				}
			}
			for _, c := range changes {
				if pod := new(corev1.Pod); json.Unmarshal(c.Raw, pod) == nil {
					o.pods[c.UID] = pod
				}
				o.gone[c.UID] = c.Deleted
			}
		})
	})
	if first.Queue() == "" {
		return
	}
	o.run(func() error {
		return kube.Optional(o.cluster.kueue.TrackWorkload(ctx, &first.ObjectMeta, func(w *kueue.Workload) { o.update(func() { o.workload = w }) }))
	})
}

// markRead keeps loadRecords from fetching a log that is being followed.
func markRead(logged map[types.UID][]jobdir.Record, pod types.UID) {
	if _, read := logged[pod]; !read {
		logged[pod] = nil
	}
}

func (o *observer) followRecords(ctx context.Context, id string, pod *view.Pod) {
	o.update(func() { markRead(o.logged, pod.UID) })
	o.run(func() error {
		now := *pod
		for {
			err := o.cluster.podRecords(ctx, id, &now, kube.LogOptions{Follow: true}, func(record jobdir.Record) {
				o.update(func() { o.logged[pod.UID] = append(slices.Clip(o.logged[pod.UID]), record) })
			})
			if !kube.IsNodeError(err) {
				return err
			}
			parallel.Signal(o.changed)
			// The node may come back. Records that are then read again do no harm.
			if err := backoff.Sleep(ctx, lostNodePause); err != nil {
				return err
			}
			o.mu.Lock()
			now.Pod.Pod = o.pods[pod.UID]
			now.Gone = o.gone[pod.UID]
			o.mu.Unlock()
		}
	})
}

func (o *observer) view(trial int) (*view.Job, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.err != nil {
		return nil, o.err
	}
	v, err := o.cluster.newView(o.object, trial)
	if err != nil {
		return nil, err
	}
	v.SetPods(slices.Collect(maps.Values(o.pods)))
	for _, pod := range v.Pods {
		pod.Gone = o.gone[pod.UID]
	}
	o.cluster.markSilentPods(v)
	v.Workload = o.workload
	v.Logged = maps.Clone(o.logged)
	return v, nil
}
