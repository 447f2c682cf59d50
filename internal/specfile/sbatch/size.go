package sbatch

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/stintml/stint/job"
)

// Size is what some options ask for. A field is 0 where they leave it to the cluster.
type Size struct {
	Nodes        int
	TasksPerNode int
	// PerNode is what each node needs, for all its tasks.
	PerNode job.Resources
}

// Size adds up the options of the first component. It ignores a value that [CheckValue] refuses.
func (o Options) Size() Size {
	count := func(name string) int { return leadingCount(o.Value(name)) }
	bytes := func(name string) job.Bytes {
		size, _ := ParseSize(o.Value(name))
		return size
	}
	size := Size{Nodes: count("nodes"), TasksPerNode: count("ntasks-per-node")}
	if size.Nodes == 0 && size.TasksPerNode > 0 && count("ntasks") > size.TasksPerNode {
		size.Nodes = divideUp(count("ntasks"), size.TasksPerNode)
	}
	nodes := max(size.Nodes, 1)
	// With both, --ntasks-per-node is only the most that a node may get.
	size.TasksPerNode = cmp.Or(divideUp(count("ntasks"), nodes), size.TasksPerNode)
	node := &size.PerNode
	node.GPUs, node.GPUType = o.gpusPerNode(nodes, max(size.TasksPerNode, 1))
	size.TasksPerNode = cmp.Or(size.TasksPerNode, min(count("ntasks-per-gpu")*node.GPUs, largest))

	perTask := max(size.TasksPerNode, 1) * count("cpus-per-task")
	cpus := min(max(cmp.Or(perTask, count("cpus-per-gpu")*node.GPUs, size.TasksPerNode), count("mincpus")), largest)
	node.CPUs = float64(cpus)
	times := func(each job.Bytes, n int) job.Bytes { return min(each, 1<<38) * job.Bytes(n) }
	node.Memory = cmp.Or(bytes("mem"), times(bytes("mem-per-cpu"), max(cpus, 1)), times(bytes("mem-per-gpu"), node.GPUs))
	node.Disk = bytes("tmp")
	return size
}

func (o Options) gpusPerNode(nodes, tasks int) (count int, kind string) {
	gres, _ := SplitGres(o.Value("gres"))
	if count, kind = parseGPUs(cmp.Or(o.Value("gpus-per-node"), o.Value("gpus-per-socket"), gres)); count > 0 {
		return count, kind
	}
	if count, kind = parseGPUs(o.Value("gpus")); count > 0 {
		return divideUp(count, nodes), kind
	}
	count, kind = parseGPUs(o.Value("gpus-per-task"))
	return min(count*tasks, largest), kind
}

// SplitGres separates the GPUs in a value of --gres, as a list of [TYPE:]COUNT, from the other resources.
func SplitGres(gres string) (gpus string, others []string) {
	var found []string
	for item := range strings.SplitSeq(gres, ",") {
		name, rest, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(item, "gres:"), "gres/"), ":")
		if name == "gpu" {
			found = append(found, cmp.Or(rest, "1"))
		} else if item != "" {
			others = append(others, item)
		}
	}
	return strings.Join(found, ","), others
}

// parseGPUs adds up a list of [TYPE:]COUNT, and returns the first type.
func parseGPUs(list string) (total int, kind string) {
	for item := range strings.SplitSeq(list, ",") {
		colon := strings.LastIndexByte(item, ':')
		count, ok := parseCount(item[colon+1:])
		name := item[:max(colon, 0)]
		if !ok {
			name = item
			count = min(len(item), 1)
		}
		total = min(total+count, largest)
		kind = cmp.Or(kind, name)
	}
	return total, kind
}

// leadingCount reads the first number of a value such as 2 or 2-4, and gives 0 if there is none.
func leadingCount(text string) int {
	first, _, _ := strings.Cut(strings.ReplaceAll(text, ",", "-"), "-")
	if n, ok := parseCount(first); ok {
		return n
	}
	return 0
}

func divideUp(a, b int) int { return (a + b - 1) / b }

// CheckValue refuses a malformed value of an option that stint acts on. The rest is for sbatch to judge.
func CheckValue(option string) (err error) {
	name, value := Split(option)
	switch name {
	case "nodes", "ntasks", "ntasks-per-node", "ntasks-per-gpu", "cpus-per-task", "cpus-per-gpu":
		if _, notNumber := strconv.Atoi(value); leadingCount(value) == 0 || name != "nodes" && notNumber != nil {
			err = fmt.Errorf("%q is no whole number from 1", value)
		}
	case "gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket":
		if _, ok := parseCount(value[strings.LastIndexAny(value, ":,")+1:]); !ok && !isName(value) {
			err = fmt.Errorf("%q is no number of GPUs: write N or TYPE:N", value)
		}
	case "mem", "mem-per-cpu", "mem-per-gpu", "tmp":
		_, err = ParseSize(value)
	case "time":
		_, err = ParseTime(value)
	case "array":
		_, err = ParseArray(value)
	case "open-mode":
		if value != "append" && value != "truncate" {
			err = fmt.Errorf("%q is neither append nor truncate", value)
		}
	}
	if err != nil && strings.Contains(value, "$") {
		return fmt.Errorf("%w; an #SBATCH line expands no variable", err)
	}
	return err
}

// isName reports whether text could be a type of GPU, which without a count means one.
func isName(text string) bool { return text != "" && !strings.ContainsAny(text, "$=: ") }
