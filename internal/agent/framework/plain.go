package framework

import (
	"slices"
	"strconv"
	"strings"

	"github.com/stintml/stint/internal/agent/launch"
)

// plain is for a job with no framework. Its command runs unchanged on each node, and finds the variables of the libraries that
// start their own processes. RANK, LOCAL_RANK and WORLD_SIZE stay unset, since they tell a library that it has been launched.
func plain(r *replica) (launch.Launch, error) {
	nodes := trainers(r.members)
	rank := r.indexIn(nodes)
	if len(nodes) < 2 || rank < 0 || r.asksForOneNode() {
		return r.unchanged(), nil
	}
	r.setDefault("MASTER_ADDR", nodes[0].Host)
	r.setDefault("MASTER_PORT", strconv.Itoa(nodes[0].Ports[0]))
	r.setDefault("NODE_RANK", strconv.Itoa(rank))

	r.setDefault("PET_NNODES", strconv.Itoa(len(nodes)))
	r.setDefault("PET_NPROC_PER_NODE", strconv.Itoa(r.procs(r.Slot.Rank)))
	r.setDefault("PET_NODE_RANK", r.env["NODE_RANK"])
	r.setDefault("PET_MASTER_ADDR", r.env["MASTER_ADDR"])
	r.setDefault("PET_MASTER_PORT", r.env["MASTER_PORT"])
	r.setDefault("PET_LOCAL_ADDR", r.self().Host)

	r.setDefault("JAX_COORDINATOR_ADDRESS", address(nodes[0], 1))
	r.setDefault("JAX_NUM_PROCESSES", strconv.Itoa(len(nodes)))
	r.setDefault("JAX_PROCESS_ID", strconv.Itoa(rank))
	return r.unchanged(), nil
}

// asksForOneNode reports whether the command tells its launcher to keep to this node, so that each node works by itself.
func (r *replica) asksForOneNode() bool {
	words := slices.Concat(r.words(), r.command)
	for i, word := range words {
		flag, value, joined := strings.Cut(strings.ReplaceAll(word, "_", "-"), "=")
		if !joined && i+1 < len(words) {
			value = words[i+1]
		}
		countsNodes := slices.Contains([]string{"--nnodes", "--num-nodes", "--num-machines"}, flag)
		if flag == "--standalone" || countsNodes && slices.Contains([]string{"1", "1:1"}, strings.Trim(value, `"'`)) {
			return true
		}
	}
	return false
}

// ForgetPeers removes the variables that describe a job's nodes, from the environment of another job that it submits.
func ForgetPeers(env map[string]string) {
	for _, name := range []string{
		"MASTER_ADDR", "MASTER_PORT", "NODE_RANK",
		"PET_NNODES", "PET_NPROC_PER_NODE", "PET_NODE_RANK", "PET_MASTER_ADDR", "PET_MASTER_PORT", "PET_LOCAL_ADDR",
		"JAX_COORDINATOR_ADDRESS", "JAX_COORDINATOR_BIND_ADDRESS", "JAX_NUM_PROCESSES", "JAX_PROCESS_ID", "JAX_LOCAL_DEVICE_IDS",
	} {
		delete(env, name)
	}
}
