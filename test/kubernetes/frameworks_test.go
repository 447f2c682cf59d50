//go:build e2e

package kubernetes

import (
	"os"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/cluster"
)

// runStarter runs what `stint init` writes, in two pods. Its result depends on the data of every process.
func (u *user) runStarter(template, image string, flags ...string) string {
	u.Helper()
	u.Stint("init", template)
	return u.Stint(append([]string{"run", "-f", "job.yaml", "--image", cluster.Image(image), "-e", "OMP_NUM_THREADS=1"}, flags...)...)
}

func TestFrameworkPyTorch(t *testing.T) {
	u := newUser(t)
	u.Contains(u.runStarter("pytorch", "pytorch", someCPU), "[worker-0] weight=1.50 processes=2")
}

func TestFrameworkMPI(t *testing.T) {
	u := newUser(t)
	u.Contains(u.runStarter("mpi", "openmpi"), "[worker-0] pi=3.141593 processes=4")
}

func TestFrameworkMPIKnowsItsNodesAndBlamesTheRightOne(t *testing.T) {
	harness.Slow(t)
	u := newUser(t)
	u.Write("fail.py", `
import os
from mpi4py import MPI
world = MPI.COMM_WORLD
sizes = world.gather(world.Split_type(MPI.COMM_TYPE_SHARED).size, root=3)
if world.rank == 3:
    print(f"neighbours={sizes}")
    os._exit(42)
world.barrier()
`)
	run := u.Try("run", "--id", "three", "--image", cluster.Image("openmpi"), "--framework", "mpi", "--nodes", "3", "--procs-per-node", "2", "--", "fail.py").Exits(42)
	u.Contains(run.Stdout, "[worker-1] neighbours=[2, 2, 2, 2, 2, 2]")
	for _, r := range u.Get("three").Replicas {
		u.Equal(r.State == job.Failed, r.Name == "worker-1")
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
	u.Contains(u.runStarter("mpi", "mpich", "-e", "MPIR_CVAR_CH4_CMA_ENABLE=0", "-e", "UCX_TLS=tcp,self"), "[worker-0] pi=3.141593 processes=4")
}

func TestFrameworkTensorFlow(t *testing.T) {
	needsAllFrameworks(t)
	u := newUser(t)
	u.Contains(u.runStarter("tensorflow", "tensorflow"), "[worker-0] weight=1.50 processes=2", "[worker-1] weight=1.50 processes=2")
}

// The pods share no disk, so the checkpoint is on rank 0's alone.
func TestFrameworkElasticPyTorchWithNoStorage(t *testing.T) {
	harness.Slow(t)
	u := newUser(t)
	id := u.submit(u.withExample("--framework", "pytorch", "--nodes", "2:3", "--", "train.py", "--epochs", "10000", "--pause", "1")...)
	lastLine := func() string { return u.Stint("logs", id, "--rank", "0", "--tail", "1") }
	u.AwaitText(lastLine, "world=2")
	u.Stint("scale", id, "3")
	u.AwaitText(lastLine, "world=3")
	u.Stint("scale", id, "-1")
	u.AwaitText(lastLine, "world=2")
	if log := u.Stint("logs", id); strings.Count(log, "epoch=1 ") != 1 {
		t.Errorf("training did not go on from its checkpoint:\n%s", log)
	}
	u.Stint("cancel", id)
}

func TestAWorkerThatJoinsAgainIsFollowedInItsNewPod(t *testing.T) {
	harness.Slow(t)
	u := newUser(t)
	u.Write("join.py", `
import time, torch.distributed as dist
dist.init_process_group("gloo")
print("joined", dist.get_world_size(), flush=True)
while True:
    dist.barrier()
    time.sleep(0.5)`)
	run := u.Background("run", "--id", "pair", "--image", cluster.Image("pytorch"), "--framework", "pytorch", "--nodes", "1:2", "--grace", "1s", "--", "join.py")
	joins := func(text string, times int) {
		run.Await(text, func() bool { return strings.Count(run.Stdout.String(), text) == times })
	}
	for i := 1; i <= 2; i++ {
		if i > 1 {
			u.Stint("scale", "pair", "1")
		}
		joins("joined 1", i)
		u.Stint("scale", "pair", "2")
		joins("[worker-1] joined 2", i)
	}
	u.Stint("cancel", "pair")
	run.Exits(job.ExitCancelled)
}
