// Package recent remembers for a moment what was just read. Each trial of a sweep needs the
// sweep's record, which grows with the trials, so reading it for each would take quadratic time.
package recent

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// Life is how long a value is remembered.
const Life = 2 * time.Second

// Cache holds values by key. Its zero value is ready, and it is safe for concurrent use.
// It hands out shallow copies, so a caller may set a value's fields but not change what they point to.
type Cache[V any] struct {
	mu      sync.Mutex
	entries map[string]*entry[V]
	// sweptAt is when the old entries were last dropped.
	sweptAt time.Time
}

type entry[V any] struct {
	// reading makes callers who miss at the same time share one read.
	reading *semaphore.Weighted
	value   V
	readAt  time.Time
}

// Get returns the value if it is recent, and otherwise calls read. An error is not remembered.
func (c *Cache[V]) Get(ctx context.Context, key string, read func() (*V, error)) (*V, error) {
	c.mu.Lock()
	e := c.entry(key)
	c.mu.Unlock()
	if err := e.reading.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer e.reading.Release(1)
	if value := c.Peek(key); value != nil {
		return value, nil
	}
	value, err := read()
	if err == nil {
		c.Put(key, value)
	}
	return value, err
}

// Peek returns the value if it is recent, and otherwise nil.
func (c *Cache[V]) Peek(key string) *V {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entries[key]; e != nil && time.Since(e.readAt) < Life {
		return new(e.value)
	}
	return nil
}

// Put remembers a value that was just read.
func (c *Cache[V]) Put(key string, value *V) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entry(key)
	e.value = *value
	e.readAt = time.Now()
}

// Forget makes the next Get read again.
func (c *Cache[V]) Forget(key string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.entries, key)
}

// entry returns a key's entry, which it adds if need be. The caller holds mu.
func (c *Cache[V]) entry(key string) *entry[V] {
	if e := c.entries[key]; e != nil {
		return e
	}
	if time.Since(c.sweptAt) > Life {
		c.sweptAt = time.Now()
		kept := map[string]*entry[V]{}
		for key, e := range c.entries {
			if time.Since(e.readAt) < Life {
				kept[key] = e
			}
		}
		c.entries = kept
	}
	c.entries[key] = &entry[V]{reading: semaphore.NewWeighted(1)}
	return c.entries[key]
}
