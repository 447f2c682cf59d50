package slurm

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/job"
)

// Clusters that share a home also share the default storage, and each gives out the same job numbers.
// A job that this cluster lacks is therefore over only if it was submitted here.

// parseConfig reads the output of `scontrol show config`.
func parseConfig(out string) map[string]string {
	config := map[string]string{}
	for line := range strings.Lines(out) {
		key, value, _ := strings.Cut(line, "=")
		config[strings.TrimSpace(key)] = strings.TrimSpace(value)
	}
	return config
}

// identityOf returns nil for a configuration that names no cluster.
func identityOf(config map[string]string) *slurmjob.Cluster {
	if config["ClusterName"] == "" {
		return nil
	}
	identity := &slurmjob.Cluster{Name: config["ClusterName"]}
	for i := 0; ; i++ {
		host := config[fmt.Sprintf("SlurmctldHost[%d]", i)]
		if host == "" {
			return identity
		}
		identity.Controllers = append(identity.Controllers, host+":"+config["SlurmctldPort"])
	}
}

// readConfig asks the controller for its configuration, once in a process.
func (c *cluster) readConfig(ctx context.Context) (map[string]string, error) {
	if err := c.configLock.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer c.configLock.Release(1)
	if c.config == nil {
		out, err := c.run(ctx, "scontrol", "show", "config")
		if err != nil {
			return nil, err
		}
		c.config = parseConfig(out)
	}
	return c.config, nil
}

// identify asks the controller which cluster it is.
func (c *cluster) identify(ctx context.Context) (*slurmjob.Cluster, error) {
	config, err := c.readConfig(ctx)
	return identityOf(config), err
}

// checkCluster marks a job as not confirmed, and takes its rows away, unless it is known to be this cluster's.
func (c *cluster) checkCluster(ctx context.Context, j *slurmJob, answer *listing) error {
	parent := parentID(j.ID)
	// A job that Slurm has under both its IDs is this cluster's, even if the controller has moved since.
	if answer.has(parent, j.Record) {
		return nil
	}
	cause := &job.Cause{Reason: job.ReasonUnknownCluster, Permanent: true,
		Message: "this cluster does not have the job, and no record says which cluster it went to",
		Fix:     "if it is not on another cluster that shares this storage, it is over, and `stint rm --force " + parent + "` deletes it"}
	if submittedTo := j.Record.Cluster; submittedTo != nil {
		here, err := c.identify(ctx)
		switch {
		case errors.Is(err, job.ErrUnavailable):
			cause = unreachable(err)
		case err != nil:
			return err
		case here != nil && here.Is(submittedTo):
			return nil
		default:
			cause.Reason = job.ReasonOtherCluster
			cause.Message = "the job is on another cluster that shares this storage: " + submittedTo.String()
			cause.Fix = "use --on with a target for that cluster; only if it is gone for good, remove " + path.Join(c.settings.Storage, jobdir.Job(parent)) + " by hand"
		}
	}
	for _, r := range j.Record.runs {
		r.row = nil
		if !r.Ended() && !r.CancelledWhileWaiting() {
			r.unconfirmed = cause
		}
	}
	return nil
}

// has reports whether Slurm may still run a job. For one that names no cluster, a row that has ended
// also counts, unless it ended before the job was created and so is of a deleted job with the same ID.
func (l *listing) has(id string, rec *record) bool {
	return slices.ContainsFunc(l.byParent[id], func(r *row) bool {
		sameNumber := rec.folder.SlurmID == "" || rec.folder.SlurmID == r.slurmID
		endedSince := rec.Cluster == nil && !r.end.Before(rec.CreatedAt.Truncate(time.Second))
		counts := r.active() || endedSince
		return sameNumber && counts
	})
}

// unreachable is why no job's state is confirmed while the controller is away, unless it has recorded its end.
func unreachable(err error) *job.Cause {
	return &job.Cause{Reason: job.ReasonUnreachable, Message: err.Error(), Fix: "try again when `squeue` answers on the login node"}
}
