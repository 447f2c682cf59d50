//go:build e2e

package kubernetes

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness/testbin"
	"github.com/stintml/stint/test/testbed/cluster"
)

// withExample puts the PyTorch example in the user's folder, and returns the flags that run it.
func (u *user) withExample(flags ...string) []string {
	script, err := os.ReadFile(filepath.Join(testbin.Root(u), "examples", "pytorch", "train.py"))
	u.check(err)
	u.write("train.py", string(script))
	return append([]string{"--image", cluster.Image("pytorch"), "-e", "OMP_NUM_THREADS=1"}, flags...)
}

func TestTrainingSurvivesPreemptionAndADeletedPod(t *testing.T) {
	u := newUser(t, onClaim, "queue: team")
	u.ns.Claim(t, "scratch")
	u.ns.Queue(t, "team", 1)
	// The example runs a few epochs in each attempt, and waits to be stopped in the first two.
	run := u.start(append([]string{"run"}, u.withExample("--id", "resnet", "--gpus", "1", "--", "sh", "-c",
		`test $STINT_ATTEMPT = 3 && exec python train.py; exec python train.py --pause 600`)...)...)
	run.prints("epoch=1 ")

	urgent := u.submit("--gpus", "1", "--priority", "10", "--", "sh", "-c", untilTold)
	u.says("why resnet", "1 GPU")
	u.tell(urgent)
	run.prints("epoch=2 ")
	u.ns.Kubectl(t, "delete", "pods", "-l", "job-name=resnet", "--wait=false")

	run.exits(0)
	u.contains(run.stdout.String(), "resumed from epoch 1", "resumed from epoch 2", "test_accuracy=0.9")
	model := u.read("stint-out", "resnet", "model.pt")

	other := u.elsewhere()
	other.contains(other.stint("ls"), "resnet", "succeeded")
	other.equal(other.outcomes("resnet"), "[Preempted Preempted succeeded]")
	other.contains(other.stint("logs", "resnet", "--attempt", "1"), "epoch=1 ")
	other.contains(other.stint("logs", "resnet", "--attempt", "2"), "resumed from epoch 1")
	other.stint("pull", "resnet", "--to", "out")
	if len(model) < 1000 || other.read("out", "model.pt") != model {
		t.Errorf("the model has %d bytes, and differs on the second laptop", len(model))
	}
}

func TestAnElasticJobGrowsAndShrinks(t *testing.T) {
	slow(t)
	u := newUser(t, onClaim)
	u.ns.Claim(t, "scratch")
	id := u.submit(u.withExample("--framework", "pytorch", "--nodes", "2:3", "--", "train.py", "--epochs", "10000", "--pause", "1")...)
	lastLine := func() string { return u.stint("logs", id, "--rank", "0", "--tail", "1") }
	u.eventually(lastLine, "world=2")
	u.stint("scale", id, "+1")
	u.eventually(lastLine, "world=3")
	u.stint("scale", id, "2")
	u.eventually(lastLine, "world=2")
	if log := u.stint("logs", id, "--rank", "0"); strings.Count(log, "resumed from epoch") < 2 || strings.Count(log, "epoch=1 ") != 1 {
		t.Errorf("training did not go on from its checkpoints:\n%s", log)
	}
	u.stint("cancel", id)
	u.fails(job.ExitCancelled, "wait", id)
	u.equal(u.outcomes(id), "[Cancelled]")
}
