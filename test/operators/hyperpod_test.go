//go:build e2e

package operators_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/cluster"
	"github.com/stintml/stint/test/operators/standin"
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

func TestHyperPodsPodsEndWhetherOrNotTheOperatorSaysSo(t *testing.T) {
	t.Parallel()
	const rank0Fails = `[ "$RANK" = 0 ] || exec sleep 3600; exit 3`
	for name, c := range map[string]struct {
		operator standin.Operator
		watched  bool
		script   string
		want     job.State
	}{
		"told, succeeds":            {standin.HyperPod, false, "true", job.Succeeded},
		"told, fails":               {standin.HyperPod, false, rank0Fails, job.Failed},
		"untold, succeeds":          {standin.SilentHyperPod, false, "true", job.Succeeded},
		"untold, fails":             {standin.SilentHyperPod, false, rank0Fails, job.Failed},
		"untold, watched, succeeds": {standin.SilentHyperPod, true, "true", job.Succeeded},
		"untold, watched, fails":    {standin.SilentHyperPod, true, rank0Fails, job.Failed},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			harness.Slow(t)
			u := newUser(t)
			u.needCRDs("hyperpod")
			standin.Run(t, u.ns.Kubeconfig, u.ns.Name, c.operator)
			// Only where nobody else does it may the agents end the launchers.
			exitAfter := "1h"
			if strings.HasPrefix(name, "untold") && !c.watched {
				exitAfter = "10s"
			}
			u.Stint(words("run -d --no-results --id j --kind hyperpod --nodes 2 --image "+cluster.Image("hyperpod"),
				"--set", "kubernetes.hyperPod.exitAfter="+exitAfter, "--", "sh", "-c", c.script)...)
			if c.watched {
				u.Try("wait", "j")
			}
			u.Await("both pods to end", func() bool {
				phases := u.ns.Kubectl(t, "get", "pods", "-l", "HPJob=j", "-o", "jsonpath={.items[*].status.phase}")
				return strings.Count(phases, "Succeeded")+strings.Count(phases, "Failed") == 2
			})
			status := u.AwaitState("j", c.want)
			if c.want == job.Failed && (status.ExitCode == nil || *status.ExitCode != 3) {
				t.Errorf("the job did not end with rank 0's exit code: %s", status.Message)
			}
		})
	}
}

// By default hyperpodrun kills its workers at the operator's /stop, and 15 s after its own SIGTERM.
func TestHyperPodGivesAJobItsGrace(t *testing.T) {
	t.Parallel()
	u := forKind(t, "hyperpod")
	u.Write("job.yaml", `
id: saves
image: `+cluster.Image("hyperpod")+`
kubernetes: {kind: hyperpod}
nodes: 2
retries: 1
grace: 2m
command: |
  round=$TORCHELASTIC_RESTART_COUNT
  trap 'sleep $((1 + 17 * round)); echo "saved in round $round"; exit 0' TERM
  echo "round $round of rank $RANK"
  [ "$RANK$round" != 10 ] || { sleep 10; exit 1; }
  while :; do sleep 1; done`)
	u.Stint("run", "-d", "--no-results", "-f", "job.yaml")
	u.AwaitLog("saves", "round 1 of rank", 2)
	u.Stint("cancel", "saves")
	u.AwaitState("saves", job.Cancelled)
	u.Says("logs saves", "saved in round 0", "saved in round 1")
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
