package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/stintml/stint/internal/base/words"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/job"
)

// advise adds the next step to sbatch's commonest refusals.
func (c *cluster) advise(ctx context.Context, spec *job.Spec, err error) error {
	if advice := c.adviceFor(ctx, spec, err); advice != "" {
		return fmt.Errorf("%w (%s)", err, advice)
	}
	return err
}

func (c *cluster) adviceFor(ctx context.Context, spec *job.Spec, err error) string {
	mentions := func(phrases ...string) bool { return slurmjob.Mentions(err.Error(), phrases...) }
	raisesPriority := spec.Priority != nil && *spec.Priority > 0
	switch {
	case !strings.HasPrefix(err.Error(), "sbatch: "):
	case mentions("accounting/qos policy"):
		return c.readPolicy(ctx).adviseOnLimit(spec, err.Error())
	case raisesPriority && errors.Is(err, job.ErrForbidden), raisesPriority && mentions("nice"):
		return "Slurm lets only its operators go above priority 0, so give the jobs that can wait a negative one"
	case mentions("feature"):
		return "`sinfo -o %f` on the cluster lists the features for slurm.constraint"
	case mentions("reservation"):
		return "`scontrol show reservation` on the cluster lists those for slurm.reservation, and who may use them"
	case mentions("account"):
		return "set --share, or slurm.account in the target's defaults in config.yaml, to one of yours" + listed(c.readPolicy(ctx).accounts())
	case mentions("qos"):
		p := c.readPolicy(ctx)
		a, _ := p.placeOf(requestOf(spec), p.partitionsOf(requestOf(spec))[0].name)
		return "set slurm.qos to one that your account and the partition allow" + listed(a.allowedQOS)
	case mentions("time limit"):
		return "set --timeout or slurm.time within what `stint queues` shows, or add --until-done"
	case mentions("partition"):
		advice := "`stint queues` lists the partitions for --queue"
		if partitions, _ := c.partitions(ctx); len(partitions) > 0 {
			advice = "--queue takes one of " + partitionNames(partitions)
		}
		return advice + c.adviseOnClusters(ctx)
	case mentions("dependency"):
		return "--dependency takes Slurm's own numbers, and --after takes stint's IDs"
	case mentions("array"):
		return "the sweep is over the cluster's MaxArraySize, so split it"
	case mentions("node configuration", "generic resource", "node count"):
		partitions, _ := c.partitions(ctx)
		if p, known := partitionFor(partitions, spec.Queue); known {
			return "the job can never fit: " + p.describeLimits() + "; " + p.adviseOnFit(spec, partitions)
		}
		return "the job can never fit: `stint top nodes` shows what the nodes have"
	}
	return ""
}

// listed returns the end of a sentence that names some choices, if there are any.
func listed(names []string) string {
	if len(names) == 0 {
		return ""
	}
	return ": " + strings.Join(names, ", ")
}

// adviseOnLimit explains a refusal that starts with the code of a limit, such as QOSMaxSubmitJobPerUserLimit.
func (p *policy) adviseOnLimit(spec *job.Spec, refusal string) string {
	r := requestOf(spec)
	partition := p.partitionsOf(r)[0]
	a, qosName := p.placeOf(r, partition.name)
	if p.qos[partition.qos].maxSubmit+p.qos[partition.qos].maxSubmitOfAccount > 0 {
		qosName = partition.qos
	}
	tooMany := func(owner string, most int) string {
		advice := owner + " allows no more jobs in the queue"
		if most > 0 {
			advice = owner + " allows " + words.Count(most, "job") + " in the queue at a time"
		}
		if spec.Sweep != nil {
			return advice + ", and each trial counts whatever --max-parallel says: submit fewer trials, or wait for other jobs to end"
		}
		return advice + ": wait for one to end, or cancel one"
	}
	switch limit := p.limitIn(r, partition); {
	case strings.Contains(refusal, "Submit") && strings.Contains(refusal, "Assoc"):
		return tooMany("account "+a.account, a.maxSubmit)
	case strings.Contains(refusal, "MaxSubmit"):
		return tooMany("QOS "+qosName, cmp.Or(p.qos[qosName].maxSubmit, p.qos[qosName].maxSubmitOfAccount))
	case strings.Contains(refusal, "Submit"):
		return tooMany("QOS "+qosName, 0)
	case strings.Contains(refusal, "MaxWall") && limit.time > 0:
		return fmt.Sprintf("%s allows %s: ask for less time, or add --until-done", limit.owner, job.Duration(limit.time))
	}
	// Slurm refuses only a job that is over the limit by itself.
	code := strings.TrimSuffix(strings.Fields(refusal)[1], ";")
	if owner, _, list := p.resourceLimitIn(r, partition, code); list != "" {
		return fmt.Sprintf("%s allows %s: ask for less, or change slurm.qos or slurm.account", owner, list)
	}
	if cause := limitCause(code); cause.Permanent {
		return cause.Message + ": " + cause.Fix
	}
	return "`sacctmgr show qos` and `sacctmgr show assoc user=$USER` on the cluster list the limits"
}

// adviseOnClusters names the site's other clusters, if it has any.
func (c *cluster) adviseOnClusters(ctx context.Context) string {
	names := strings.Fields(c.askAccounting(ctx, "sacctmgr", "show", "cluster", "format=Cluster"))
	if len(names) < 2 {
		return ""
	}
	return "; the target's cluster chooses among this site's clusters" + listed(names)
}
