package local

import (
	"path/filepath"
	"testing"

	"github.com/stintml/stint/job"
)

const eccError = `{ echo "RuntimeError: CUDA error: uncorrectable ECC error encountered" >&2; exit 1; }`

// withBreakableGPUs gives the machine three GPUs. The shared file lostN makes one fall off the bus once it is handed out,
// eccN holds its count of uncorrectable errors, and hung stops nvidia-smi from answering a check.
func (m *machine) withBreakableGPUs() *machine {
	m.Program("nvidia-smi", `cd "${0%/*}"; code=0; gpus="0 1 2"
case $3 in --id=*) gpus=${3#--id=} ;; esac
case $1 in *ecc.errors*) echo asked >>checks; [ ! -e hung ] || exec sleep 600 ;; esac
for i in $gpus; do
  if [ -e lost$i ] && [ -z "${1##*ecc.errors*}" ]; then echo "Unable to determine the device handle for GPU$i: 0000:0$i:00.0: Unknown Error"; code=255; continue; fi
  case $1 in
  --query-gpu=index,uuid,name) echo "$i, GPU-$i, NVIDIA A100" ;;
  *ecc.errors*) echo "$i, GPU-$i, 00000000:0$i:00.0, P0, $(cat ecc$i 2>/dev/null || echo 0), [N/A], No, No" ;;
  esac
done
exit $code`)
	return m
}

// wantFault checks the fault of a job's first attempt, on whichever host the test runs.
func (m *machine) wantFault(id string, source job.FaultSource, evidence string, gpus ...string) {
	m.Helper()
	first := m.Get(id).Attempts[0]
	m.Equal(first.Fault, &job.Fault{Node: first.Replicas[0].Node, GPUs: gpus, Source: source, Evidence: evidence})
}

func TestAJobLeavesAFaultyGPU(t *testing.T) {
	m := newMachine(t, "").withBreakableGPUs()
	m.submit("logged", `[ "$CUDA_VISIBLE_DEVICES" != 0 ] || `+eccError, "--gpus", "1")
	m.Stint("wait", "logged")
	m.WantAttempts("logged", "NodeFault", "succeeded")
	m.wantFault("logged", job.FaultInLog, "uncorrectable ECC error", "0")
	m.Says("get logged", "attempt 1 failed: GPU 0 of ", "attempt 2 on GPU 1")

	// The driver knows which of two it was, so the job keeps the other.
	m.submit("counted", `[ "$CUDA_VISIBLE_DEVICES" = 0,2 ] || { echo 1 >"$SHARED/ecc1"; exit 1; }`, "--gpus", "2")
	m.Stint("wait", "counted")
	m.wantFault("counted", job.FaultInDriver, "uncorrectable ECC error", "1")
}

func TestAJobThatWaitsAfterAFaultSaysSo(t *testing.T) {
	m := newMachine(t, "gpus: 2, slots: 2")
	m.submit("other", "await other", "--gpus", "1")
	m.AwaitState("other", job.Running)
	run := m.Background("run", "--id", "j", "--gpus", "1", "--notify", `echo "$STINT_SUMMARY" >>"$SHARED/notified"`,
		"--", "sh", "-c", `[ "$CUDA_VISIBLE_DEVICES" = 0 ] || `+eccError)
	run.AwaitOutput("CUDA error")
	m.Says("why j", "0 of 1 free", "it runs again because in attempt 1 GPU 1 of ")
	m.open("other")
	run.Exits(0).Prints("attempt 2 of j, after GPU 1 of ")
	m.Contains(m.awaitLines("notified", 1)[0], "succeeded", "on the way, GPU 1 of ")
}

func TestALostGPUIsFoundBeforeTheCommandStarts(t *testing.T) {
	m := newMachine(t, "").withBreakableGPUs()
	m.open("lost0")
	m.submit("j", `echo "$CUDA_VISIBLE_DEVICES" >>"$SHARED/ran"`, "--gpus", "1")
	m.Stint("wait", "j")
	m.wantFault("j", job.FaultInCheck, "GPU is lost", "0")
	m.wantLines("ran", "1")

	m.submit("all", "true", "--gpus", "3", "--notify", `echo "$STINT_REASON: $STINT_SUMMARY" >>"$SHARED/notified"`)
	m.Fails(1, "wait", "all")
	m.WantAttempts("all", "NodeFault")
	m.Contains(m.awaitLines("notified", 1)[0], "NodeFault: ", "GPU 0 of ", "GPU is lost", "cannot run without GPU 0")
	m.Says("why all", "the hardware failed, not the code")

	m.Stint("run", "--gpus", "3", "-e", "STINT_GPU_CHECK=off", "--", "true")
}

func TestAFaultThatFollowsTheJobIsItsOwn(t *testing.T) {
	m := newMachine(t, "gpus: 4")
	m.submit("gpu", eccError, "--gpus", "1")
	m.submit("cpu", eccError)
	m.Fails(1, "wait", "gpu", "cpu")
	m.WantAttempts("gpu", "NodeFault", "NodeFault", "Error")
	m.Equal(m.Get("gpu").Replicas[0].Reason, job.ReasonError)
	m.Says("why gpu", "followed the job from GPU 0 of ", "so it is the job's")
	m.WantAttempts("cpu", "NodeFault", "NodeFault", "NodeFault")
}

func TestWhatIsNoFault(t *testing.T) {
	m := newMachine(t, "").withBreakableGPUs()
	m.Stint("run", "--", "true")
	m.wantLines("checks")

	m.Write(filepath.Join(m.shared, "ecc0"), "5")
	m.open("lost2")
	m.submit("bug", `echo 1 >"$SHARED/ecc1"; echo "RuntimeError: CUDA error: device-side assert triggered"; exit 1`, "--gpus", "1")
	m.Fails(1, "wait", "bug")
	m.WantAttempts("bug", "Error")

	m.submit("survived", `echo 6 >"$SHARED/ecc0"; echo "CUDA error: uncorrectable ECC error"`, "--gpus", "1")
	m.Stint("wait", "survived")
	m.WantAttempts("survived", "succeeded")
}

func TestATimeLimitIsAFaultOnlyIfTheJobHungOnOne(t *testing.T) {
	m := newMachine(t, "").withBreakableGPUs()
	const raise = `echo "RuntimeError: CUDA error: uncorrectable ECC error encountered"`
	m.submit("peer", `[ "$STINT_ATTEMPT" = 1 ] || exit 0; [ "$STINT_RANK" = 0 ] || `+raise+`; exec sleep 600`, "--nodes", "2", "--gpus", "1", "--timeout", "3s")
	m.Stint("wait", "peer")
	m.wantFault("peer", job.FaultInLog, "uncorrectable ECC error", "1")

	m.submit("worked", raise+`; echo 1 >"$SHARED/ecc0"; printf 'step=%s\n' 1 2 3; exec sleep 600`, "--gpus", "1", "--timeout", "2s")
	m.Try("wait", "worked")
	m.WantAttempts("worked", "TimedOut")
}

func TestAHungDriverDoesNotHoldAJobUp(t *testing.T) {
	m := newMachine(t, "").withBreakableGPUs()
	m.open("hung")
	m.Try("run", "--gpus", "1", "--", "echo", "trained").Exits(0).Prints("trained", "nvidia-smi did not answer")
}

func TestAPeersFailureIsTracedToTheFaultyReplica(t *testing.T) {
	m := newMachine(t, "").withBreakableGPUs()
	m.submit("j", `[ "$STINT_ATTEMPT" = 1 ] || exit 0
		if [ "$STINT_RANK" = 1 ]; then touch "$SHARED/lost1"; exec sleep 600; fi
		await lost1; echo "ncclRemoteError: remote process exited"; exit 1`, "--nodes", "2", "--gpus", "1")
	m.Stint("wait", "j")
	m.wantFault("j", job.FaultInDriver, "GPU is lost", "1")
	status := m.Get("j")
	m.Equal(status.Attempts[0].FirstFailure, status.Replicas[1].Name)
	m.Equal([][]string{status.Replicas[0].GPUs, status.Replicas[1].GPUs}, [][]string{{"0"}, {"2"}})
}
