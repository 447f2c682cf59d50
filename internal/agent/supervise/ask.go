package supervise

import (
	"slices"
	"syscall"

	"github.com/stintml/stint/internal/process/proc"
)

// dataLoader is the name of PyTorch's data-loading processes. Their parent takes
// the death of one as an error, which would cut short its saving of a checkpoint.
const dataLoader = "pt_data_worker"

// askToStop sends SIGTERM to each tree whose root has not had one. Processes that a signalled process starts in order to save
// its work are therefore spared. One that was missed while it forked is signalled once it is orphaned.
//
// If stopping a process would interrupt another's saving, a later call signals it.
func (s *Supervisor) askToStop(trees []tree) {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := slices.Concat(trees...)
	for _, p := range all {
		if p.Stopped && s.postponed[p.ID()] == nil {
			_ = p.ID().Signal(syscall.SIGCONT) // a suspended process can neither save nor help one that does
		}
	}
	if due := s.notYetAsked(trees); len(due) > 0 {
		pipes := map[int]proc.Pipes{}
		for _, p := range all {
			pipes[p.PID] = proc.PipesOf(p.PID)
		}
		s.keepPipesOpen(all, pipes)
		s.postponeReaders(all, due, pipes)
		s.postponeTerminalLeader(due)
		for _, p := range due {
			s.asked[p.ID()] = true
			if s.postponed[p.ID()] == nil {
				terminate(p)
			}
		}
	}
	for _, p := range all {
		if needed := s.postponed[p.ID()]; needed != nil && !needed(all) {
			delete(s.postponed, p.ID())
			terminate(p)
		}
	}
}

func (s *Supervisor) notYetAsked(trees []tree) (due []proc.Info) {
	forwards := func(t tree) bool {
		child := s.children[t[0].PID]
		return child != nil && child.forwards
	}
	forwarding := slices.ContainsFunc(trees, forwards)
	for _, tree := range trees {
		root := tree[0]
		launchersOrphan := forwarding && s.children[root.PID] == nil
		if s.asked[root.ID()] || launchersOrphan {
			continue
		}
		due = append(due, root)
		for _, p := range tree[1:] {
			toldByLauncher := forwards(tree) && p.Group != root.PID
			if !s.asked[p.ID()] && p.Name != dataLoader && !toldByLauncher {
				due = append(due, p)
			}
		}
	}
	return due
}

// stillNeeded reports whether a process is still of use to the others that run.
type stillNeeded func(running []proc.Info) bool

// postponeTerminalLeader keeps the shell of an interactive job alive until its children have saved, because the kernel
// sends them SIGHUP when it exits. The shell is suspended so that it runs no further command.
func (s *Supervisor) postponeTerminalLeader(due []proc.Info) {
	savers := map[proc.ID]bool{}
	for _, p := range due {
		savers[p.ID()] = p.CatchesTerm
	}
	saving := func(running []proc.Info) bool {
		return slices.ContainsFunc(running, func(p proc.Info) bool { return savers[p.ID()] })
	}
	for _, p := range due {
		child := s.children[p.PID]
		if child != nil && child.class == Work && child.terminal && !outlivesTerm(p) && saving(due) {
			_ = p.ID().Signal(syscall.SIGSTOP) // it may have ended
			s.postponed[p.ID()] = saving
		}
	}
}

func outlivesTerm(p proc.Info) bool { return p.CatchesTerm || p.IgnoresTerm }

// terminate ignores failure, which means that the process has ended.
func terminate(p proc.Info) {
	_ = p.ID().Signal(syscall.SIGTERM)
	_ = p.ID().Signal(syscall.SIGCONT) // a stopped process cannot act on it
}
