package framework

import (
	_ "embed"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

//go:embed run_torch.py
var torchRunner []byte

const (
	// elasticRestarts lets torchrun outlive many changes of size, each of which may cost it a restart.
	elasticRestarts = 1000
	// elasticFailures is how often an elastic job's workers may fail while its size stays the same.
	elasticFailures = 3
)

// pytorch runs a Python program under torchrun. Any other command, the user's
// own torchrun among them, finds the rendezvous in its environment.
func pytorch(r *replica) (launch.Launch, error) {
	setTorchVariables(r)
	if _, ok := r.pythonArgs(); !ok {
		return onceOnEachNode(r), nil
	}
	return torchrun(r)
}

// onceOnEachNode runs a command that torchrun cannot, and says so if nothing in it starts the processes that the job asked for.
func onceOnEachNode(r *replica) launch.Launch {
	procs := r.procs(r.Slot.Rank)
	launches := slices.ContainsFunc(slices.Concat(r.words(), r.command), plan.IsLauncher) || r.calls("fabric")
	if procs > 1 && !launches && r.Slot.Rank == 0 {
		fmt.Fprintf(r.Log, "stint: the command is not a Python program, so it runs once on each node, with no LOCAL_RANK. "+
			"For %d processes on each, give the Python program as the command, or have the command start it with torchrun, which needs no flags\n", procs)
	}
	return r.unchanged()
}

func trainers(members []launch.Member) []launch.Member {
	return inRoles(members, job.RoleLauncher, job.RoleMain, job.RoleWorker)
}

func setTorchVariables(r *replica) {
	r.unsetInherited("PET_")
	procs := r.procs(r.Slot.Rank)
	// Left alone, "auto" would start a process for each of the host's CPUs.
	r.set("PET_NPROC_PER_NODE", procs)
	r.set("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", int(math.Ceil(r.Plan.Spec.GracePeriod().Seconds())))
	if procs == 1 {
		r.set("LOCAL_RANK", 0)
		r.set("LOCAL_WORLD_SIZE", 1)
	}
	if r.onLoopback() {
		r.setDefault("GLOO_SOCKET_IFNAME", r.networkInterface())
	}
	nodes := trainers(r.members)
	rank := r.indexIn(nodes)
	r.set("MASTER_ADDR", nodes[0].Host)
	r.set("MASTER_PORT", nodes[0].Ports[0])
	r.set("WORLD_SIZE", len(nodes))
	r.set("RANK", rank)
	r.set("NODE_RANK", rank)
	if r.Plan.Spec.Nodes.Elastic() {
		setElasticVariables(r, nodes)
		return
	}
	r.set("PET_NNODES", len(nodes))
	r.set("PET_NODE_RANK", rank)
	r.set("PET_MASTER_ADDR", r.env["MASTER_ADDR"])
	r.set("PET_MASTER_PORT", r.env["MASTER_PORT"])
}

func setElasticVariables(r *replica, nodes []launch.Member) {
	size := r.Plan.Spec.Nodes
	fixed := len(nodes) - len(inRoles(nodes, job.RoleWorker))
	r.set("PET_NNODES", fmt.Sprintf("%d:%d", fixed+size.Min, fixed+size.Max))
	r.set("PET_RDZV_BACKEND", "c10d")
	r.set("PET_RDZV_ENDPOINT", address(nodes[0], 0))
	r.set("PET_RDZV_ID", r.JobID)
	r.set("PET_LOCAL_ADDR", r.self().Host)
	// By default each round waits 30 s for late nodes. Here a late one only causes another round.
	r.set("PET_RDZV_CONF", fmt.Sprintf("is_host=%t,last_call_timeout=3,join_timeout=%d,read_timeout=%[2]d",
		r.indexIn(nodes) == 0, int(r.Plan.Spec.StartDeadline().Seconds())))
	r.set("PET_MAX_RESTARTS", elasticRestarts)
	// A shared store would give the next rendezvous the addresses of dead workers.
	r.set("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", 1)
}

func torchrun(r *replica) (launch.Launch, error) {
	runner, err := r.WriteTemp("python/run_torch.py", torchRunner, 0o600)
	if err != nil {
		return launch.Launch{}, err
	}
	tolerated := alwaysRestarts
	switch r.env["PET_MAX_RESTARTS"] {
	case "", "0":
		tolerated = 0
	case strconv.Itoa(elasticRestarts):
		tolerated = elasticFailures
	}
	return underLauncher(r, []string{r.command[0], runner}, worker{}, tolerated)
}

// underLauncher has a launcher start the command through the agent.
func underLauncher(r *replica, launcher []string, w worker, tolerated int) (launch.Launch, error) {
	watch, err := watchFailures(r.temp("failures"), tolerated)
	if err != nil {
		return launch.Launch{}, err
	}
	w.Argv = r.command
	w.Failures = watch.path
	argv, err := w.save(r)
	if err != nil {
		watch.close()
		return launch.Launch{}, err
	}
	result := watch.launch(r.process(slices.Concat(launcher, argv)...))
	result.Main.Forwards = len(r.wrapper) == 0
	result.OnMembers = func([]launch.Member) error {
		watch.resetCount()
		return nil
	}
	return result, nil
}
