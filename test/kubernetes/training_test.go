//go:build e2e

package kubernetes

import (
	"strings"
	"testing"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/cluster"
	"github.com/stintml/stint/test/harness/testbin"
)

// someCPU is for a job with real work to do. A pod that requests no CPU gets only what all the others leave.
const someCPU = "--cpus=0.1"

// withExample puts the PyTorch example in the user's folder, and returns the flags that run it.
func (u *user) withExample(flags ...string) []string {
	u.Write("train.py", u.Read(testbin.Root(u), "examples", "pytorch", "train.py"))
	return append([]string{"--image", cluster.Image("pytorch"), "-e", "OMP_NUM_THREADS=1", someCPU}, flags...)
}

func TestTrainingSurvivesPreemptionAndADeletedPod(t *testing.T) {
	u := newUser(t, onClaim, "queue: team")
	u.ns.Claim(t, "scratch")
	u.ns.Queue(t, "team", 1)
	u.Patience *= 2 // one command follows three starts of PyTorch
	// The example runs a few epochs in each attempt, and waits to be stopped in the first two.
	run := u.Background(append([]string{"run"}, u.withExample("--id", "resnet", "--gpus", "1", "--", "sh", "-c",
		`test $STINT_ATTEMPT = 3 && exec python train.py; exec python train.py --pause 600`)...)...)
	run.AwaitOutput("epoch=1 ")

	urgent := u.submit("--gpus", "1", "--priority", "10", "--", "sh", "-c", untilTold)
	u.Says("why resnet", "1 GPU")
	u.tell(urgent)
	run.AwaitOutput("epoch=2 ")
	u.ns.Kubectl(t, "delete", "pods", "-l", "job-name=resnet", "--wait=false")

	run.Exits(0)
	u.Contains(run.Stdout.String(), "resumed from epoch 1", "resumed from epoch 2", "test_accuracy=0.9")
	model := u.Read("stint-out", "resnet", "model.pt")

	other := u.elsewhere()
	other.Contains(other.Stint("ls"), "resnet", "succeeded")
	other.WantAttempts("resnet", "Preempted", "Preempted", "succeeded")
	other.Contains(other.Stint("logs", "resnet", "--attempt", "1"), "epoch=1 ")
	other.Contains(other.Stint("logs", "resnet", "--attempt", "2"), "resumed from epoch 1")
	other.Stint("pull", "resnet", "--to", "out")
	if len(model) < 1000 || other.Read("out", "model.pt") != model {
		t.Errorf("the model has %d bytes, and differs on the second laptop", len(model))
	}
}

func TestAnElasticJobGrowsAndShrinks(t *testing.T) {
	harness.Slow(t)
	u := newUser(t, onClaim)
	u.ns.Claim(t, "scratch")
	id := u.submit(u.withExample("--framework", "pytorch", "--nodes", "2:3", "--", "train.py", "--epochs", "10000", "--pause", "1")...)
	lastLine := func() string { return u.Stint("logs", id, "--rank", "0", "--tail", "1") }
	u.AwaitText(lastLine, "world=2")
	u.Stint("scale", id, "+1")
	u.AwaitText(lastLine, "world=3")
	u.Stint("scale", id, "2")
	u.AwaitText(lastLine, "world=2")
	if log := u.Stint("logs", id, "--rank", "0"); strings.Count(log, "resumed from epoch") < 2 || strings.Count(log, "epoch=1 ") != 1 {
		t.Errorf("training did not go on from its checkpoints:\n%s", log)
	}
	u.Stint("cancel", id)
	u.Fails(job.ExitCancelled, "wait", id)
	u.WantAttempts(id, "Cancelled")
}
