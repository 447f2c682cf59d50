//go:build e2e

package frameworks

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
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
			start(t).runTemplate(c.template, "--conda", conda(c.conda)).exits(0).prints(c.want)
		})
	}
}

func TestDeepSpeed(t *testing.T) {
	t.Parallel()
	for name, command := range map[string][]string{"script": {"--", "quick.py"}, "own launcher": {"--", "deepspeed", "quick.py"}} {
		t.Run(name, func(t *testing.T) {
			p := slowProject(t)
			p.onPath(filepath.Join(os.Getenv("STINT_TESTBED"), "deepspeed", "bin"))
			// On CPUs DeepSpeed would first compile an optional extension, which takes minutes.
			p.write("quick.py", "import deepspeed.ops\ndeepspeed.ops.__compatible_ops__ = {}\nimport train\n")
			p.runTemplate("deepspeed", command...).exits(0).prints("[worker-0] weight=1.50 processes=2")
		})
	}
}

func TestSparkRunsTasksOnEveryNode(t *testing.T) {
	p := slowProject(t)
	p.run("--conda", conda("spark"), "--framework", "spark", "--role", "main=1", "--role", "worker=2", "--procs-per-node", "1",
		"--", "python", "-m", strings.TrimSuffix(p.fixture("spark_nodes.py"), ".py")).exits(0).prints("ranks=['1', '2']")
}

func TestOwnRolesRunTheirCommandAndAreStoppedWithTheChief(t *testing.T) {
	p := newProject(t)
	p.write("job.yaml", `
framework: jax
command: |
  until [ -e "$STINT_CHECKPOINT_DIR/up" ]; do sleep 0.05; done
  echo "process $JAX_PROCESS_ID of $JAX_NUM_PROCESSES"
roles:
  - {name: worker, count: 2}
  - name: cache
    env: {PORT: 6379}
    command: echo "port $PORT, process ${JAX_PROCESS_ID:-none}"; touch "$STINT_CHECKPOINT_DIR/up"; sleep 600
`)
	p.run("-f", "job.yaml").exits(0).prints("[worker-1] process 1 of 2", "[cache-0] port 6379, process none")
}

func TestWrongCombinationsAreRefusedBeforeAnythingStarts(t *testing.T) {
	p := newProject(t)
	for flags, want := range map[string]string{
		"--framework pytorch --role ps=1":           "belongs to tensorflow",
		"--framework pytorch --nodes 4:2":           "MIN is over MAX",
		"--framework mpi --nodes 2:4":               "an elastic job needs",
		"--framework jax --procs-per-node 2":        "one process on each node",
		"--framework pytorch --role trainer=2":      "the job has none of them",
		"--procs-per-node 2":                        "needs a --framework",
		"--framework pytroch":                       "unknown framework",
		"--framework pytorch --role main=2":         "is the chief",
		"--nodes 2 --role worker=3 --framework mpi": "both count the workers",
	} {
		p.run(append(strings.Fields(flags), "--", "true")...).exits(125).prints(want)
	}
	p.stint("ls", "-o", "json").exits(0).prints("[]")

	p.run("-d", "--nodes", "2", "--", "sleep", "600").exits(0)
	p.stint("scale", jobID, "3").exits(1).prints("MIN:MAX")
}

func TestInit(t *testing.T) {
	p := newProject(t)
	p.stint("init", "--list").exits(0).prints("pytorch", "notebook", "dask")
	p.write("Dockerfile", "mine")
	p.stint("init", "dask").exits(1).prints("Dockerfile", "--force")
	p.exec("ls", "-A").omits("job.yaml")
	p.stint("init", "dask", "--force").exits(0)
	p.exec("cat", "Dockerfile", "environment.yml", "main.py", "job.yaml").exits(0).omits("mine")
	p.stint("init", "--dir", "new/folder").exits(0)
	p.exec("ls", "new/folder/job.yaml").exits(0)
}
