package slurmbatch

import (
	"context"
	"errors"
	"fmt"
	"os/signal"
	"strings"
	"syscall"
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

// requeue has Slurm run the job again after a wait.
func (b *batch) requeue(ctx context.Context, after time.Duration) error {
	// Requeueing sends SIGTERM to every process of the job, and the commands below inherit this.
	signal.Ignore(syscall.SIGTERM)
	state, err := b.command(ctx, "squeue", "--noheader", "--states=all", "--jobs="+b.slurmID, "--format=%T")
	if err != nil {
		return err
	}
	// A heterogeneous job has a line for each component.
	state, _, _ = strings.Cut(state, "\n")
	if state != "RUNNING" {
		// Slurm has requeued the job already, or has ended it for good, as scancel does.
		return nil
	}
	if _, err := b.command(ctx, "scontrol", "requeue", b.slurmID); err != nil {
		return err
	}
	// Slurm would make it wait two minutes. A start in the same second as this end would be refused.
	const soonest = 3 * time.Second
	_, err = b.command(ctx, "scontrol", "update", "JobId="+b.slurmID, fmt.Sprintf("StartTime=now+%d", int(max(after, soonest).Seconds())))
	warn(err)
	return nil
}
