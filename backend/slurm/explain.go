package slurm

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/internal/base/words"
	"github.com/stintml/stint/job"
)

// reasons puts Slurm's reason codes in plain words. The first whose prefix matches a code applies.
var reasons = []struct {
	prefix       string
	reason       job.Reason
	message, fix string
	permanent    bool
}{
	{"Resources", job.ReasonResources, "the job is next in line, and waits for nodes to come free", "a smaller job or a shorter slurm.time may be fitted in sooner", false},
	{"Priority", job.ReasonQueued, "jobs of higher priority are ahead of it", "a shorter slurm.time lets Slurm fit it in between them", false},
	{"DependencyNeverSatisfied", job.ReasonDependency, "a job that it waits for did not succeed", "cancel it, and submit it again", true},
	{"Dependency", job.ReasonDependency, "it waits for other jobs to succeed", "", false},
	{"JobHeldUser", job.ReasonHeld, "it is held", "release it with `stint release`", true},
	{"JobHeldAdmin", job.ReasonHeld, "an administrator has held it", "ask the administrators to release it", true},
	{"JobHoldMaxRequeue", job.ReasonHeld, "Slurm held it for being requeued too often", "release it with `stint release`", true},
	{"launch failed", job.ReasonHeld, "Slurm could not start it on its node, and held it", "try `stint release`, and tell the administrators if it happens again", true},
	{"BeginTime", job.ReasonQueued, "it may not start yet, as after a requeue", "", false},
	{"Cleaning", job.ReasonQueued, "Slurm is still cleaning up after its last attempt", "", false},
	{"JobArrayTaskLimit", job.ReasonMaxParallel, "as many trials run as --max-parallel allows", "", false},
	{"PartitionTimeLimit", job.ReasonCannotFit, "it asks for more time than its partition allows", "cancel it, and lower --timeout or slurm.time, or submit it with --until-done, which works within the limit", true},
	{"PartitionNodeLimit", job.ReasonCannotFit, "it asks for a number of nodes that its partition does not allow, or that are not up", "cancel it, and change --nodes or --queue", true},
	{"PartitionConfig", job.ReasonCannotFit, "it asks for more than its partition has or allows", "cancel it, and ask for less or choose another --queue", true},
	{"PartitionDown", job.ReasonQueued, "its partition is down", "choose another --queue, or wait for the administrators", false},
	{"PartitionInactive", job.ReasonQueued, "its partition is inactive", "choose another --queue", false},
	{"BadConstraints", job.ReasonCannotFit, "no nodes can meet its constraints", "change slurm.constraint or the job's size", true},
	{"ReqNodeNotAvail", job.ReasonResources, "nodes that it needs are down, drained or reserved", "a shorter slurm.time may fit before a maintenance window", false},
	{"Nodes required for job", job.ReasonResources, "nodes that it needs are down, drained or kept for partitions of higher priority", "", false},
	{"NodeDown", job.ReasonResources, "a node that it needs is down", "", false},
	{"Reservation", job.ReasonQueued, "it waits for its reservation", "", false},
	{"Licenses", job.ReasonResources, "it waits for a licence", "", false},
	{"InvalidAccount", job.ReasonQuota, "its account is not valid", "set slurm.account to one of yours", true},
	{"AccountNotAllowed", job.ReasonQuota, "its account may not use this partition", "change slurm.account or --queue", true},
	{"InvalidQOS", job.ReasonQuota, "its QOS is not valid", "set slurm.qos to one of yours", true},
	{"QOSNotAllowed", job.ReasonQuota, "its QOS may not be used in this partition", "change slurm.qos or --queue", true},
	{"Prolog", job.ReasonStarting, "its nodes are being prepared", "", false},
}

// causeOf explains one of Slurm's reasons, and ends with the reason itself, which is what a site's documentation uses.
func causeOf(reason string) job.Cause {
	cause := limitCause(reason)
	for _, known := range reasons {
		if strings.HasPrefix(reason, known.prefix) {
			cause = job.Cause{Reason: known.reason, Message: known.message, Fix: known.fix, Permanent: known.permanent}
			break
		}
	}
	cause.Message += " (Slurm: " + reason + ")"
	return cause
}

// Explain implements [driver.Inspector].
func (c *cluster) Explain(ctx context.Context, id string) ([]job.Cause, error) {
	j, status, err := c.Confirmed(ctx, id)
	if err != nil {
		return nil, err
	}
	live := j.Record.liveRuns()
	i := slices.IndexFunc(live, (*run).waiting)
	switch {
	case len(live) == 0:
		return nil, nil
	case i < 0 && status.State == job.Running:
		return c.silentNodes(ctx, status, "if it stays silent, Slurm sets it down, usually after 5 minutes, and the attempt ends as Lost"), nil
	case live[0].row == nil:
		return []job.Cause{{Reason: job.ReasonQueued, Message: "it has not been handed to Slurm yet"}}, nil
	case i < 0 && status.State == job.Queued:
		cause := job.Cause{Reason: job.ReasonQueued, Message: "Slurm is still clearing away its last attempt"}
		return append(c.silentNodes(ctx, status, "the job runs again once Slurm has set the node down, usually after 5 minutes"), cause), nil
	case i < 0:
		return []job.Cause{{Reason: job.ReasonStarting, Message: "Slurm has given it nodes, which are being prepared"}}, nil
	}
	r := live[i].row
	cause := causeOf(r.reason)
	if r.reason == "" {
		cause.Message = "it waits for Slurm's next round of scheduling"
	}
	if r.reason == "PartitionTimeLimit" && status.Spec != nil && status.Spec.UntilDone {
		cause.Fix = "cancel it, and submit it again with a --queue and a --timeout or slurm.time that fit each other"
	}
	// Slurm has one reason for a job, and at times gives another while a dependency is unmet.
	if awaited := c.unfinished(ctx, j.Record.After); len(awaited) > 0 && !cause.Permanent {
		return []job.Cause{{Reason: job.ReasonDependency, Message: "it waits for " + strings.Join(awaited, ", ") + " to succeed"}}, nil
	}
	needsNodes := r.reason == "Resources" || r.reason == "Priority" || cause.Reason == job.ReasonCannotFit
	if isLimit(r.reason) && status.Spec != nil {
		needsNodes = false
		cause = c.readPolicy(ctx).explainLimit(status.Spec, r.reason)
		cause.Message += " (Slurm: " + r.reason + ")"
	}
	if needsNodes && !r.held {
		cause = c.withFigures(ctx, cause, status, r)
	}
	if !cause.Permanent {
		cause.Position = c.position(ctx, r)
		if wait := time.Until(r.start); wait > 0 {
			cause.Message += fmt.Sprintf("; Slurm expects it to start in %s", job.Duration(wait.Round(time.Second)))
		}
	}
	return []job.Cause{cause}, nil
}

// silentNodes names the nodes of the job's latest attempt that do not answer Slurm.
func (c *cluster) silentNodes(ctx context.Context, status *job.Status, next string) (causes []job.Cause) {
	replicas := status.Replicas
	if n := len(status.Attempts); n > 0 {
		replicas = status.Attempts[n-1].Replicas
	}
	partitions, _ := c.partitions(ctx) // the other causes stand without it
	p, _ := partitionFor(partitions, status.Queue)
	for _, n := range p.nodes {
		if strings.HasSuffix(n.state, "*") && slices.ContainsFunc(replicas, func(r job.Replica) bool { return r.Node == n.name }) {
			causes = append(causes, job.Cause{Reason: job.ReasonNodeLost, Message: "node " + n.name + " does not answer Slurm", Fix: next})
		}
	}
	return causes
}

// unfinished returns those of the jobs that are known not to have ended.
func (c *cluster) unfinished(ctx context.Context, ids []string) []string {
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool {
		status, err := c.Get(ctx, id)
		return err != nil || status.State.Final()
	})
}

// withFigures adds what the job's partition has. The figures only add to a cause, so it stands without them if they cannot be had.
func (c *cluster) withFigures(ctx context.Context, cause job.Cause, status *job.Status, r *row) job.Cause {
	partitions, _ := c.partitions(ctx)
	p, known := partitionFor(partitions, r.partition)
	if !known {
		return cause
	}
	// Slurm judges each component of a heterogeneous job alone, though no two may share a node.
	if status.Spec != nil && len(status.Spec.Slots()) > len(p.nodes) {
		cause = job.Cause{Reason: job.ReasonCannotFit, Permanent: true, Fix: "cancel it, and change --nodes or --queue",
			Message: fmt.Sprintf("it asks for %s (Slurm: %s)", words.Count(len(status.Spec.Slots()), "node"), r.reason)}
	}
	if cause.Reason == job.ReasonCannotFit {
		cause.Message = "cannot fit: " + cause.Message + "; " + p.describeLimits()
	} else {
		cause.Message += "; " + p.describe(status.GPUs)
	}
	return cause
}

// position returns the job's place among those that compete for its partition's nodes, or 0.
func (c *cluster) position(ctx context.Context, r *row) int {
	out, _ := c.run(ctx, "squeue", "--noheader", "--states=PENDING", "--partition="+r.partition, "--sort=-p,i", "--format=%F|%r")
	place := 0
	for f := range table(out, 2) {
		if code := cmp.Or(f[1], "None"); code == "Resources" || code == "Priority" || code == "None" {
			place++
			if f[0] == r.slurmID {
				return place
			}
		}
	}
	return 0
}
