package supervise

import (
	"context"
	"io"
	"slices"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/process/proc"
)

// DataLoader is the name of PyTorch's data-loading processes. Their parent takes
// the death of one as an error, which would cut short its saving of a checkpoint.
const DataLoader = "pt_data_worker"

// Srun is the name of the processes of Slurm's srun, and of the agent's stand-in for it.
const Srun = "srun"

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
		s.postponeShell(due)
		for _, p := range due {
			s.asked[p.ID()] = true
			spared := p.Name == Srun && s.SparesSrun.Load()
			if s.postponed[p.ID()] == nil && !spared {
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

// AssumeAsked is for when someone else has sent SIGTERM to all the processes, so that Stop sends them no other.
func (s *Supervisor) AssumeAsked() {
	processes := s.Processes()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range processes {
		// A data loader's worker heeds the signal only once it is an orphan.
		if p.Name != DataLoader {
			s.asked[p.ID()] = true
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
			if !s.asked[p.ID()] && p.Name != DataLoader && !toldByLauncher {
				due = append(due, p)
			}
		}
	}
	return due
}

// stillNeeded reports whether a process is still of use to the others that run.
type stillNeeded func(running []proc.Info) bool

// postponeShell keeps a shell alive until its children have saved: one with [Command.EndsLast], and that of an interactive job,
// because the kernel sends them SIGHUP when it exits. The shell is suspended so that it runs no further command.
func (s *Supervisor) postponeShell(due []proc.Info) {
	savers := map[proc.ID]bool{}
	for _, p := range due {
		child := s.children[p.PID]
		savers[p.ID()] = p.CatchesTerm && (child == nil || !child.endsLast)
	}
	saving := func(running []proc.Info) bool {
		return slices.ContainsFunc(running, func(p proc.Info) bool { return savers[p.ID()] })
	}
	for _, p := range due {
		child := s.children[p.PID]
		if child != nil && child.class == Work && (child.endsLast || child.terminal && !outlivesTerm(p)) && saving(due) {
			_ = p.ID().Signal(syscall.SIGSTOP) // it may have ended
			s.postponed[p.ID()] = func(running []proc.Info) bool {
				return saving(running) && (!child.endsLast || time.Now().Before(s.lastCall))
			}
		}
	}
}

func outlivesTerm(p proc.Info) bool { return p.CatchesTerm || p.IgnoresTerm }

// terminate ignores failure, which means that the process has ended.
func terminate(p proc.Info) {
	_ = p.ID().Signal(syscall.SIGTERM)
	_ = p.ID().Signal(syscall.SIGCONT) // a stopped process cannot act on it
}

// In `python train.py | tee log`, SIGTERM ends tee at once, and the script then dies of
// the first line that it prints as it saves. The rest of this file prevents that.

// drainTime lets the reader of a pipe finish by itself once its last writer has ended.
const drainTime = time.Second

// postponeReaders delays SIGTERM for a process that it would kill, as long as that process reads the output of one that is
// still running. A process that handles SIGTERM may have work to save, so it is signalled at once.
func (s *Supervisor) postponeReaders(all, due []proc.Info, pipes map[int]proc.Pipes) {
	dying := map[int]bool{}
	for _, p := range due {
		dying[p.PID] = !outlivesTerm(p)
	}
	readers := map[proc.Pipe][]proc.Info{}
	var lasting []proc.Info
	for _, p := range all {
		if !dying[p.PID] {
			lasting = append(lasting, p)
		} else if in := pipes[p.PID].In; in != proc.NoPipe {
			readers[in] = append(readers[in], p)
		}
	}
	// A reader that is spared needs its own readers too.
	for ; len(lasting) > 0; lasting = lasting[1:] {
		writer := pipes[lasting[0].PID]
		for _, pipe := range []proc.Pipe{writer.Out, writer.Err} {
			for _, reader := range readers[pipe] {
				s.postponed[reader.ID()] = whileFed(pipe)
				lasting = append(lasting, reader)
			}
			delete(readers, pipe)
		}
	}
}

// whileFed keeps a reader until drainTime after the last writer to its pipe has exited.
func whileFed(pipe proc.Pipe) stillNeeded {
	fed := time.Now()
	return func(running []proc.Info) bool {
		if slices.ContainsFunc(running, func(p proc.Info) bool { return proc.PipesOf(p.PID).PrintsTo(pipe) }) {
			fed = time.Now()
		}
		return time.Since(fed) < drainTime
	}
}

// keepPipesOpen takes over a pipe whose reader exits anyway. That happens if the reader handles
// SIGTERM by exiting, or if a launcher signals a worker's whole process group.
func (s *Supervisor) keepPipesOpen(all []proc.Info, pipes map[int]proc.Pipes) {
	readers := map[proc.Pipe][]proc.Info{}
	messages := map[proc.Pipe]bool{}
	for _, p := range all {
		messages[pipes[p.PID].Err] = true
		if in := pipes[p.PID].In; in != proc.NoPipe && s.keptPipes[in] == nil {
			readers[in] = append(readers[in], p)
		}
	}
	for pipe, its := range readers {
		file, err := proc.OpenInput(its[0].PID)
		if err != nil {
			continue // it has ended
		}
		s.keptPipes[pipe] = file
		// A pipe that is no process's standard error may carry data, which does not belong in the log.
		rest := io.Discard
		if messages[pipe] && s.Log != nil {
			rest = s.Log
		}
		s.pipeDrains.Go(func() {
			for _, reader := range its {
				_ = reader.ID().Wait(context.Background()) // Stop kills it in the end
			}
			_, _ = io.Copy(rest, file)
		})
	}
}

// closeKeptPipes is for when every process has ended.
func (s *Supervisor) closeKeptPipes() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, file := range s.keptPipes {
		// A writer outside the job would keep a named pipe from ever ending.
		_ = file.SetReadDeadline(time.Now().Add(drainTime))
	}
	s.pipeDrains.Wait()
	for pipe, file := range s.keptPipes {
		file.Close()
		delete(s.keptPipes, pipe)
	}
}
