package slurmbatch

import (
	"context"
	"fmt"
	"os/signal"
	"syscall"
	"time"
)

// requeue has Slurm run the job again after a wait, on other nodes than the faulty ones.
func (b *batch) requeue(ctx context.Context, after time.Duration, faulty []string) error {
	// Requeueing sends SIGTERM to every process of the job, and the commands below inherit this.
	signal.Ignore(syscall.SIGTERM)
	a, err := b.allocation(ctx)
	if err != nil {
		return err
	}
	if a.State != "RUNNING" && !a.TimedOut {
		// Slurm has requeued the job already, or has ended it for good, as scancel does.
		warn(b.avoid(ctx, faulty))
		return nil
	}
	if _, err := b.command(ctx, "scontrol", "requeue", b.slurmID); err != nil {
		return err
	}
	warn(b.avoid(ctx, faulty))
	// Slurm would make it wait two minutes. A start in the same second as this end would be refused.
	const soonest = 3 * time.Second
	_, err = b.command(ctx, "scontrol", "update", "JobId="+b.slurmID, fmt.Sprintf("StartTime=now+%d", int(max(after, soonest).Seconds())))
	warn(err)
	return nil
}
