package slurm

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/internal/base/words"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/job"
)

// node is what sinfo says of one node in one partition.
type node struct {
	name, state    string
	cpus, cpusBusy int
	gpus, gpusBusy int
	gpuTypes       []string
	memory         job.Bytes
}

// takesJobs reports whether Slurm would start a job on the node when it has room. A star marks one that does not answer.
func (n node) takesJobs() bool {
	return !slurmjob.Mentions(n.state, "down", "drain", "fail", "inval", "*")
}

type partition struct {
	name, availability string
	isDefault          bool
	// maxTime is 0 where there is no limit.
	maxTime time.Duration
	nodes   []node
}

// total adds up the partition's nodes.
func (p partition) total() (sum node) {
	for _, n := range p.nodes {
		sum.cpus += n.cpus
		sum.cpusBusy += n.cpusBusy
		sum.gpus += n.gpus
		sum.gpusBusy += n.gpusBusy
	}
	return sum
}

// describeDown counts the nodes that take no jobs. It is empty if all do.
func (p partition) describeDown() string {
	down := slices.DeleteFunc(slices.Clone(p.nodes), node.takesJobs)
	if len(down) == 0 {
		return ""
	}
	return words.Count(len(down), "node") + " down, drained or not answering"
}

func (p partition) describe(gpusAsked int) string {
	sum := p.total()
	text := fmt.Sprintf("%s has %s, with %d of %s in use", p.name, words.Count(len(p.nodes), "node"), sum.cpusBusy, words.Count(sum.cpus, "CPU"))
	if gpusAsked > 0 {
		text += fmt.Sprintf(" and %d of %s (%d asked)", sum.gpusBusy, words.Count(sum.gpus, "GPU"), gpusAsked)
	}
	if down := p.describeDown(); down != "" {
		text += " and " + down
	}
	return text + p.describeTime()
}

// describeLimits says what the partition can give a job at best.
func (p partition) describeLimits() string {
	var most node
	for _, n := range p.nodes {
		most.cpus = max(most.cpus, n.cpus)
		most.gpus = max(most.gpus, n.gpus)
		most.memory = max(most.memory, n.memory)
	}
	text := fmt.Sprintf("%s has %s, each with up to %s, %s of memory and %s",
		p.name, words.Count(len(p.nodes), "node"), words.Count(most.cpus, "CPU"), most.memory, words.Count(most.gpus, "GPU"))
	if types := p.gpuTypes(); len(types) > 0 {
		text += " of type " + strings.Join(types, " or ")
	}
	return text + p.describeTime()
}

// adviseOnFit says what to change in a job that can never fit in the partition, which is one of all.
func (p partition) adviseOnFit(spec *job.Spec, all []partition) string {
	for _, role := range spec.ResolvedRoles() {
		wanted := role.Resources.GPUType
		if wanted == "" || slices.Contains(p.gpuTypes(), wanted) {
			continue
		}
		if i := slices.IndexFunc(p.gpuTypes(), func(have string) bool { return strings.EqualFold(have, wanted) }); i >= 0 {
			return "write --gpu-type " + p.gpuTypes()[i]
		}
		if i := slices.IndexFunc(all, func(other partition) bool { return slices.Contains(other.gpuTypes(), wanted) }); i >= 0 {
			return "type " + wanted + " is in --queue " + all[i].name
		}
		if len(p.gpuTypes()) > 0 {
			return "it has no type " + wanted + ", so give --gpu-type one of those, or leave it out"
		}
		if p.total().gpus > 0 {
			return "its GPUs have no type, so leave out --gpu-type; a cluster may tell them apart by slurm.constraint"
		}
	}
	if p.total().gpus == 0 && slices.ContainsFunc(spec.ResolvedRoles(), func(role job.Role) bool { return role.Resources.GPUs > 0 }) {
		return "choose a --queue that has GPUs, which `stint queues` shows"
	}
	return "ask for less on each node, or choose another --queue"
}

// gpuTypes returns those of the partition's nodes, sorted.
func (p partition) gpuTypes() []string {
	var types []string
	for _, n := range p.nodes {
		types = append(types, n.gpuTypes...)
	}
	slices.Sort(types)
	return slices.Compact(types)
}

func (p partition) describeTime() string {
	if p.maxTime == 0 {
		return ""
	}
	return ", and allows " + job.Duration(p.maxTime).String()
}

// partitionFor returns the partition of that name, or the default one if queue is empty.
func partitionFor(partitions []partition, queue string) (partition, bool) {
	matches := func(p partition) bool { return p.name == queue }
	if queue == "" {
		matches = func(p partition) bool { return p.isDefault }
	}
	if i := slices.IndexFunc(partitions, matches); i >= 0 {
		return partitions[i], true
	}
	return partition{}, false
}

func partitionNames(partitions []partition) string {
	var names []string
	for _, p := range partitions {
		names = append(names, p.name)
	}
	return strings.Join(names, ", ")
}

const nodeFormat = "Partition:|,Available:|,Time:|,NodeList:|,StateLong:|,CPUsState:|,Gres:|,GresUsed:|,Memory:"

func parsePartitions(out string) []partition {
	var partitions []partition
	for f := range table(out, strings.Count(nodeFormat, ",")+1) {
		name, isDefault := strings.CutSuffix(f[0], "*")
		i := slices.IndexFunc(partitions, func(p partition) bool { return p.name == name })
		if i < 0 {
			i = len(partitions)
			partitions = append(partitions, partition{name: name, isDefault: isDefault, availability: f[1], maxTime: parseTimeLimit(f[2])})
		}
		// The CPUs are given as allocated/idle/other/total.
		cpus := strings.Split(f[5], "/")
		n := node{name: f[3], state: f[4], cpusBusy: number(cpus[0]), cpus: number(cpus[len(cpus)-1]), memory: job.Bytes(number(f[8])) * job.MiB}
		n.gpus, n.gpuTypes = parseGPUs(f[6])
		n.gpusBusy, _ = parseGPUs(f[7])
		partitions[i].nodes = append(partitions[i].nodes, n)
	}
	// sinfo's order changes from call to call.
	slices.SortFunc(partitions, func(a, b partition) int { return strings.Compare(a.name, b.name) })
	return partitions
}

func (c *cluster) partitions(ctx context.Context) ([]partition, error) {
	out, err := c.run(ctx, "sinfo", "--noheader", "--Node", "--Format="+nodeFormat)
	return parsePartitions(out), err
}

// Queues implements [driver.QueueLister]. It counts everyone's jobs, as far as the cluster shows them.
func (c *cluster) Queues(ctx context.Context) ([]job.Queue, error) {
	partitions, err := c.partitions(ctx)
	if err != nil {
		return nil, err
	}
	out, err := c.run(ctx, "squeue", "--noheader", "--array", "--states=PENDING,RUNNING", "--format=%P|%T")
	if err != nil {
		return nil, err
	}
	counts := map[[2]string]int{}
	for f := range table(out, 2) {
		for name := range strings.SplitSeq(f[0], ",") {
			counts[[2]string{name, f[1]}]++
		}
	}
	policy := c.readPolicy(ctx)
	var queues []job.Queue
	for _, p := range partitions {
		q := job.Queue{Name: p.name, Running: counts[[2]string{p.name, "RUNNING"}], Waiting: counts[[2]string{p.name, "PENDING"}]}
		quota := func(resource string, used, limit int) {
			if limit > 0 {
				q.Quotas = append(q.Quotas, job.Quota{Resource: resource, Used: float64(used), Limit: new(float64(limit))})
			}
		}
		sum := p.total()
		busy := slices.DeleteFunc(slices.Clone(p.nodes), func(n node) bool { return n.cpusBusy == 0 })
		quota("gpus", sum.gpusBusy, sum.gpus)
		quota("cpus", sum.cpusBusy, sum.cpus)
		quota("nodes", len(busy), len(p.nodes))
		var notes []string
		if p.isDefault {
			notes = append(notes, "default")
		}
		if p.availability != "up" {
			notes = append(notes, p.availability)
		}
		if down := p.describeDown(); down != "" {
			notes = append(notes, down)
		}
		asked := requestOf(&c.target.Defaults)
		asked.partitions = p.name
		notes = append(notes, policy.describeTime(asked, policy.partitionsOf(asked)[0])...)
		q.Note = strings.Join(notes, ", ")
		queues = append(queues, q)
	}
	return queues, nil
}

// Nodes implements [driver.NodeLister].
func (c *cluster) Nodes(ctx context.Context) ([]job.Node, error) {
	partitions, err := c.partitions(ctx)
	if err != nil {
		return nil, err
	}
	out, err := c.run(ctx, "squeue", "--noheader", "--states=RUNNING", "--Format=NodeList:|,tres-alloc:|,ArrayTaskID:|,UserName:|,Comment:|,tres-per-node:|,Name:")
	if err != nil {
		return nil, err
	}
	holders := parseHolders(out)
	var nodes []job.Node
	seen := map[string]bool{}
	for _, p := range partitions {
		for _, n := range p.nodes {
			if !seen[n.name] {
				seen[n.name] = true
				nodes = append(nodes, job.Node{Name: n.name, State: n.state, GPUType: strings.Join(n.gpuTypes, ","),
					GPUs: n.gpus, GPUsBusy: new(n.gpusBusy), Holders: append([]job.Holder{}, holders[n.name]...)})
			}
		}
	}
	return nodes, nil
}

func parseHolders(out string) map[string][]job.Holder {
	holders := map[string][]job.Holder{}
	for f := range table(out, 7) {
		hosts := expandHosts(f[0])
		// What a job was given over all its nodes is known only where accounting tracks GPUs.
		gpus := (trackedAmount(f[1], "gres/gpu") + len(hosts) - 1) / max(len(hosts), 1)
		if gpus <= 0 {
			gpus, _ = parseGPUs(strings.NewReplacer("gres:", "", "gres/", "", "=", ":").Replace(f[5]))
		}
		if gpus == 0 {
			continue
		}
		holder := job.Holder{Name: f[6] + " (" + f[3] + ")", GPUs: gpus}
		if id, ours := strings.CutPrefix(f[4], commentPrefix); ours && job.ValidID(id) {
			holder.Job = id
			if isNumber(f[2]) {
				holder.Job = job.TrialID(id, number(f[2]))
			}
		}
		for _, host := range hosts {
			holders[host] = append(holders[host], holder)
		}
	}
	return holders
}
