package supervise

import (
	"context"
	"slices"
	"time"

	"github.com/stintml/stint/internal/process/proc"
)

// leftoverTime lets processes that exit with the command, such as tee or a library's helper, do so by themselves.
const leftoverTime = 3 * time.Second

// markDaemons remembers the processes that run before the command starts. The job's setup started them
// as daemons, so they are not the command's leftovers.
func (s *Supervisor) markDaemons() {
	s.mu.Lock()
	defer s.mu.Unlock()
	running := s.inGroups()
	if !isClosed(s.childless) {
		running = append(running, proc.Descendants(self)...)
	}
	for _, p := range running {
		s.daemons[p.ID()] = true
	}
}

// inGroups returns the orphans that this process could not adopt.
func (s *Supervisor) inGroups() (found []proc.Info) {
	for _, group := range s.groups {
		found = append(found, proc.InGroup(group)...)
	}
	return found
}

// Leftovers gives what the command has left running a moment to end, and
// returns the names of the processes that have not, each once.
func (s *Supervisor) Leftovers(ctx context.Context) []string {
	left := s.await(ctx, leftoverTime, func(root proc.Info) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.children[root.PID] == nil && !s.daemons[root.ID()] && root.Name != dataLoader
	}, nil)
	s.mu.Lock()
	defer s.mu.Unlock()
	var names []string
	for _, p := range append(slices.Concat(left...), s.inGroups()...) {
		if !s.daemons[p.ID()] && !slices.Contains(names, p.Name) {
			names = append(names, p.Name)
		}
	}
	return names
}
