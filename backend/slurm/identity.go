package slurm

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/job"
)

// Clusters that share a home also share the default storage, and each gives out the same job numbers.
// So that this cluster lacks a job means that it is over only if it was submitted here.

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

// identify asks the controller which cluster it is, once in a process.
func (c *cluster) identify(ctx context.Context) (*slurmjob.Cluster, error) {
	if err := c.identifying.take(ctx); err != nil {
		return nil, err
	}
	defer c.identifying.give()
	if c.identity == nil {
		out, err := c.run(ctx, "scontrol", "show", "config")
		if err != nil {
			return nil, err
		}
		c.identity = identityOf(parseConfig(out))
	}
	return c.identity, nil
}

// checkCluster takes the rows from a job that is not known to be this cluster's, and marks it as not confirmed.
func (s *survey) checkCluster(ctx context.Context, f *found, answer *snapshot) error {
	topID, _, _ := job.SplitTrialID(f.id)
	entry := f.top.Entry
	// A job that Slurm has under both its IDs is this cluster's, even if the controller has moved since.
	if answer.knows(topID, f.top.SlurmID, entry.CreatedAt, entry.Cluster == nil) {
		return nil
	}
	doubt := &job.Cause{Reason: job.ReasonUnknownCluster, Permanent: true,
		Message: "this cluster does not have the job, and no record says which cluster it went to",
		Fix:     "if it is not on another cluster that shares this storage, it is over, and `stint rm --force " + topID + "` deletes it"}
	if entry.Cluster != nil {
		here, err := s.identify(ctx)
		switch {
		case errors.Is(err, job.ErrUnavailable):
			doubt = unreachable(err)
		case err != nil:
			return err
		case here != nil && here.Is(entry.Cluster):
			return nil
		default:
			doubt.Reason = job.ReasonOtherCluster
			doubt.Message = "the job is on another cluster that shares this storage: " + entry.Cluster.String()
			doubt.Fix = "use stint on that cluster; if it is gone for good, remove " + path.Join(s.settings.Storage, jobdir.Job(topID)) + " by hand"
		}
	}
	for _, u := range f.units {
		u.row = nil
		if !u.settled() && !u.stoppedForGood() {
			u.doubt = doubt
		}
	}
	return nil
}

// knows reports whether Slurm may still run a job. With orEnded, it is enough that the job ended after it was created.
// A row that ended earlier is of a deleted job that had the same ID.
func (s *snapshot) knows(top, slurmID string, created time.Time, orEnded bool) bool {
	for _, r := range s.byJob[top] {
		if (r.slurmID == slurmID || slurmID == "") && (r.active() || orEnded && !r.end.Before(created.Truncate(time.Second))) {
			return true
		}
	}
	return false
}

// unreachable is the doubt about every job that has not recorded its end while the controller is away.
func unreachable(err error) *job.Cause {
	return &job.Cause{Reason: job.ReasonUnreachable, Message: err.Error(), Fix: "try again when `squeue` answers on the login node"}
}

// refuseInDoubt is the error for a request that needs Slurm's word on a job.
func refuseInDoubt(id string, doubt *job.Cause) error {
	if doubt.Reason == job.ReasonUnreachable {
		return job.Errorf(job.ErrUnavailable, "%s", doubt.Message)
	}
	return job.Errorf(job.ErrState, "%s: %s; %s", id, doubt.Message, doubt.Fix)
}
