package progress

import (
	"cmp"
	"slices"
	"sync"
)

// watched keeps well below the user's limit on watches, which is 8192 on older systems.
const watched = 512

// Reads tells which of some files a process on this machine has read, before any wrote to it.
// A network file system tells of such reads too. It is safe for concurrent use.
type Reads struct {
	mu sync.Mutex
	// fd is the system's watch, while files is not nil. Those are by the system's number for each.
	fd    int
	files map[int][]File
	read  []File
	// complete means that every file was watched.
	complete bool
}

// WatchReads watches the files, or the newest if they are many.
func WatchReads(files []File) *Reads {
	r := &Reads{}
	if files = newestFirst(files); len(files) > 0 {
		r.complete = r.start(files[:min(len(files), watched)]) && len(files) <= watched
	}
	return r
}

// Files returns those that have been read so far, newest first.
func (r *Reads) Files() []File {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.collect()
	return newestFirst(r.read)
}

// Close ends the watch. It returns the files that were read, and whether it is certain that no other was.
func (r *Reads) Close() (read []File, complete bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.collect()
	r.stop()
	return newestFirst(r.read), r.complete
}

func newestFirst(files []File) []File {
	return slices.SortedStableFunc(slices.Values(files), func(a, b File) int { return cmp.Compare(b.ModTime, a.ModTime) })
}
