package slurmbatch

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/job"
)

// command runs one of Slurm's commands, and repeats it while the controller is busy.
func (b *batch) command(ctx context.Context, argv ...string) (out string, err error) {
	err = backoff.Retry(ctx, 8, 250*time.Millisecond, func() (bool, error) {
		out, err = slurmjob.Run(ctx, b.tree, argv)
		return errors.Is(err, job.ErrUnavailable), err
	})
	return strings.TrimSpace(out), err
}

// nodeAddress returns the address that Slurm has for a node, whose name need not resolve.
func (b *batch) nodeAddress(ctx context.Context, node string) string {
	description, err := b.command(ctx, "scontrol", "--oneliner", "show", "node", node)
	warn(err)
	for field := range strings.FieldsSeq(description) {
		if address, ok := strings.CutPrefix(field, "NodeAddr="); ok {
			return address
		}
	}
	return node
}

// allocation is what Slurm says about the job that this is the batch step of.
type allocation struct {
	state string
	// end is zero if Slurm names none.
	start, end time.Time
	// preempted is set from the start of the partition's GraceTime, whose end is then the job's.
	preempted bool
	// timedOut is set once Slurm has ended the job at its limit. The state is then COMPLETING, as after any other end.
	timedOut bool
}

const allocationFormat = "State:|,StartTime:|,EndTime:|,PreemptTime:|,Reason:|"

func (b *batch) allocation(ctx context.Context) (allocation, error) {
	out, err := b.command(ctx, "squeue", "--noheader", "--states=all", "--jobs="+b.slurmID, "--Format="+allocationFormat)
	if err != nil {
		return allocation{}, err
	}
	return parseAllocation(out)
}

// parseAllocation reads times as seconds since 1970, which [slurmjob.Run] asks for so that no time zone matters.
func parseAllocation(out string) (allocation, error) {
	// A heterogeneous job has a line for each component.
	line, _, _ := strings.Cut(out, "\n")
	fields := strings.Split(line, "|")
	if len(fields) < 5 {
		return allocation{}, fmt.Errorf("squeue does not describe the job: it printed %q", out)
	}
	a := allocation{state: fields[0], start: unixTime(fields[1]), end: unixTime(fields[2])}
	preemption := unixTime(fields[3])
	a.preempted = !preemption.IsZero() && !preemption.Before(a.start)
	a.timedOut = a.state == "TIMEOUT" || a.state == "COMPLETING" && fields[4] == "TimeLimit"
	return a, nil
}

// unixTime returns the zero time for what is not a time, such as N/A.
func unixTime(text string) time.Time {
	seconds, err := strconv.ParseInt(text, 10, 64)
	if err != nil || seconds <= 0 {
		return time.Time{}
	}
	return time.Unix(seconds, 0)
}
