//go:build e2e

package slurm

import (
	"strings"
	"testing"

	"github.com/stintml/stint/job"
)

const eccError = `{ echo "RuntimeError: CUDA error: uncorrectable ECC error encountered" >&2; exit 1; }`

// faultsOnce finds its first node broken.
const faultsOnce = `[ "$STINT_ATTEMPT" != 1 ] || ` + eccError + `; echo healthy`

// wantMoved checks that a job's second attempt succeeded, with the node that failed the first excluded.
func (u *user) wantMoved(id string) {
	u.Helper()
	u.WantAttempts(id, "NodeFault", "succeeded")
	status := u.Get(id)
	faulty := status.Attempts[0].Replicas[0].Node
	u.Equal(status.Attempts[0].Fault, &job.Fault{Node: faulty, Source: job.FaultInLog, Evidence: "uncorrectable ECC error"})
	u.Equal(strings.TrimSpace(u.Must("squeue", "-h", "-t", "all", "-j", status.BackendID, "-o", "%x")), faulty)
	if status.Replicas[0].Node == faulty {
		u.Errorf("%s ran on %s again", id, faulty)
	}
}

func TestAJobLeavesAFaultyNodeWithNoClient(t *testing.T) {
	t.Parallel()
	u := overSSH(t)
	id := u.submit("--", "sh", "-c", faultsOnce)
	sweep := u.submit("--sweep", "n=0,1", "--", "sh", "-c", `[ {{n}} = 0 ] || { `+faultsOnce+`; }`)
	u.awaitOutput(id, "healthy")
	u.Stint("wait", id, sweep)
	u.wantMoved(id)
	u.wantMoved(job.TrialID(sweep, 1))
	u.WantAttempts(job.TrialID(sweep, 0), "succeeded")
}

func TestAJobThatHasNoOtherNodeEnds(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{
		"the user excluded the other": {"--set", "slurm.options=[--exclude=n2]"},
		"the user required this one":  {"--set", "slurm.options=[--nodelist=n1]"},
		"only this one has a feature": {"--set", "slurm.constraint=isn1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := direct(t)
			id := u.submit(append(flags, "--retries", "3", "--", "sh", "-c", eccError)...)
			u.Fails(1, "wait", id)
			u.WantAttempts(id, "NodeFault")
			u.Contains(u.WantState(id, job.Failed, job.ReasonNodeFault).Message, "uncorrectable ECC error", "cannot run without n1")
			u.Says("why "+id, "the hardware failed, not the code: n1")
		})
	}
}

func TestTheFaultyNodeIsBlamedAndNotThePeerThatFailedFirst(t *testing.T) {
	t.Parallel()
	u := direct(t)
	// The second replica hangs after its fault, as a process that waits for a dead GPU does.
	id := u.submit("--nodes", "2", "--", "sh", "-c", `cd "$STINT_CHECKPOINT_DIR"
		if [ "$STINT_RANK" = 1 ]; then echo "CUDA error: uncorrectable ECC error encountered"; touch faulted; sleep 600; fi
		until [ -e faulted ]; do sleep 0.1; done; echo "ncclRemoteError: remote process exited"; exit 1`)
	u.Try("wait", id)
	attempt := u.WantState(id, job.Failed, job.ReasonNodeFault).Attempts[0]
	u.Equal(attempt.FirstFailure, attempt.Replicas[1].Name)
	u.Equal(attempt.Fault.Node, attempt.Replicas[1].Node)
}

func TestAScriptsFaultIsBlamedOnTheNodeThatSrunNames(t *testing.T) {
	t.Parallel()
	u := direct(t)
	u.Write("job.sbatch", "#!/bin/bash\n#SBATCH --nodes=2\nsrun sh -c '[ $SLURMD_NODENAME = n1 ] || "+eccError+"'\n")
	id := u.submit("-f", "job.sbatch")
	u.Fails(1, "wait", id)
	u.Equal(u.WantState(id, job.Failed, job.ReasonNodeFault).Attempts[0].Fault.Node, "n2")
}

func TestAJobThatHangsOnAFaultUntilItsLimitLeavesTheNode(t *testing.T) {
	t.Parallel()
	u := direct(t)
	id := u.submit("--until-done", "--timeout", "3s", "--", "sh", "-c",
		`[ "$STINT_ATTEMPT" != 1 ] || { echo "RuntimeError: CUDA error: uncorrectable ECC error encountered"; exec sleep 600; }`)
	u.Stint("wait", id)
	u.wantMoved(id)
}

func TestAGuessAtTheFaultyNodeDoesNotEndAScript(t *testing.T) {
	t.Parallel()
	u := direct(t)
	u.Write("job.sbatch", `#!/bin/bash
#SBATCH --nodes=2
[ "$STINT_ATTEMPT" != 1 ] && exit
echo "RuntimeError: CUDA error: uncorrectable ECC error encountered"
srun sh -c '[ $SLURMD_NODENAME = n2 ] || { echo "DistBackendError: NCCL error: remote process exited"; exit 1; }; exit 1'
`)
	id := u.submit("-f", "job.sbatch")
	u.Stint("wait", id)
	u.WantAttempts(id, "NodeFault", "succeeded")
	fault := u.Get(id).Attempts[0].Fault
	u.Equal(fault.Node, "")
	u.Equal(len(fault.Suspects), 2)
}

func TestEachNodeOfAScriptHasItsGPUsChecked(t *testing.T) {
	t.Parallel()
	u := direct(t)
	u.Program("nvidia-smi", `[ "$SLURMD_NODENAME" = n1 ] || { echo "GPU is lost"; exit 15; }`)
	u.Write("job.sbatch", "#!/bin/bash\n#SBATCH --nodes=2 --gres=gpu:1\nsrun true\n")
	id := u.submit("-f", "job.sbatch")
	u.Try("wait", id)
	u.Contains(u.WantState(id, job.Failed, job.ReasonNodeFault).Message, "of n2 failed its check")
}

func TestAScriptThatHidesAFailedStepGetsAWarning(t *testing.T) {
	t.Parallel()
	u := direct(t)
	u.Write("job.sbatch", "#!/bin/bash\n#SBATCH --time=5\nsrun sh -c '"+eccError+"'\necho finished\n")
	u.Try("run", "-f", "job.sbatch").Exits(0).Prints("a step of its srun failed (task 0 on n", "a GPU fault (uncorrectable ECC error)")
}
