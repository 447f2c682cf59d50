package progress

import (
	"context"
	"os"
	"time"

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/job"
)

// followed is how many of the files that a job loaded are looked at for a new save.
const followed = 16

// Working follows an attempt until it is told to stop, which ends running. It reports whether, in the second half
// of that time, its log moved or it saved over a file that it had read. What a job does only as it starts,
// or as it is stopped, it also does if it hangs in between.
func Working(running context.Context, logMoves func() int, reads *Reads) bool {
	started := time.Now()
	var active time.Duration
	moves := 0
	saved := map[string]int64{}
	for backoff.Sleep(running, max(100*time.Millisecond, time.Since(started)/32)) == nil {
		now := logMoves()
		changed := now != moves
		moves = now
		read := reads.Files()
		for _, file := range read[:min(len(read), followed)] {
			if info, err := os.Stat(file.Path); err == nil {
				modTime := info.ModTime().UnixNano()
				changed = changed || modTime != file.ModTime && modTime != saved[file.Path]
				saved[file.Path] = modTime
			}
		}
		if changed && running.Err() == nil {
			active = time.Since(started)
		}
	}
	return active > time.Since(started)/2
}

// Busy reports whether most of the later samples show a CPU or a GPU in use. A job that spins as it waits looks the same.
func Busy(samples []job.Usage) bool {
	const cores, percent = 0.2, 5
	later := samples[len(samples)/2:]
	busy := 0
	for _, sample := range later {
		inUse := sample.CPUs != nil && *sample.CPUs >= cores
		for _, gpu := range sample.GPUs {
			inUse = inUse || gpu.Percent != nil && *gpu.Percent >= percent
		}
		if inUse {
			busy++
		}
	}
	return 2*busy > len(later)
}
