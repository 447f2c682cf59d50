package supervise

import (
	"context"
	"slices"
	"time"

	"github.com/stintml/stint/internal/process/proc"
)

// leftoverTime lets what ends with the command, such as a tee or a library's helper process, do so by itself.
const leftoverTime = 3 * time.Second

// markDaemons notes the processes that run now, before the command starts. They
// are daemons that the job's setup started to serve it, and so are no leftovers of the command.
func (s *Supervisor) markDaemons() {
	s.mu.Lock()
	defer s.mu.Unlock()
	running := s.inGroups()
	if !isClosed(s.childless) {
		running = append(running, proc.Descendants(self)...)
	}
	for _, p := range running {
		s.expected[p.ID()] = true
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
		return s.children[root.PID] == nil && !s.expected[root.ID()] && root.Name != dataLoader
	}, nil)
	s.mu.Lock()
	defer s.mu.Unlock()
	var names []string
	for _, p := range append(slices.Concat(left...), s.inGroups()...) {
		if !s.expected[p.ID()] && !slices.Contains(names, p.Name) {
			names = append(names, p.Name)
		}
	}
	return names
}
