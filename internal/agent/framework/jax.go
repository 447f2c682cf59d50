package framework

import "github.com/stintml/stint/internal/agent/launch"

// jax sets what jax.distributed.initialize needs. It reads the address by
// itself; the script passes the other two.
func jax(r *replica) (launch.Launch, error) {
	nodes := trainers(r.members)
	r.set("JAX_COORDINATOR_ADDRESS", address(nodes[0], 0))
	if r.onLoopback() {
		r.set("JAX_COORDINATOR_BIND_ADDRESS", address(nodes[0], 0))
	}
	r.set("JAX_NUM_PROCESSES", len(nodes))
	r.set("JAX_PROCESS_ID", r.indexIn(nodes))
	return r.unchanged(), nil
}
