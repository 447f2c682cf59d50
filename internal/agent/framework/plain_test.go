package framework

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

func onTwoNodes(command ...string) plan.Plan {
	return plan.Plan{Spec: job.Spec{Nodes: job.Nodes{Min: 2, Max: 2}, Resources: job.Resources{GPUs: 4}, Command: job.Args(command...)}}
}

func wantVariables(t *testing.T, env map[string]string, pairs string) {
	t.Helper()
	for name, want := range envvars.Parse(strings.Fields(pairs)) {
		if env[name] != want {
			t.Errorf("%s=%q, want %q", name, env[name], want)
		}
	}
}

func TestVariablesWithoutAFramework(t *testing.T) {
	const none = "MASTER_ADDR= MASTER_PORT= NODE_RANK= PET_NNODES= JAX_PROCESS_ID="
	for name, c := range map[string]struct {
		command, inherited, want string
	}{
		"all are set but those of a launched process": {
			"python train.py", "",
			"MASTER_ADDR=host0 MASTER_PORT=100 NODE_RANK=1 PET_NNODES=2 PET_NODE_RANK=1 PET_NPROC_PER_NODE=4 PET_MASTER_PORT=100 " +
				"JAX_COORDINATOR_ADDRESS=host0:101 JAX_NUM_PROCESSES=2 JAX_PROCESS_ID=1 RANK= LOCAL_RANK= WORLD_SIZE=",
		},
		"the user's values win":     {"torchrun train.py", "MASTER_PORT=7 PET_NPROC_PER_NODE=1", "MASTER_PORT=7 PET_MASTER_PORT=7 PET_NPROC_PER_NODE=1"},
		"a count of several nodes":  {"torchrun --nnodes 12 train.py", "", "PET_NODE_RANK=1"},
		"standalone":                {"torchrun --standalone train.py", "", none},
		"torchrun as a module":      {"python -m torch.distributed.run --nnodes=1 train.py", "", none},
		"accelerate on one machine": {"accelerate launch --num_machines 1 train.py", "", none},
		"a default for PYTHONPATH":  {"sh -c PYTHONPATH=${PYTHONPATH:-src}", "", "PYTHONPATH= NODE_RANK=1"},
	} {
		t.Run(name, func(t *testing.T) {
			result, _ := planned(t, onTwoNodes(strings.Fields(c.command)...), 1, envvars.Parse(strings.Fields(c.inherited)))
			wantVariables(t, result.Main.Env, c.want)
		})
	}
	for name, change := range map[string]func(*plan.Plan){
		"one node":         func(p *plan.Plan) { p.Spec.Nodes = job.Nodes{} },
		"an operator":      func(p *plan.Plan) { p.Site.Operator = true },
		"an sbatch script": func(p *plan.Plan) { p.Spec.Sbatch = &job.Sbatch{} },
	} {
		t.Run(name, func(t *testing.T) {
			p := onTwoNodes("./train")
			change(&p)
			result, _ := planned(t, p, 0, nil)
			wantVariables(t, result.Main.Env, none+" PYTHONPATH=")
		})
	}
}

func TestAJobDoesNotPassItsPeersToAnother(t *testing.T) {
	result, _ := planned(t, onTwoNodes("./train"), 1, nil)
	ForgetPeers(result.Main.Env)
	for name := range result.Main.Env {
		if name != "PATH" && name != "PYTHONPATH" && name != "TOKEN" {
			t.Errorf("%s is left", name)
		}
	}
}

func TestJAXGetsEveryGPU(t *testing.T) {
	p := onTwoNodes("./train")
	p.Spec.Framework = job.JAX
	result, _ := planned(t, p, 1, nil)
	wantVariables(t, result.Main.Env, "JAX_LOCAL_DEVICE_IDS=0,1,2,3")
}

func TestInterfaceYieldsToTheUser(t *testing.T) {
	choose := func(env map[string]string) (chosen map[string]string, loopback string) {
		p := onTwoNodes("./train")
		r := &replica{Replica: &launch.Replica{Plan: &p}, env: env, members: []launch.Member{{Host: launch.Loopback}, {Rank: 1, Host: launch.Loopback}}}
		setInterface(r)
		return env, r.networkInterface()
	}
	home := t.TempDir()
	env, loopback := choose(map[string]string{"HOME": home, "NCCL_SOCKET_IFNAME": "ib0"})
	wantVariables(t, env, "NCCL_SOCKET_IFNAME=ib0 GLOO_SOCKET_IFNAME="+loopback)

	if err := os.WriteFile(filepath.Join(home, ".nccl.conf"), []byte("NCCL_DEBUG=WARN\nNCCL_SOCKET_IFNAME==ib0\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	env, _ = choose(map[string]string{"HOME": home, "GLOO_SOCKET_IFNAME": "eth7"})
	wantVariables(t, env, "NCCL_SOCKET_IFNAME= GLOO_SOCKET_IFNAME=eth7")

	interfaces := []net.Interface{{Name: "eth1"}, {Name: "eth10"}}
	if got := ncclName("eth1", interfaces) + " " + ncclName("eth10", interfaces); got != "=eth1 eth10" {
		t.Errorf("NCCL would be given %q", got)
	}
}

// The real libraries are in the end-to-end suites. This one stands for a release that has lost a name.
func TestAnUnknownReleaseStillImports(t *testing.T) {
	result, node := planned(t, onTwoNodes("./train"), 1, map[string]string{"STINT_NODES": "2"})
	if err := launch.WriteFile(node.Abs("accelerate/commands/utils.py"), []byte("print('imported')"), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), "python3", "-c", "import accelerate.commands.utils")
	cmd.Dir = node.WorkDir
	cmd.Env = envvars.List(result.Main.Env)
	out, err := cmd.CombinedOutput()
	if err != nil || !strings.Contains(string(out), "imported") || !strings.Contains(string(out), "could not be told of the job's nodes") {
		t.Errorf("%v: %s", err, out)
	}
}
