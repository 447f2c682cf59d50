package hardware

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// labelled runs its arguments, and puts the node, the job's GPUs there and the exit code before each line of their output.
const labelled = `out=$(timeout 5 "$@" 2>&1); code=$?
printf '%s\n' "$out" | while IFS= read -r line; do printf '%s|%s|%s|%s\n' "$SLURMD_NODENAME" "$CUDA_VISIBLE_DEVICES" "$code" "$line"; done`

// Nodes asks the drivers of the nodes of a Slurm job that have no agent. It is not safe for concurrent use.
type Nodes struct {
	// Own is the agent's node, which has a [Driver] of its own.
	Own string
	// Run runs a command once on each node, and returns all that they print. It must return in bounded time.
	Run func(ctx context.Context, argv []string) string

	drivers map[string]*Driver
	// answers holds each node's answer to each query of one round, so that all nodes share one step.
	answers map[string]map[string]Answer
}

// Check is [Driver.Check] for each node.
func (n *Nodes) Check(ctx context.Context) *Finding {
	n.drivers = map[string]*Driver{}
	n.answers = map[string]map[string]Answer{}
	n.ask(ctx, query(false)) // it finds the nodes
	return n.first(func(d *Driver) *Finding { return d.Check(ctx, "") })
}

// Since is [Driver.Since] for each node.
func (n *Nodes) Since(ctx context.Context) *Finding {
	clear(n.answers)
	return n.first(func(d *Driver) *Finding { return d.Since(ctx) })
}

func (n *Nodes) first(examine func(*Driver) *Finding) *Finding {
	for _, node := range slices.Sorted(maps.Keys(n.drivers)) {
		if finding := examine(n.drivers[node]); finding != nil {
			finding.Node = node
			return finding
		}
	}
	return nil
}

func (n *Nodes) ask(ctx context.Context, argv []string) map[string]Answer {
	key := strings.Join(argv, " ")
	if answers, asked := n.answers[key]; asked {
		return answers
	}
	answers := map[string]Answer{}
	n.answers[key] = answers
	for line := range strings.Lines(n.Run(ctx, append([]string{"sh", "-c", labelled, "sh"}, argv...))) {
		fields := strings.SplitN(line, "|", 4)
		if len(fields) < 4 || fields[0] == "" || fields[0] == n.Own || fields[1] == "" {
			continue
		}
		node := fields[0]
		code, _ := strconv.Atoi(fields[2]) // the shell wrote it
		answers[node] = Answer{Output: answers[node].Output + fields[3], Code: code}
		if n.drivers[node] == nil {
			run := func(ctx context.Context, argv []string) Answer { return n.ask(ctx, argv)[node] }
			n.drivers[node] = &Driver{Held: strings.Split(fields[1], ","), Run: run}
		}
	}
	return answers
}
