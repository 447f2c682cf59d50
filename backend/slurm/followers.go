package slurm

import (
	"context"
	"errors"
	"io/fs"
	"strings"

	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/job"
)

// isFollowed reports whether a job's script left jobs of its own in Slurm's queue.
func (c *cluster) isFollowed(ctx context.Context, id string) (bool, error) {
	_, err := c.store.Stat(ctx, slurmjob.File(parentID(id), slurmjob.FollowedFile))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// MarkPulled implements [driver.FileKeeper]. No pull is known to be the last for a job with followers, so prune always spares it.
func (c *cluster) MarkPulled(ctx context.Context, id string, parts []job.Part) error {
	if followed, err := c.isFollowed(ctx, id); followed || err != nil {
		return err
	}
	return c.Jobs.MarkPulled(ctx, id, parts)
}

// Delete implements [driver.Driver]. It does not take the folder away from a job's followers.
func (c *cluster) Delete(ctx context.Context, id string) error {
	followed, err := c.isFollowed(ctx, id)
	if err != nil || !followed {
		return c.Jobs.Delete(ctx, id) // it reports a storage that cannot be read
	}
	login, err := c.store.Login(ctx)
	if err != nil {
		return err
	}
	out, err := c.run(ctx, slurmjob.FollowersQuery(login.UID)...)
	if err != nil {
		return err
	}
	if numbers := slurmjob.ParseFollowers(out, id); len(numbers) > 0 {
		return job.Errorf(job.ErrState, "jobs that the script of %s submitted still work in its folder: wait for them, or run `scancel %s` on the cluster", id, strings.Join(numbers, " "))
	}
	return c.Jobs.Delete(ctx, id)
}
