package supervise

import (
	"context"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/proc"
)

const (
	// serviceGrace is the most that services get, after the work has had its grace period.
	serviceGrace = 3 * time.Second
	// killPatience bounds the wait for a process that is stuck in the kernel.
	killPatience = 30 * time.Second
	// dataLoader is the name of PyTorch's data-loading processes. Their parent takes
	// the death of one as an error, which would cut short its saving of a checkpoint.
	dataLoader = "pt_data_worker"
)

// Stop ends every process, and lets no more start. The work is first left alone
// for settle, which lets a pipeline drain, and then has grace between SIGTERM and
// SIGKILL. When ctx ends, all are killed at once.
func (s *Supervisor) Stop(ctx context.Context, settle, grace time.Duration) error {
	s.mu.Lock()
	s.stopping = true
	s.mu.Unlock()

	s.await(ctx, Work, settle, func([]tree) {})
	s.signalGroups(syscall.SIGTERM)
	s.await(ctx, Work, grace, s.askToStop)
	s.await(ctx, Service, min(grace, serviceGrace), s.askToStop)
	s.signalGroups(syscall.SIGKILL)

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), killPatience)
	defer cancel()
	for !s.alone(time.Millisecond) {
		if err := proc.KillTree(ctx, os.Getpid()); err != nil || ctx.Err() != nil {
			return err
		}
	}
	return nil
}

// Again, after Stop, lets tidy start processes, and kills those that it leaves.
func (s *Supervisor) Again(tidy func()) {
	s.mu.Lock()
	s.stopping = false
	s.mu.Unlock()
	tidy()
	_ = s.Stop(context.Background(), 0, 0) // the first Stop has reported any that cannot be killed
}

// Processes returns the job's processes, parents first.
func (s *Supervisor) Processes() []proc.Info {
	var all []proc.Info
	for _, tree := range s.trees(func(root int) bool { return s.classOf(root) != Aside }) {
		all = append(all, tree...)
	}
	return all
}

// await returns when no process of a class is left, or after limit. It shows them to each meanwhile.
func (s *Supervisor) await(ctx context.Context, class Class, limit time.Duration, each func([]tree)) {
	deadline := time.Now().Add(limit)
	// A process can be missed while it is handed to a new parent, so none must be seen twice.
	for pause, unseen := time.Millisecond, 0; ctx.Err() == nil && !s.alone(pause); pause = min(2*pause, 50*time.Millisecond) {
		trees := s.trees(func(root int) bool { return s.classOf(root) == class })
		each(trees)
		if unseen++; len(trees) > 0 {
			unseen = 0
		}
		if unseen == 2 && !s.groupsLive() || !time.Now().Before(deadline) {
			return
		}
		unseen = min(unseen, 1)
	}
}

// alone reports whether every process has ended, or does within limit.
func (s *Supervisor) alone(limit time.Duration) bool {
	s.mu.Lock()
	childless := s.childless
	s.mu.Unlock()
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-childless:
		if !s.groupsLive() {
			return true
		}
		<-timer.C
	case <-timer.C:
	}
	return false
}

// A tree is a child of this process, and then all below it.
type tree []proc.Info

func (s *Supervisor) trees(wanted func(root int) bool) []tree {
	var trees []tree
	treeOf := map[int]int{}
	for _, p := range proc.Descendants(os.Getpid()) {
		i, ok := treeOf[p.Parent]
		if !ok {
			i, trees = len(trees), append(trees, nil)
		}
		treeOf[p.PID], trees[i] = i, append(trees[i], p)
	}
	return slices.DeleteFunc(trees, func(t tree) bool { return !wanted(t[0].PID) })
}

// classOf takes an orphan for work.
func (s *Supervisor) classOf(pid int) Class {
	s.mu.Lock()
	defer s.mu.Unlock()
	if child := s.children[pid]; child != nil {
		return child.class
	}
	return Work
}

// askToStop sends SIGTERM through each tree whose root has not had one. So what
// a process starts in order to save its work is spared, while one that was missed
// as it forked is reached when it is orphaned.
func (s *Supervisor) askToStop(trees []tree) {
	s.mu.Lock()
	defer s.mu.Unlock()
	forwarding := slices.ContainsFunc(trees, func(t tree) bool { return s.children[t[0].PID] != nil && s.children[t[0].PID].forwards })
	for _, tree := range trees {
		root := tree[0]
		child := s.children[root.PID]
		if s.asked[root.ID()] || child == nil && forwarding {
			continue
		}
		for _, p := range tree {
			if p != root && (s.asked[p.ID()] || p.Name == dataLoader || child != nil && child.forwards && !inGroup(p.PID, root.PID)) {
				continue
			}
			s.asked[p.ID()] = true
			_ = p.ID().Signal(syscall.SIGTERM)
			_ = p.ID().Signal(syscall.SIGCONT) // a stopped process cannot act on it
		}
	}
}

func inGroup(pid, group int) bool {
	its, err := syscall.Getpgid(pid)
	return err == nil && its == group
}

func (s *Supervisor) groupsLive() bool { return s.signalGroups(0) }

// signalGroups signals what ended children left in their groups, and reports whether there was any.
func (s *Supervisor) signalGroups(sig syscall.Signal) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.groups = slices.DeleteFunc(s.groups, func(group int) bool { return syscall.Kill(-group, sig) != nil })
	return len(s.groups) > 0
}
