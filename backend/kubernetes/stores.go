package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/causes"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/kueue"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/internal/lifecycle/checks"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/remote"
	"github.com/stintml/stint/internal/storage/s3"
	"github.com/stintml/stint/job"
)

// medium is how the client reaches a claim or a bucket.
type medium interface {
	// open returns the store. helperSpec is called only if a helper pod must be started.
	open(ctx context.Context, namespace string, helperSpec func() (*job.Spec, error)) (storage.Store, error)
	// openFor returns the store of an existing job.
	openFor(ctx context.Context, v *view.Job) (storage.Store, error)
	doctor(ctx context.Context) job.Check
}

// bucket is storage in S3, which the client reaches directly.
type bucket struct {
	*cluster
	location layout.Location
}

func (b bucket) openFor(ctx context.Context, _ *view.Job) (storage.Store, error) {
	return b.open(ctx, "", nil)
}

func (b bucket) open(context.Context, string, func() (*job.Spec, error)) (storage.Store, error) {
	return b.stores.get(b.location.URI, func() (storage.Store, func(), error) {
		store, err := s3.New(b.location.URI, s3.Options{Endpoint: b.settings.S3.Endpoint, Region: b.settings.S3.Region, Progress: b.uploads})
		if err != nil {
			return nil, nil, err
		}
		return store, nil, nil
	})
}

func (b bucket) doctor(ctx context.Context) job.Check {
	passed := "you can write to " + b.location.URI + "; `stint doctor --probe` tests that pods can"
	if err := b.checkAccess(ctx); err != nil {
		return checks.Failed("storage", err, "check your AWS credentials and the target's storage and s3 settings")
	}
	store, _ := b.openFor(ctx, nil) // it has just been opened
	if warnings := checks.Versions(ctx, store, false); len(warnings) > 0 {
		return warnings[0]
	}
	return checks.Passed("storage", "%s", passed)
}

func (b bucket) checkAccess(ctx context.Context) error {
	store, err := b.openFor(ctx, nil)
	if err != nil {
		return err
	}
	name := "doctor/" + naming.NewID()
	if err := store.Put(ctx, name, strings.NewReader("")); err != nil {
		return err
	}
	if err := store.Remove(ctx, name); err != nil || b.settings.S3.Secret == "" {
		return err
	}
	return b.api.Get(ctx, kube.Secrets.Path(b.api.Namespace(), b.settings.S3.Secret), nil)
}

const (
	// helperStartTimeout allows for pulling a large image.
	helperStartTimeout = 10 * time.Minute
	// helperStuckTimeout is how long a helper may stay unschedulable or unmounted.
	helperStuckTimeout  = time.Minute
	helperDeleteTimeout = 20 * time.Second
	// helperQueueTimeout is time enough for Kueue to admit a helper that it has room for.
	helperQueueTimeout = 5 * time.Second
)

// claim is storage on a PersistentVolumeClaim, which the client reaches through a pod that mounts it.
type claim struct {
	*cluster
	location layout.Location
}

func (c claim) openFor(ctx context.Context, v *view.Job) (storage.Store, error) {
	// A claim may be attachable to one node only, so a running pod of the job is tried first.
	if pod := v.StablePod(); pod != nil {
		store := c.podStore(pod, c.location.InPod())
		if _, err := store.Children(ctx, "."); err == nil {
			return store, nil
		}
	}
	return c.open(ctx, v.Namespace, func() (*job.Spec, error) {
		if v.Deleted() {
			return &v.Receipt.Pod, nil
		}
		p, err := c.readPlan(ctx, v)
		if err == nil {
			return &p.Spec, nil
		} else if !errors.Is(err, job.ErrNotFound) {
			return nil, err
		}
		// The job is being deleted.
		o, err := c.readReceipt(ctx, v.Namespace, v.Prefix()+layout.ReceiptSuffix)
		if err != nil {
			return nil, err
		}
		return &o.Receipt.Pod, nil
	})
}

func (c claim) open(ctx context.Context, namespace string, helperSpec func() (*job.Spec, error)) (storage.Store, error) {
	return c.stores.get(namespace+" "+c.location.URI, func() (storage.Store, func(), error) {
		spec, err := helperSpec()
		if err != nil {
			return nil, nil, err
		}
		store, stop, err := c.startHelper(ctx, namespace, spec)
		if err != nil {
			return nil, nil, fmt.Errorf("reaching %s through a helper pod: %w", c.location.URI, err)
		}
		return store, stop, nil
	})
}

// awaitHelper waits for a helper to run. whyQueued is set if it is known to be in one of Kueue's queues.
func (c claim) awaitHelper(ctx context.Context, namespace, name, whyQueued string) (kube.Pod, error) {
	const fix = " (the target's helperImage names another image for it)"
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	giveUp := func(after time.Duration, why string) *time.Timer {
		return time.AfterFunc(after, func() { stop(job.Errorf(job.ErrState, "pod %s has not started: %s", name, why)) })
	}
	defer giveUp(helperStartTimeout, "see `kubectl get events -n "+namespace+"`").Stop()
	var ready kube.Pod
	var stuck *time.Timer
	err := c.api.Track(ctx, kube.Pods.Path(namespace), kube.Named(name), func(changes []kube.Change) {
		for _, change := range changes {
			pod := kube.Pod{Pod: new(corev1.Pod), Container: layout.MainContainer, Gone: change.Deleted}
			if json.Unmarshal(change.Raw, pod.Pod) != nil && !pod.Gone {
				continue
			}
			if stuck != nil {
				stuck.Stop()
			}
			cause := causes.OfPod(pod)
			switch {
			case pod.Running():
				ready = pod
				stop(nil)
			case pod.Ended():
				stop(job.Errorf(job.ErrState, "pod %s ended: %s%s", name, cmp.Or(pod.State().Terminated, &corev1.ContainerStateTerminated{Message: "it was deleted"}).Message, fix))
			case kueue.Gates(pod.Pod) && whyQueued != "":
				stuck = giveUp(helperQueueTimeout, "Kueue's queue "+pod.Labels[kueue.LabelQueue]+" has no room for it, and "+whyQueued)
			case kueue.Gates(pod.Pod):
				stuck = giveUp(helperStuckTimeout, "it waits for room in Kueue's queue "+pod.Labels[kueue.LabelQueue])
			case cause != nil && cause.Reason == causes.ImagePull:
				stop(job.Errorf(job.ErrState, "%s%s", cause.Message, fix))
			case cause != nil && causes.ClaimIsTaken(cause.Message):
				stop(fmt.Errorf("%w, and another pod has it", errClaimTaken))
			case cause != nil:
				stuck = giveUp(helperStuckTimeout, cause.Message)
			}
		}
	})
	if ready.Pod != nil {
		return ready, nil
	}
	return ready, cmp.Or(context.Cause(ctx), err)
}

func (c claim) doctor(ctx context.Context) job.Check {
	name := c.location.Claim
	var pvc corev1.PersistentVolumeClaim
	err := c.api.Get(ctx, kube.Claims.Path(c.api.Namespace(), name), &pvc)
	switch {
	case errors.Is(err, job.ErrForbidden):
		return checks.Warned("storage", err.Error(), "`stint doctor --probe` tests the claim")
	case err != nil:
		return checks.Failed("storage", err, "create the claim, or correct the target's storage")
	case pvc.Status.Phase != corev1.ClaimBound:
		return checks.Warned("storage", fmt.Sprintf("claim %s is %s", name, pvc.Status.Phase), "some claims bind at their first use: `stint doctor --probe` tells")
	case sharingOf(&pvc) == onePod:
		return checks.Warned("storage", "claim "+name+" serves one pod at a time, so jobs wait for each other and --nodes is refused", useSharedClaim)
	case sharingOf(&pvc) == oneNode:
		return checks.Warned("storage", "claim "+name+" serves one node at a time, so all jobs' pods share that node", "for jobs on several nodes "+useSharedClaim)
	}
	return checks.Passed("storage", "claim %s is bound, with %s", name, pvc.Status.Capacity.Storage())
}

// storeCache keeps stores that were costly to open, until the driver is closed.
type storeCache struct {
	// entries holds a *cachedStore for each key.
	entries sync.Map
}

type cachedStore struct {
	mu    sync.Mutex
	store storage.Store
	stop  func()
}

// get returns the store for a key, and opens it if there is none or its connection has ended. stop may be nil.
func (c *storeCache) get(key string, open func() (store storage.Store, stop func(), err error)) (storage.Store, error) {
	entry, _ := c.entries.LoadOrStore(key, new(cachedStore))
	s := entry.(*cachedStore)
	s.mu.Lock()
	defer s.mu.Unlock()
	if client, ok := s.store.(*remote.Client); ok && client.Closed() {
		s.close()
	}
	var err error
	if s.store == nil {
		s.store, s.stop, err = open()
	}
	return s.store, err
}

func (s *cachedStore) close() {
	if s.stop != nil {
		s.stop()
	}
	s.store = nil
	s.stop = nil
}

func (c *storeCache) closeAll() {
	var wg sync.WaitGroup
	for _, entry := range c.entries.Range {
		wg.Go(func() {
			s := entry.(*cachedStore)
			s.mu.Lock()
			defer s.mu.Unlock()
			s.close()
		})
	}
	wg.Wait()
}

// serve starts a command in a pod that becomes the agent's server, and returns its client.
func (c *cluster) serve(pod kube.Pod, argv ...string) *remote.Client {
	client := remote.NewClient(c.api.Pipe(pod, argv...))
	client.ReportTo(c.uploads)
	return client
}

// podStore returns a folder in a running pod.
func (c *cluster) podStore(pod *view.Pod, root string) storage.Store {
	store, _ := c.stores.get(string(pod.UID)+root, func() (storage.Store, func(), error) { // opening cannot fail
		client := c.serve(pod.Pod, layout.AgentPath, "serve", root)
		return client, func() { client.Close() }, nil
	})
	return store
}

// podTree returns the job tree that an agent keeps in its own pod.
func (c *cluster) podTree(pod *view.Pod) jobdir.Reader {
	return jobdir.Reader{Store: c.podStore(pod, layout.RootDir)}
}
