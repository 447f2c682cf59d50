package kubernetes

import (
	"sync"

	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/remote"
)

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

// podStore returns a folder in a running pod.
func (c *cluster) podStore(pod *view.Pod, root string) storage.Store {
	store, _ := c.stores.get(string(pod.UID)+root, func() (storage.Store, func(), error) { // opening cannot fail
		client := remote.NewClient(c.api.Pipe(pod.Pod, layout.AgentPath, "serve", root))
		return client, func() { client.Close() }, nil
	})
	return store
}

// podTree returns the job tree that an agent keeps in its own pod.
func (c *cluster) podTree(pod *view.Pod) jobdir.Reader {
	return jobdir.Reader{Store: c.podStore(pod, layout.RootDir)}
}
