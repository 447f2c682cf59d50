package storage

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/stintml/stint/internal/base/parallel"
)

// pollInterval is how often a change is signalled where the kernel cannot report one.
const pollInterval = 500 * time.Millisecond

// Changes implements [Waiter]. On a network file system, where other machines'
// writes raise no event, and when the kernel has no watch to give, it signals twice a second.
func (d *Dir) Changes(ctx context.Context, dir string) (<-chan struct{}, error) {
	if err := CheckName(dir); err != nil {
		return nil, err
	}
	target, err := filepath.Abs(filepath.Join(d.root, filepath.FromSlash(dir)))
	if err != nil {
		return nil, err
	}
	w := &watch{target: target, events: make(chan struct{}, 1)}
	changes := make(chan struct{}, 1)
	reliable := w.update()
	go func() {
		defer w.stop()
		for {
			var poll <-chan time.Time
			if !reliable {
				poll = time.After(pollInterval)
			}
			select {
			case <-ctx.Done():
				return
			case <-w.events:
			case <-poll:
			}
			reliable = w.update()
			parallel.Signal(changes)
		}
	}()
	return changes, nil
}

// watch follows a folder or, until that exists, its nearest ancestor that does.
type watch struct {
	target string
	events chan struct{}

	path  string
	info  os.FileInfo
	local bool
}

// update moves the watch to the nearest folder that exists. It reports whether every change from now on will raise an event.
func (w *watch) update() bool {
	for {
		path, info := nearestFolder(w.target)
		if info == nil {
			return false
		}
		if path == w.path && os.SameFile(info, w.info) && hub.watching(path) {
			return w.local
		}
		w.stop()
		if !hub.add(path, w) {
			return false
		}
		// Look again: the next folder down may have been made before the watch began.
		w.path = path
		w.info = info
		w.local = isLocal(path)
	}
}

func (w *watch) stop() {
	if w.path != "" {
		hub.remove(w.path, w)
		w.path = ""
	}
}

// nearestFolder resolves links, since the kernel has one watch for a folder however it is named.
func nearestFolder(path string) (string, os.FileInfo) {
	for {
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			if resolved, err := filepath.EvalSymlinks(path); err == nil {
				return resolved, info
			}
		}
		parent := filepath.Dir(path)
		if parent == path {
			return "", nil
		}
		path = parent
	}
}

// hub shares one inotify instance, of which a user gets only 128, between all the watches of a process.
var hub = watchHub{watches: map[string]map[*watch]bool{}, dropped: map[string]bool{}}

type watchHub struct {
	mu      sync.Mutex
	watcher *fsnotify.Watcher
	watches map[string]map[*watch]bool
	// dropped holds the folders whose kernel watch went when they were removed or renamed.
	dropped map[string]bool
}

func (h *watchHub) add(path string, w *watch) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.watcher == nil {
		watcher, err := fsnotify.NewWatcher()
		if err != nil {
			return false
		}
		h.watcher = watcher
		go h.dispatch()
	}
	if h.watcher.Add(path) != nil {
		return false
	}
	if h.watches[path] == nil {
		h.watches[path] = map[*watch]bool{}
	}
	h.watches[path][w] = true
	delete(h.dropped, path)
	return true
}

func (h *watchHub) watching(path string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return !h.dropped[path]
}

func (h *watchHub) remove(path string, w *watch) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.watches[path], w)
	if len(h.watches[path]) == 0 {
		delete(h.watches, path)
		delete(h.dropped, path)
		_ = h.watcher.Remove(path) // it is gone already if the folder is
	}
}

func (h *watchHub) dispatch() {
	// Errors is drained by its own goroutine, since fsnotify may send on it while Add or Remove waits.
	go func() {
		for range h.watcher.Errors {
			go h.wakeAll() // events were lost
		}
	}()
	for event := range h.watcher.Events {
		h.mu.Lock()
		if h.watches[event.Name] != nil && event.Has(fsnotify.Remove|fsnotify.Rename) {
			h.dropped[event.Name] = true
		}
		for _, path := range []string{event.Name, filepath.Dir(event.Name)} {
			for w := range h.watches[path] {
				parallel.Signal(w.events)
			}
		}
		h.mu.Unlock()
	}
}

func (h *watchHub) wakeAll() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, watches := range h.watches {
		for w := range watches {
			parallel.Signal(w.events)
		}
	}
}
