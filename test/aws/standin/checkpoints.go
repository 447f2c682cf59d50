//go:build e2e && linux

package standin

import (
	"cmp"
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// From "Checkpoints in Amazon SageMaker AI", in the Developer Guide: S3 is copied to each node when the job
// starts, and never again. Every node's files and deletions go to the one prefix. How soon is not documented.

// SyncLate makes the jobs that start from now on upload their checkpoints only at their end.
func (s *Service) SyncLate() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lateSync = true
}

func (t *training) keepSyncing(nodes []*node) (stop func()) {
	t.mu.Lock()
	late := t.lateSync
	t.mu.Unlock()
	ctx, cancel := context.WithCancel(t.killed)
	var syncing sync.WaitGroup
	syncing.Go(func() {
		for !late && ctx.Err() == nil {
			_ = t.syncCheckpoints(nodes) // the next round tries again
			time.Sleep(100 * time.Millisecond)
		}
	})
	return func() {
		cancel()
		syncing.Wait()
	}
}

// change is a file that a node has written or, with no info, deleted.
type change struct {
	node *node
	name string
	info fs.FileInfo
	at   int64
}

// syncCheckpoints passes on the changes in the order in which the nodes made them.
func (t *training) syncCheckpoints(nodes []*node) error {
	if t.CheckpointConfig == nil {
		return nil
	}
	var changes []change
	for _, n := range nodes {
		changes = append(changes, t.changesOf(n)...)
	}
	slices.SortFunc(changes, func(a, b change) int { return cmp.Compare(a.at, b.at) })
	for _, c := range changes {
		uri := strings.TrimRight(t.CheckpointConfig.S3Uri, "/") + "/" + c.name
		if c.info == nil {
			if err := t.remove(uri); err != nil {
				return err
			}
			delete(c.node.synced, c.name)
			continue
		}
		data, err := os.ReadFile(filepath.Join(t.checkpointDir(c.node), c.name))
		if err != nil {
			return err
		}
		if err := t.put(uri, data); err != nil {
			return err
		}
		c.node.synced[c.name] = c.info
	}
	return nil
}

func (t *training) changesOf(n *node) (changes []change) {
	dir := t.checkpointDir(n)
	for name := range n.synced {
		if _, err := os.Lstat(filepath.Join(dir, name)); err != nil {
			changes = append(changes, change{n, name, nil, changedAt(filepath.Join(dir, name))})
		}
	}
	for name, info := range filesIn(dir) {
		if old := n.synced[name]; old == nil || old.Size() != info.Size() || !old.ModTime().Equal(info.ModTime()) {
			changes = append(changes, change{n, name, info, changedAt(filepath.Join(dir, name))})
		}
	}
	return changes
}

// changedAt returns when a file last changed or, if it is gone, when the nearest folder above it did.
func changedAt(name string) int64 {
	var info syscall.Stat_t
	for syscall.Lstat(name, &info) != nil {
		name = filepath.Dir(name)
	}
	return info.Ctim.Nano()
}

func (t *training) remove(uri string) error {
	store, key, err := t.bucket(uri)
	if err != nil {
		return err
	}
	return store.Remove(t.killed, key)
}
