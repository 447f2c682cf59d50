package supervise

import (
	"context"
	"io"
	"slices"
	"time"

	"github.com/stintml/stint/internal/process/proc"
)

// In `python train.py | tee log`, SIGTERM ends tee at once, and the script then dies of
// the first line that it prints as it saves. This file keeps that from happening.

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
