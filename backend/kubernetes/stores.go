package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/remote"
	"github.com/stintml/stint/internal/storage/s3"
	"github.com/stintml/stint/job"
)

// session is a Store that was costly to open, kept until the driver is closed.
type session struct {
	mu    sync.Mutex
	store storage.Store
	close func()
}

func (c *cluster) session(key string, open func() (storage.Store, func(), error)) (storage.Store, error) {
	c.mu.Lock()
	s := c.sessions[key]
	if s == nil {
		s = new(session)
		if c.sessions == nil {
			c.sessions = map[string]*session{}
		}
		c.sessions[key] = s
	}
	c.mu.Unlock()

	s.mu.Lock()
	defer s.mu.Unlock()
	if client, ok := s.store.(*remote.Client); ok && client.Closed() {
		s.end()
	}
	var err error
	if s.store == nil {
		s.store, s.close, err = open()
	}
	return s.store, err
}

func (s *session) end() {
	if s.close != nil {
		s.close()
	}
	s.store = nil
	s.close = nil
}

func (c *cluster) Close() error {
	for id, notice := range c.uncollected.Range {
		c.uncollected.Delete(id)
		c.target.Notify(notice.(string))
	}
	c.mu.Lock()
	sessions := c.sessions
	c.sessions = nil
	c.mu.Unlock()
	var wg sync.WaitGroup
	for _, s := range sessions {
		wg.Go(func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.end()
		})
	}
	wg.Wait()
	return nil
}

// podTree returns a folder in a running pod.
func (c *cluster) podTree(pod *view.Pod, root string) storage.Store {
	store, _ := c.session(string(pod.UID)+root, func() (storage.Store, func(), error) { // opening cannot fail
		client := remote.NewClient(c.api.Pipe(pod.Pod, layout.AgentPath, "serve", root))
		return client, func() { client.Close() }, nil
	})
	return store
}

// storageOf returns the tree in a job's storage.
func (c *cluster) storageOf(ctx context.Context, v *view.Job) (storage.Store, error) {
	l := v.Storage()
	// A claim may be attachable to one node only, so a pod that has it is the way in.
	if pod := v.StablePod(); pod != nil && l.Claim != "" {
		store := c.podTree(pod, l.InPod())
		if _, err := store.Children(ctx, "."); err == nil {
			return store, nil
		}
	}
	return c.openStorage(ctx, v.Namespace, l, func() (*job.Spec, error) {
		if v.Deleted() {
			return &v.Receipt.Pod, nil
		}
		p, err := c.readPlan(ctx, v)
		if errors.Is(err, job.ErrNotFound) {
			// The job is being deleted.
			receipt, _, err := c.readReceipt(ctx, v.Namespace, v.Prefix()+layout.ReceiptSuffix)
			if err != nil {
				return nil, err
			}
			return &receipt.Pod, nil
		} else if err != nil {
			return nil, err
		}
		return &p.Spec, nil
	})
}

// openStorage reaches a bucket directly, and a claim through a pod that is like those of the job.
func (c *cluster) openStorage(ctx context.Context, namespace string, l layout.Location, like func() (*job.Spec, error)) (storage.Store, error) {
	return c.session(namespace+" "+l.URI, func() (storage.Store, func(), error) {
		if l.Claim == "" {
			store, err := c.openBucket(l)
			return store, nil, err
		}
		spec, err := like()
		if err != nil {
			return nil, nil, err
		}
		store, closer, err := c.startHelper(ctx, namespace, l, spec)
		if err != nil {
			return nil, nil, fmt.Errorf("reaching %s through a helper pod: %w", l.URI, err)
		}
		return store, closer, nil
	})
}

func (c *cluster) openBucket(l layout.Location) (storage.Store, error) {
	store, err := s3.New(l.URI, s3.Options{Endpoint: c.settings.S3.Endpoint, Region: c.settings.S3.Region})
	if err != nil {
		return nil, err
	}
	return store, nil
}
