package slurmbatch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/internal/storage/remote"
)

// ask runs one of Slurm's commands, again while the controller is busy.
func (b *batch) ask(ctx context.Context, argv ...string) (string, error) {
	const tries = 8
	for try, pause := 1, 250*time.Millisecond; ; try, pause = try+1, pause*2 {
		var stdout bytes.Buffer
		var stderr remote.Tail
		code, err := b.tree.Run(ctx, remote.Command{Argv: argv, Inherit: slurmjob.CommandEnvironment(), Stdout: &stdout, Stderr: &stderr})
		if err != nil || code == 0 {
			return strings.TrimSpace(stdout.String()), err
		}
		if try == tries || !slurmjob.Busy(stderr.String()) {
			return "", errors.New(argv[0] + ": " + stderr.String())
		}
		if err := backoff.Sleep(ctx, pause); err != nil {
			return "", err
		}
	}
}

// nodeAddress returns the address that Slurm has for a node, whose name need not resolve.
func (b *batch) nodeAddress(ctx context.Context, node string) string {
	description, err := b.ask(ctx, "scontrol", "--oneliner", "show", "node", node)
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
	state, err := b.ask(ctx, "squeue", "--noheader", "--states=all", "--jobs="+b.slurmID, "--format=%T")
	if err != nil {
		return err
	}
	// Otherwise Slurm has requeued the job already, or has ended it, as scancel does, for good.
	if first, _, _ := strings.Cut(state, "\n"); first != "RUNNING" { // a heterogeneous job has a line for each component
		return nil
	}
	if _, err := b.ask(ctx, "scontrol", "requeue", b.slurmID); err != nil {
		return err
	}
	// Slurm would make it wait two minutes. A start in the same second as this end would be refused.
	const soonest = 3 * time.Second
	_, err = b.ask(ctx, "scontrol", "update", "JobId="+b.slurmID, fmt.Sprintf("StartTime=now+%d", int(max(after, soonest).Seconds())))
	warn(err)
	return nil
}
