package kubernetes

import (
	"context"
	"encoding/json"
	"iter"
	"maps"
	"net/url"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/stintml/stint/internal/jobdir"
	"github.com/stintml/stint/job"
)

func (c *cluster) Watch(ctx context.Context, id string) iter.Seq2[*job.Status, error] {
	return func(yield func(*job.Status, error) bool) {
		var stored []jobdir.Record
		for v, err := range c.observe(ctx, id, true) {
			var status *job.Status
			if err == nil {
				v.stored = stored
				status, err = c.conclude(ctx, v)
				stored = v.stored
			}
			if !yield(status, err) || err != nil || status.State.Final() {
				return
			}
		}
	}
}

// conclude is settle for a view that was pieced together from several streams.
func (c *cluster) conclude(ctx context.Context, v *view) (*job.Status, error) {
	if err := c.gather(ctx, v); err != nil {
		return nil, err
	}
	toldByAgent := false
	if v.made != nil && !v.isSweep() {
		h := v.history(false)
		toldByAgent = v.ledger.Final || h.verdict(h.latest) != nil && !h.verdict(h.latest).Again
	}
	if toldByAgent || !v.status().State.Final() {
		return c.settle(ctx, v)
	}
	// The object may be ahead of what was heard of its pods.
	fresh, err := c.look(ctx, v.id())
	if err != nil {
		return nil, err
	}
	fresh.logged, fresh.stored = map[types.UID][]jobdir.Record{}, v.stored
	for _, m := range slices.Backward(v.members) {
		if !fresh.anyPod(func(other *member) bool { return other.UID == m.UID }) && v.made != nil {
			m.gone, fresh.logged[m.UID] = true, v.logged[m.UID]
			fresh.members = slices.Insert(fresh.members, 0, m)
		}
	}
	slices.SortStableFunc(fresh.members, func(a, b *member) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	if err := c.gather(ctx, fresh); err != nil {
		return nil, err
	}
	return c.settle(ctx, fresh)
}

// observer keeps up with one job's object, pods and Workloads.
type observer struct {
	cluster *cluster
	changed chan struct{}
	tasks   sync.WaitGroup

	mu        sync.Mutex
	err       error
	object    *object
	pods      map[types.UID]*corev1.Pod
	gone      map[types.UID]bool
	workloads map[types.UID]*workload
	logged    map[types.UID][]jobdir.Record
}

// observe yields a view of a job at once and after each change, until its caller
// stops. With records it also follows the log of rank 0, whose agent knows the
// outcome seconds before the cluster does.
func (c *cluster) observe(ctx context.Context, id string, records bool) iter.Seq2[*view, error] {
	return func(yield func(*view, error) bool) {
		first, err := c.look(ctx, id)
		if err == nil && records {
			err = c.gather(ctx, first)
		}
		if err != nil {
			yield(nil, err)
			return
		}
		if !yield(first, nil) {
			return
		}
		o := &observer{cluster: c, changed: make(chan struct{}, 1), object: first.object, logged: maps.Clone(first.logged),
			pods: map[types.UID]*corev1.Pod{}, gone: map[types.UID]bool{}, workloads: map[types.UID]*workload{}}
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
				yield(nil, ctx.Err())
				return
			}
			began := time.Now()
			v, err := o.view(first.trial)
			if err != nil {
				yield(nil, err)
				return
			}
			windingUp := v.windingUp()
			if windingUp {
				recheck = time.After(stragglerTime / 10)
			}
			for _, m := range v.members {
				if v.logged != nil && (m.isChief() || windingUp) && m.running() && !followed[m.UID] {
					followed[m.UID] = true
					markRead(v.logged, m.UID)
					o.followRecords(ctx, v.id(), m)
				}
			}
			// A sweep of thousands is dear to sum up, so it takes its changes in batches.
			pause := 4 * time.Since(began)
			if !yield(v, nil) {
				return
			}
			if v.isSweep() {
				_ = sleep(ctx, pause) // the select above sees that ctx has ended
			}
		}
	}
}

func (o *observer) update(change func()) {
	o.mu.Lock()
	change()
	o.mu.Unlock()
	select {
	case o.changed <- struct{}{}:
	default:
	}
}

func (o *observer) run(task func() error) {
	o.tasks.Go(func() {
		if err := task(); err != nil {
			o.update(func() { o.err = err })
		}
	})
}

func (o *observer) start(ctx context.Context, first *view) {
	for _, m := range first.members {
		o.pods[m.UID] = m.Pod
	}
	if first.workload != nil {
		o.workloads[first.workload.UID] = first.workload
	}
	track := func(collection string, query url.Values, apply func([]change)) error {
		return o.cluster.api.track(ctx, collection, query, func(changes []change) { o.update(func() { apply(changes) }) })
	}
	deleted := job.Errorf(job.ErrNotFound, "job %s was deleted", first.id())
	listed := false
	o.run(func() error {
		return track(first.resource.path(first.Namespace), url.Values{"fieldSelector": {"metadata.name=" + first.Name}}, func(changes []change) {
			if len(changes) == 0 || slices.ContainsFunc(changes, func(c change) bool { return c.deleted || c.uid != first.UID }) {
				o.err = deleted
			} else if object, err := newObject(first.kind, first.resource, changes[0].raw); err == nil {
				o.object = object
			}
		})
	})
	o.run(func() error {
		return track(podResource.path(first.Namespace), labelled(first.podSelector()), func(changes []change) {
			if !listed {
				listed = true
				for uid := range o.pods {
					o.gone[uid] = true
				}
			}
			for _, c := range changes {
				if pod := new(corev1.Pod); json.Unmarshal(c.raw, pod) == nil {
					o.pods[c.uid] = pod
				}
				o.gone[c.uid] = c.deleted
			}
		})
	})
	if first.queue() == "" {
		return
	}
	o.run(func() error {
		workloads, err := o.cluster.kueue(ctx, "workloads")
		if err == nil {
			err = track(workloads.path(first.Namespace), labelled(labelJobUID+"="+string(first.UID)), func(changes []change) {
				for _, c := range changes {
					delete(o.workloads, c.uid)
					if w := new(workload); !c.deleted && json.Unmarshal(c.raw, w) == nil {
						o.workloads[c.uid] = w
					}
				}
			})
		}
		return optional(err)
	})
}

// markRead keeps gather from fetching a log that is being followed.
func markRead(logged map[types.UID][]jobdir.Record, pod types.UID) {
	if _, read := logged[pod]; !read {
		logged[pod] = nil
	}
}

func (o *observer) followRecords(ctx context.Context, id string, m *member) {
	o.update(func() { markRead(o.logged, m.UID) })
	o.run(func() error {
		return o.cluster.podRecords(ctx, id, m, logOptions{follow: true}, func(record jobdir.Record) {
			o.update(func() { o.logged[m.UID] = append(slices.Clip(o.logged[m.UID]), record) })
		})
	})
}

func (o *observer) view(trial int) (*view, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.err != nil {
		return nil, o.err
	}
	v, err := o.cluster.newView(o.object, trial)
	if err != nil {
		return nil, err
	}
	v.setPods(slices.Collect(maps.Values(o.pods)))
	for _, m := range v.members {
		m.gone = o.gone[m.UID]
	}
	v.workload, v.logged = newestWorkload(slices.Collect(maps.Values(o.workloads))), maps.Clone(o.logged)
	return v, nil
}
