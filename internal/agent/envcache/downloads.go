package envcache

import (
	"context"
	"time"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
)

// prunePatience is how long a prune may take to move the downloads aside before it counts as killed.
const prunePatience = 30 * time.Second

// KeepDownloads keeps a prune from removing [jobdir.Downloads] for as long as the job tree holds the replica's job.
// Call it before using them outside [Get]. It fails only if ctx ends.
func KeepDownloads(ctx context.Context, replica *launch.Replica) error {
	c := openCache(replica)
	// A job that cannot write to the cache does not download to it either.
	_ = c.join(ctx, c.disk, jobdir.DownloadsUsers)
	waiting, stop := context.WithTimeout(ctx, prunePatience)
	defer stop()
	err := backoff.Poll(waiting, 20*time.Millisecond, time.Second, func() (bool, error) {
		pruning, _ := storage.Exists(ctx, c.disk, jobdir.DownloadsPruning)
		return !pruning, nil
	})
	if err != nil {
		_ = c.disk.Remove(ctx, jobdir.DownloadsPruning) // If it stays, the next job waits too.
	}
	// A prune that was under way has removed the users along with the downloads.
	_ = c.join(ctx, c.disk, jobdir.DownloadsUsers)
	return context.Cause(ctx)
}
