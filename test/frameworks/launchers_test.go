//go:build e2e

package frameworks

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
)

// eachLauncher runs a test under torchrun and under both kinds of mpirun.
func eachLauncher(t *testing.T, short string, test func(p *project, flags []string)) {
	t.Parallel()
	for _, prefix := range []string{"pytorch", "openmpi", "mpich"} {
		t.Run(prefix, func(t *testing.T) {
			start := slowProject
			framework := "mpi"
			if prefix == short {
				start = newProject
			}
			if prefix == "pytorch" {
				framework = prefix
			}
			test(start(t), []string{"--conda", harness.Conda(prefix), "--framework", framework, "--nodes", "2"})
		})
	}
}

func TestWorkersGetTheirOwnNodeAndTheArgumentsAsTyped(t *testing.T) {
	eachLauncher(t, "openmpi", func(p *project, flags []string) {
		secret := rand.Text()
		p.Export("TOKEN="+secret, "PET_NNODES=9", "RANK=7", "SLURM_JOBID=1")
		args := []string{"a b", "", ":", "-np", "--nnodes", "$$", "${local_rank}", "$HOME", "*", "it's"}
		text, _ := json.Marshal(args)
		out := p.run(append(append(flags, "--procs-per-node", "2", "--secret", "TOKEN", "--", p.fixture("report.py")), args...)...).Exits(0).Omits("still running")
		for rank := range 4 {
			out.Prints(fmt.Sprintf("[worker-%d] rank=%d node=%[1]d secret=%[3]d args=%s\n", rank/2, rank, len(secret), strings.ReplaceAll(string(text), `","`, `", "`)))
		}
		if got := p.result("from-1") + p.result(".replicas/worker-1/from-3"); got != "01" {
			p.Errorf("the workers wrote %q in their nodes' folders", got)
		}
		p.WantNotStored(secret)
	})
}

func TestWorkersHaveTheWholeGracePeriod(t *testing.T) {
	eachLauncher(t, "openmpi", func(p *project, flags []string) {
		secret := rand.Text()
		p.Export("TOKEN=" + secret)
		p.run(append(flags, "-d", "--grace", "2m", "--secret", "TOKEN", "--", p.fixture("saver.py"), p.StintHome)...).Exits(0)
		p.AwaitLog(jobID, "ready", 2)
		if found := commandsWith(secret); len(found) > 0 {
			p.Errorf("the secret is in the arguments of %q", found)
		}
		p.Stint("cancel", jobID)
		p.Try("wait", jobID).Exits(130)
		p.Try("logs", jobID).Prints("[worker-0] saved after 1 SIGTERM", "[worker-1] saved after 1 SIGTERM").Omits("Traceback")
		if found := commandsWith("saver.py\x00" + p.StintHome); len(found) > 0 {
			p.Errorf("still running: %q", found)
		}
	})
}

// A launcher signals the worker's whole process group, so the shell and the tee die at once.
func TestWorkersSaveUnderAShellAndATee(t *testing.T) {
	eachLauncher(t, "openmpi", func(p *project, flags []string) {
		p.run(append(flags, "-d", "--grace", "2m", "--", "sh", "-c", `python "$0" "$1" 2>&1 | tee log`, p.fixture("saver.py"), p.StintHome)...).Exits(0)
		p.AwaitLog(jobID, "ready", 2)
		p.Stint("cancel", jobID)
		p.Try("wait", jobID).Exits(130)
		p.Try("logs", jobID).Prints("[worker-0] saved after 1 SIGTERM", "[worker-1] saved after 1 SIGTERM").Omits("Traceback")
	})
}

func TestOwnLauncher(t *testing.T) {
	eachLauncher(t, "openmpi", func(p *project, flags []string) {
		launcher := "mpirun -np 2 python"
		if flags[3] == "pytorch" {
			launcher = "torchrun"
		}
		p.Write("launch.sh", launcher+" "+p.fixture("report.py")+"\n")
		p.run(append(flags, "--", "launch.sh")...).Exits(0).Prints("rank=0 node=0", "rank=1 node=1")
		if got := p.result(".replicas/worker-1/from-1"); got != "1" {
			p.Errorf("rank 1 wrote %q in its node's folder", got)
		}
	})
}

func TestMPIOnOneNodeNeedsNoNetwork(t *testing.T) {
	t.Parallel()
	for _, prefix := range []string{"openmpi", "mpich"} {
		t.Run(prefix, func(t *testing.T) {
			p := slowProject(t)
			p.Export("TOKEN=four")
			p.Exec("unshare", "--net", "sh", "-ec", `ip link set lo up; exec "$@"`, "offline", p.StintPath(), "run",
				"--conda", harness.Conda(prefix), "--framework", "mpi", "--procs-per-node", "3", "--secret", "TOKEN", "--", p.fixture("report.py")).
				Exits(0).Prints("rank=0 node=0 secret=4", "rank=2 node=0 secret=4")
		})
	}
}

func TestMPIWhereNothingInTheTemporaryFolderCanBeRun(t *testing.T) {
	p := slowProject(t)
	p.Export("TMPDIR=" + t.TempDir())
	p.Exec("unshare", "--mount", "sh", "-ec", `mount -t tmpfs -o noexec none "$TMPDIR"; exec "$@"`, "hardened", p.StintPath(), "run",
		"--conda", harness.Conda("openmpi"), "--framework", "mpi", "--nodes", "2", "--", p.fixture("report.py")).
		Exits(0).Prints("rank=0 node=0", "rank=1 node=1")
}

func TestPlainVariablesAreEnoughForPyTorch(t *testing.T) {
	p := slowProject(t)
	p.runTemplate("pytorch", "--conda", harness.Conda("pytorch"), "--", "sh", "-c", "python train.py").Exits(0).Prints("weight=1.50 processes=2")
}

// blames checks that the job failed for one replica, and that stint stopped the others.
func (p *project) blames(name string, code int) {
	p.Helper()
	status := p.Get(jobID)
	for _, r := range status.Replicas {
		failed := r.State == job.Failed
		if failed != (r.Name == name) || failed && (r.ExitCode == nil || *r.ExitCode != code) {
			p.Errorf("replica %s is %s: %+v\n%s", r.Name, r.State, r, status.Message)
		}
	}
	p.Try("why", jobID).Exits(0).Prints(name, fmt.Sprint(code), "allocating the last batch")
}

func TestFirstFailureIsTheOneReported(t *testing.T) {
	t.Parallel()
	t.Run("killed under torchrun", func(t *testing.T) {
		p := newProject(t)
		p.run("--conda", harness.Conda("pytorch"), "--framework", "pytorch", "--nodes", "3", "--", p.fixture("starved.py")).Exits(137).Omits("ChildFailedError")
		p.blames("worker-1", 137)
	})
	t.Run("exit code under torchrun", func(t *testing.T) {
		p := slowProject(t)
		p.run("--conda", harness.Conda("pytorch"), "--framework", "pytorch", "--procs-per-node", "2", "--", p.fixture("starved.py"), "42").Exits(42)
		p.blames("main-0", 42)
	})
	for _, prefix := range []string{"openmpi", "mpich"} {
		t.Run(prefix, func(t *testing.T) {
			p := slowProject(t)
			p.Write("fail.py", `
import os
from mpi4py import MPI
MPI.COMM_WORLD.barrier()
if MPI.COMM_WORLD.rank == 1:
    print("allocating the last batch")
    os._exit(42)
MPI.COMM_WORLD.barrier()
`)
			p.run("--conda", harness.Conda(prefix), "--framework", "mpi", "--nodes", "3", "--", "fail.py").Exits(42)
			p.blames("worker-1", 42)
		})
	}
}
