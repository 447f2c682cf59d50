package slurmbatch

import (
	"context"
	"errors"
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

func (b *batch) allocation(ctx context.Context) (slurmjob.Allocation, error) {
	out, err := b.command(ctx, slurmjob.AllocationQuery(b.slurmID)...)
	if err != nil {
		return slurmjob.Allocation{}, err
	}
	return slurmjob.ParseAllocation(out)
}
