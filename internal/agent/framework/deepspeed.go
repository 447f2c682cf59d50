package framework

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/stintml/stint/internal/agent/launch"
)

// deepspeed is [pytorch] with DeepSpeed's own variables. The `deepspeed`
// launcher runs on every node, in the mode that needs no ssh.
func deepspeed(r *replica) (launch.Launch, error) {
	setTorchVariables(r)
	nodes := trainers(r.members)
	r.set("LOCAL_SIZE", r.procs(r.Slot.Rank))
	if !r.Plan.Spec.Nodes.Elastic() {
		r.set("CROSS_RANK", r.indexIn(nodes))
		r.set("CROSS_SIZE", len(nodes))
	}
	if _, ok := r.pythonArgs(); ok {
		return torchrun(r)
	}
	if len(r.command) == 0 || filepath.Base(r.command[0]) != "deepspeed" {
		return onceOnEachNode(r), nil
	}
	flags := []string{"--master_port=" + r.env["MASTER_PORT"]}
	if len(nodes) > 1 {
		if r.Plan.Spec.Nodes.Elastic() || !numberedFromZero(r.env["CUDA_VISIBLE_DEVICES"]) {
			return launch.Launch{}, errors.New("the deepspeed launcher can neither change size nor keep to this replica's GPUs: give the script itself as the command")
		}
		var hosts strings.Builder
		for _, node := range nodes {
			fmt.Fprintf(&hosts, "%s slots=%d\n", node.Name, r.procs(node.Rank))
		}
		hostfile, err := r.WriteTemp("hostfile", []byte(hosts.String()), 0o600)
		if err != nil {
			return launch.Launch{}, err
		}
		flags = append(flags, "--no_ssh", "--hostfile="+hostfile, "--master_addr="+r.env["MASTER_ADDR"], "--node_rank="+r.env["CROSS_RANK"])
	}
	return launch.Launch{Main: r.process(slices.Concat(r.command[:1], flags, r.command[1:])...)}, nil
}

// numberedFromZero reports whether devices are those that the launcher takes from a hostfile: 0, 1 and so on.
func numberedFromZero(devices string) bool {
	for i, device := range strings.Split(devices, ",") {
		if number, err := strconv.Atoi(device); err == nil && number != i {
			return false
		}
	}
	return true
}
