package slurm

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/job"
)

// reasons puts Slurm's reason codes in plain words. The first whose start fits a code applies.
var reasons = []struct {
	starts, message, fix string
	permanent            bool
}{
	{"Resources", "the job is next in line, and waits for nodes to come free", "a smaller job or a shorter slurm.time may be fitted in sooner", false},
	{"Priority", "jobs of higher priority are ahead of it", "a shorter slurm.time lets Slurm fit it in between them", false},
	{"DependencyNeverSatisfied", "a job that it waits for did not succeed", "cancel it, and submit it again", true},
	{"Dependency", "it waits for other jobs to succeed", "", false},
	{"JobHeldUser", "it is held", "release it with `stint release`", true},
	{"JobHeldAdmin", "an administrator has held it", "ask the administrators to release it", true},
	{"JobHoldMaxRequeue", "Slurm held it for being requeued too often", "release it with `stint release`", true},
	{"launch failed", "Slurm could not start it on its node, and held it", "try `stint release`, and tell the administrators if it happens again", true},
	{"BeginTime", "it may not start yet, as after a requeue", "", false},
	{"Cleaning", "Slurm is still cleaning up after its last attempt", "", false},
	{"JobArrayTaskLimit", "as many trials run as --max-parallel allows", "", false},
	{"PartitionTimeLimit", "it asks for more time than its partition allows", "lower --timeout or slurm.time, with --retries to continue from a checkpoint", true},
	{"PartitionNodeLimit", "it asks for a number of nodes that its partition does not allow, or that are not up", "change --nodes or --queue", true},
	{"PartitionConfig", "it asks for more than its partition has or allows", "ask for less, or choose another --queue", true},
	{"PartitionDown", "its partition is down", "choose another --queue, or wait for the administrators", false},
	{"PartitionInactive", "its partition is inactive", "choose another --queue", false},
	{"BadConstraints", "no nodes can meet its constraints", "change slurm.constraint or the job's size", true},
	{"ReqNodeNotAvail", "nodes that it needs are down, drained or reserved", "a shorter slurm.time may fit before a maintenance window", false},
	{"Nodes required for job", "nodes that it needs are down, drained or kept for partitions of higher priority", "", false},
	{"NodeDown", "a node that it needs is down", "", false},
	{"Reservation", "it waits for its reservation", "", false},
	{"Licenses", "it waits for a licence", "", false},
	{"InvalidAccount", "its account is not valid", "set slurm.account to one of yours", true},
	{"AccountNotAllowed", "its account may not use this partition", "change slurm.account or --queue", true},
	{"InvalidQOS", "its QOS is not valid", "set slurm.qos to one of yours", true},
	{"QOSNotAllowed", "its QOS may not be used in this partition", "change slurm.qos or --queue", true},
	{"Prolog", "its nodes are being prepared", "", false},
}

// causeOf explains one of Slurm's reason codes, which it keeps as the Reason.
func causeOf(reason string) job.Cause {
	code, _, _ := strings.Cut(reason, ",")
	cause := job.Cause{Reason: job.Reason(code), Message: "Slurm's reason is " + reason}
	if strings.Contains(code, " ") || code == "" {
		cause.Reason = "Waiting"
	}
	for _, known := range reasons {
		if strings.HasPrefix(reason, known.starts) {
			cause.Message, cause.Fix, cause.Permanent = known.message, known.fix, known.permanent
			if reason != string(cause.Reason) {
				cause.Message += " (" + reason + ")"
			}
			return cause
		}
	}
	// There are over a hundred codes for limits, named by whose limit it is and what it counts.
	owner := "its account"
	if strings.HasPrefix(code, "QOS") {
		owner = "its QOS"
	}
	switch limit := strings.HasPrefix(code, "QOS") || strings.HasPrefix(code, "Assoc") || strings.HasPrefix(code, "Max"); {
	case !limit:
	case strings.HasPrefix(code, "QOSMin"):
		cause.Message, cause.Fix, cause.Permanent = "it asks for less than the minimum of its QOS", "ask for more, or change slurm.qos", true
	case strings.Contains(code, "PerJob") || strings.Contains(code, "PerNode") || strings.HasPrefix(code, "MaxMemPer"):
		cause.Message, cause.Fix, cause.Permanent = "it asks for more than "+owner+" allows one job", "ask for less, or change slurm.qos or slurm.account", true
	case strings.Contains(code, "Minutes") && !strings.Contains(code, "RunMinutes"):
		cause.Message, cause.Fix = "the hours granted to "+owner+" do not cover it", "shorten slurm.time, or ask the administrators for more"
	default:
		cause.Message, cause.Fix = "running jobs have reached a limit of "+owner, "it starts when one of them ends"
	}
	return cause
}

// Explain implements [driver.Driver].
func (c *cluster) Explain(ctx context.Context, id string) ([]job.Cause, error) {
	f, live, err := c.current(ctx, id)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(live, func(u *unit) bool { return u.row != nil && (u.row.state == "PENDING" || u.row.held) })
	switch {
	case len(live) == 0 || i < 0 && f.status().State == job.Running:
		return nil, nil
	case live[0].row == nil:
		return []job.Cause{{Reason: "Submitting", Message: "it has not been handed to Slurm yet"}}, nil
	case i < 0:
		return []job.Cause{{Reason: "Starting", Message: "Slurm has given it nodes, which are being prepared (" + live[0].row.state + ")"}}, nil
	}
	r := live[i].row
	cause := causeOf(r.reason)
	if r.reason == "" {
		cause.Message = "Slurm has not looked at it yet"
	}
	if cause.Reason == "Dependency" && len(f.top.Entry.After) > 0 {
		cause.Message = "it waits for " + strings.Join(f.top.Entry.After, ", ") + " to succeed"
	}
	// The figures only add to the reason, so it is given without them if they cannot be had.
	if partitions, err := c.partitions(ctx); err == nil {
		if i := slices.IndexFunc(partitions, func(p partition) bool { return p.isFor(r.partition) }); i >= 0 && !r.held &&
			(cause.Reason == "Resources" || cause.Reason == "Priority" || strings.HasPrefix(r.reason, "Partition")) {
			cause.Message += "; " + partitions[i].describe(f.top.Entry.GPUs)
		}
	}
	if !cause.Permanent {
		cause.Position = c.position(ctx, r)
		if wait := time.Until(r.start); wait > 0 {
			cause.Message += fmt.Sprintf("; Slurm expects it to start in %s", job.Duration(wait.Round(time.Second)))
		}
	}
	return []job.Cause{cause}, nil
}

// position returns the job's place among those that compete for its partition's nodes, or 0.
func (c *cluster) position(ctx context.Context, r *row) int {
	out, _ := c.run(ctx, "squeue", "--noheader", "--states=PENDING", "--partition="+r.partition, "--sort=-p,i", "--format=%F|%r")
	place := 0
	for f := range table(out, 2) {
		if code := cmp.Or(f[1], "None"); code == "Resources" || code == "Priority" || code == "None" {
			if place++; f[0] == r.slurmID {
				return place
			}
		}
	}
	return 0
}
