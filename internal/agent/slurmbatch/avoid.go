package slurmbatch

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/stintml/stint/internal/protocol/slurmjob"
)

// placement is what a job, or one component of a heterogeneous job, asks of its nodes.
type placement struct {
	slurmID, partition string
	nodes              int
	// excluded and required are lists of hosts, such as n[1-3],n7.
	excluded, required string
}

// without returns the list of excluded hosts with some more. The user's own stay in it.
func (p placement) without(nodes []string) string {
	return strings.Trim(p.excluded+","+strings.Join(nodes, ","), ",")
}

func (b *batch) placements(ctx context.Context) ([]placement, error) {
	out, err := b.command(ctx, "squeue", "--noheader", "--states=all", "--jobs="+b.slurmID, "--format=%i|%P|%D|%x|%n")
	var all []placement
	for line := range strings.Lines(out) {
		if f := strings.Split(strings.TrimSpace(line), "|"); len(f) == 5 {
			nodes, _ := strconv.Atoi(f[2]) // with 0, the job is taken to fit
			all = append(all, placement{slurmID: f[0], partition: f[1], nodes: nodes, excluded: b.withoutSuspects(ctx, f[3]), required: f[4]})
		}
	}
	return all, err
}

// withoutSuspects takes out of a list of hosts those that an earlier attempt excluded on a guess.
func (b *batch) withoutSuspects(ctx context.Context, hosts string) string {
	if hosts == "" || len(b.suspects) == 0 {
		return hosts
	}
	out, err := b.command(ctx, "scontrol", "show", "hostnames", hosts)
	if err != nil {
		warn(err)
		return hosts
	}
	return strings.Join(slices.DeleteFunc(strings.Fields(out), func(node string) bool { return slices.Contains(b.suspects, node) }), ",")
}

// withSuspects adds to the faulty nodes as many of the suspects as the job can do without.
func (b *batch) withSuspects(ctx context.Context, faulty []string) []string {
	for n := len(b.suspects); n > 0; n-- {
		if nodes := slices.Concat(faulty, b.suspects[:n]); b.fitsWithout(ctx, nodes) {
			return nodes
		}
	}
	return faulty
}

// avoid keeps the job's next attempts off some nodes. Slurm allows that only once the job is back in the queue.
func (b *batch) avoid(ctx context.Context, nodes []string) error {
	if len(nodes) == 0 {
		return nil
	}
	placements, err := b.placements(ctx)
	for _, p := range placements {
		if err == nil {
			_, err = b.command(ctx, "scontrol", "update", "JobId="+p.slurmID, "ExcNodeList="+p.without(nodes))
		}
	}
	if err != nil {
		return fmt.Errorf("the next attempt may run on %s again: %w", strings.Join(nodes, ", "), err)
	}
	return nil
}

// fitsWithout reports whether the job could ever run without some nodes. Slurm would keep one that
// cannot in its queue for ever. If Slurm gives no clear answer, the job is taken to fit.
func (b *batch) fitsWithout(ctx context.Context, nodes []string) bool {
	if len(nodes) == 0 {
		return true
	}
	placements, err := b.placements(ctx)
	warn(err)
	if len(placements) == 0 {
		return true
	}
	if len(placements) > 1 && !b.enoughNodes(ctx, placements, nodes) {
		return false
	}
	first := placements[0]
	err = b.testSubmit(ctx, "--partition="+first.partition, "--exclude="+first.without(nodes))
	if err == nil {
		return true
	}
	// The second is the answer for a node that is both required and excluded.
	refused := slurmjob.Mentions(err.Error(), "node configuration is not available") ||
		(first.required != "" && slurmjob.Mentions(err.Error(), "invalid node name"))
	return !refused
}

// testSubmit asks Slurm whether it would take the job's script with further options, and submits nothing.
func (b *batch) testSubmit(ctx context.Context, options ...string) error {
	script, err := os.CreateTemp("", "stint-script-")
	if err != nil {
		return err
	}
	defer os.Remove(script.Name())
	defer script.Close()
	if _, err := b.command(ctx, "scontrol", "write", "batch_script", os.Getenv("SLURM_JOB_ID"), script.Name()); err != nil {
		return err
	}
	_, err = b.command(ctx, slices.Concat([]string{"sbatch", "--test-only"}, options, []string{script.Name()})...)
	return err
}

// enoughNodes counts the nodes for a heterogeneous job. Slurm judges each component alone, though no two may share a node.
func (b *batch) enoughNodes(ctx context.Context, placements []placement, faulty []string) bool {
	var partitions []string
	needed := 0
	for _, p := range placements {
		partitions = append(partitions, p.partition)
		needed += p.nodes
	}
	out, err := b.command(ctx, "sinfo", "--noheader", "--Node", "--partition="+strings.Join(partitions, ","), "--format=%N")
	if err != nil || out == "" {
		return true
	}
	nodes := slices.Compact(slices.Sorted(strings.FieldsSeq(out)))
	return len(slices.DeleteFunc(nodes, func(node string) bool { return slices.Contains(faulty, node) })) >= needed
}
