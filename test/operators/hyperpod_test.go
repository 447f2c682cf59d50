//go:build e2e

package operators_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness/cluster"
)

func TestHyperPodRestartsAJobThatItsLogRuleFindsHung(t *testing.T) {
	t.Parallel()
	u := forKind(t, "hyperpod")
	u.Write("job.yaml", `
id: stall
image: `+cluster.Image("hyperpod")+`
kubernetes: {kind: hyperpod}
retries: 1
watchdog: [{pattern: step, every: 3s}]
command: |
  echo step
  [ -e stalled ] || { touch stalled; sleep 3600; }
  echo recovered`)
	u.Try("run", "-f", "job.yaml").Exits(0).Prints("recovered")
	if restarts := u.ns.Kubectl(t, "get", "hyperpodpytorchjob/stall", "-o", "jsonpath={.status.restartCount}"); restarts != "1" {
		t.Errorf("the operator restarted the job %s times", restarts)
	}
}

func TestHypListsAndDescribesOurJob(t *testing.T) {
	t.Parallel()
	u := forKind(t, "hyperpod")
	u.Write("job.yaml", fullHyperPodJob)
	u.Stint("run", "-d", "--no-results", "--hold", "--id", "llama", "-f", "job.yaml")
	u.AwaitState("llama", job.Held)
	u.ns.Kubectl(t, "wait", "--timeout=2m", "--for=condition=Suspended", "hyperpodpytorchjob/llama")
	script, err := filepath.Abs("testdata/hyp.py")
	if err != nil {
		t.Fatal(err)
	}
	for command, want := range map[string][]string{
		"list hyp-pytorch-job":                      {"llama", "Suspended"},
		"describe hyp-pytorch-job --job-name llama": {"llama", "llama:1", "nvidia.com/mig-1g.10gb"},
	} {
		hyp := u.Exec(os.Getenv("STINT_TEST_HYP_PYTHON"), append([]string{script}, words(command, "--namespace", u.ns.Name)...)...)
		u.Contains(hyp.Exits(0).Stdout, want...)
	}
}

const fullHyperPodJob = `
image: llama:1
command: [train.py]
noWorkdir: true
framework: pytorch
nodes: "2:8"
resources: {gpus: 2, instanceType: ml.p5.48xlarge}
retries: 5
hangTimeout: 10m
watchdog: [{name: loss, pattern: 'loss=(\d+)', within: 4m, min: 0, max: 50, samples: 3, until: done}]
kubernetes:
  kind: hyperpod
  devices: {vpc.amazonaws.com/efa: 32}
  hyperPod:
    spares: 1
    deepHealthCheck: true
    partition: mig-1g.10gb
    faultDeadline: 1h
    activeDeadline: 72h
    restart: {period: 6h, processRestarts: 3, fullRestarts: 1, avoidNodes: 2}
    elastic: {sizes: [2, 4, 8], scalingTimeout: 1m, shutdownTimeout: 2m, faultyScaleDownTimeout: 30s, scaleUpSnooze: 5m}`
