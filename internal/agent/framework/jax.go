package framework

import (
	"strconv"
	"strings"

	"github.com/stintml/stint/internal/agent/launch"
)

// jax sets what jax.distributed.initialize needs. It reads the number of processes and its own through adapters.py.
func jax(r *replica) (launch.Launch, error) {
	nodes := trainers(r.members)
	r.set("JAX_COORDINATOR_ADDRESS", address(nodes[0], 0))
	if r.onLoopback() {
		r.set("JAX_COORDINATOR_BIND_ADDRESS", address(nodes[0], 0))
	}
	r.set("JAX_NUM_PROCESSES", len(nodes))
	r.set("JAX_PROCESS_ID", r.indexIn(nodes))
	// Where JAX recognises a scheduler, it takes each process to have one GPU.
	var devices []string
	for i := range r.Resources().GPUs {
		devices = append(devices, strconv.Itoa(i))
	}
	if len(devices) > 0 {
		r.set("JAX_LOCAL_DEVICE_IDS", strings.Join(devices, ","))
	}
	return r.unchanged(), nil
}
