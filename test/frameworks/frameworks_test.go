//go:build e2e

package frameworks

import (
	"strings"
	"testing"

	"github.com/stintml/stint/test/harness"
)

// Each starter's result depends on the data of every process, so a node that trained alone would show.
func TestStartersComputeAcrossNodes(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, template, conda, want string
		short                       bool
	}{
		{"PyTorch", "pytorch", "pytorch", "[worker-0] weight=1.50 processes=2", true},
		{"OpenMPI", "mpi", "openmpi", "[worker-0] pi=3.141593 processes=4", true},
		{"MPICH", "mpi", "mpich", "[worker-0] pi=3.141593 processes=4", false},
		{"TensorFlow", "tensorflow", "tensorflow", "[worker-1] weight=1.50 processes=2", false},
		{"ParameterServer", "tensorflow-ps", "tensorflow", "[main-0] sum=210 on /job:ps/", false},
		{"Horovod", "horovod", "horovod", "[worker-0] weight=1.50 processes=2", false},
		{"JAX", "jax", "jax", "[worker-1] weight=1.50 processes=2", false},
		{"Dask", "dask", "dask", "[worker-0] sum=333833500 workers=2", false},
		{"Spark", "spark", "spark", "[worker-0] sum=333833500", false},
	} {
		t.Run(c.name, func(t *testing.T) {
			start := slowProject
			if c.short {
				start = newProject
			}
			start(t).runTemplate(c.template, "--conda", harness.Conda(c.conda)).Exits(0).Prints(c.want)
		})
	}
}

func TestDeepSpeed(t *testing.T) {
	t.Parallel()
	for name, command := range map[string][]string{"script": {"--", "quick.py"}, "own launcher": {"--", "deepspeed", "quick.py"}} {
		t.Run(name, func(t *testing.T) {
			p := slowProject(t)
			p.OnPath(harness.Testbed("deepspeed", "bin"))
			// On CPUs DeepSpeed would first compile an optional extension, which takes minutes.
			p.Write("quick.py", "import deepspeed.ops\ndeepspeed.ops.__compatible_ops__ = {}\nimport train\n")
			p.runTemplate("deepspeed", command...).Exits(0).Prints("[worker-0] weight=1.50 processes=2")
		})
	}
}

func TestSparkRunsTasksOnEveryNode(t *testing.T) {
	p := slowProject(t)
	p.run("--conda", harness.Conda("spark"), "--framework", "spark", "--role", "main=1", "--role", "worker=2", "--procs-per-node", "1",
		"--", "python", "-m", strings.TrimSuffix(p.fixture("spark_nodes.py"), ".py")).Exits(0).Prints("ranks=['1', '2']")
}
