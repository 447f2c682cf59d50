//go:build e2e

package kubernetes

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/testbed/cluster"
)

// runStarter runs what `stint init` writes, in two pods. Its result depends on the data of every process.
func (u *user) runStarter(template, image string, flags ...string) string {
	u.Helper()
	u.stint("init", template)
	return u.stint(append([]string{"run", "-f", "job.yaml", "--image", cluster.Image(image), "-e", "OMP_NUM_THREADS=1"}, flags...)...)
}

func TestFrameworkPyTorch(t *testing.T) {
	u := newUser(t)
	u.contains(u.runStarter("pytorch", "pytorch"), "[worker-0] weight=1.50 processes=2")
}

func TestFrameworkMPI(t *testing.T) {
	u := newUser(t)
	u.contains(u.runStarter("mpi", "openmpi"), "[worker-0] pi=3.141593 processes=4")
}

func TestFrameworkMPIKnowsItsNodesAndBlamesTheRightOne(t *testing.T) {
	slow(t)
	u := newUser(t)
	u.write("fail.py", `
import os
from mpi4py import MPI
world = MPI.COMM_WORLD
sizes = world.gather(world.Split_type(MPI.COMM_TYPE_SHARED).size, root=3)
if world.rank == 3:
    print(f"neighbours={sizes}")
    os._exit(42)
world.barrier()
`)
	run := u.start("run", "--id", "three", "--image", cluster.Image("openmpi"), "--framework", "mpi", "--nodes", "3", "--procs-per-node", "2", "--", "fail.py").exits(42)
	u.contains(run.stdout.String(), "[worker-1] neighbours=[2, 2, 2, 2, 2, 2]")
	for _, r := range u.get("three").Replicas {
		u.equal(r.State == job.Failed, r.Name == "worker-1")
	}
}

func needsAllFrameworks(t *testing.T) {
	if os.Getenv("STINT_TEST_ALL_FRAMEWORKS") == "" {
		t.Skip("make e2e-frameworks makes the image and runs this")
	}
}

func TestFrameworkMPICH(t *testing.T) {
	needsAllFrameworks(t)
	u := newUser(t)
	// Restricted pods may not read each other's memory, and UCX takes pods of one machine to share it.
	u.contains(u.runStarter("mpi", "mpich", "-e", "MPIR_CVAR_CH4_CMA_ENABLE=0", "-e", "UCX_TLS=tcp,self"), "[worker-0] pi=3.141593 processes=4")
}

func TestFrameworkTensorFlow(t *testing.T) {
	needsAllFrameworks(t)
	u := newUser(t)
	u.contains(u.runStarter("tensorflow", "tensorflow"), "[worker-0] weight=1.50 processes=2", "[worker-1] weight=1.50 processes=2")
}

// The pods share no disk, so the checkpoint is on rank 0's alone.
func TestFrameworkElasticPyTorchWithNoStorage(t *testing.T) {
	slow(t)
	u := newUser(t)
	id := u.submit(u.withExample("--framework", "pytorch", "--nodes", "2:3", "--", "train.py", "--epochs", "10000", "--pause", "1")...)
	lastLine := func() string { return u.stint("logs", id, "--rank", "0", "--tail", "1") }
	u.eventually(lastLine, "world=2")
	u.stint("scale", id, "3")
	u.eventually(lastLine, "world=3")
	u.stint("scale", id, "-1")
	u.eventually(lastLine, "world=2")
	if log := u.stint("logs", id); strings.Count(log, "epoch=1 ") != 1 {
		t.Errorf("training did not go on from its checkpoint:\n%s", log)
	}
	u.stint("cancel", id)
}

func TestAWorkerThatJoinsAgainIsFollowedInItsNewPod(t *testing.T) {
	slow(t)
	u := newUser(t)
	u.write("join.py", `
import time, torch.distributed as dist
dist.init_process_group("gloo")
print("joined", dist.get_world_size(), flush=True)
while True:
    dist.barrier()
    time.sleep(0.5)`)
	run := u.start("run", "--id", "pair", "--image", cluster.Image("pytorch"), "--framework", "pytorch", "--nodes", "1:2", "--grace", "1s", "--", "join.py")
	joins := func(text string, times int) {
		u.eventually(func() string {
			return fmt.Sprint(strings.Count(run.stdout.String(), text) == times, "\n", &run.stdout, &run.stderr)
		}, "true\n")
	}
	for i := 1; i <= 2; i++ {
		if i > 1 {
			u.stint("scale", "pair", "1")
		}
		joins("joined 1", i)
		u.stint("scale", "pair", "2")
		joins("[worker-1] joined 2", i)
	}
	u.stint("cancel", "pair")
	run.exits(job.ExitCancelled)
}
