package platform

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

func newSageMakerNode(t *testing.T) sageMakerNode {
	root := t.TempDir()
	for name, content := range map[string]string{
		"input/config/resourceconfig.json": `{"current_host": "algo-10", "network_interface_name": "eth0",
			"hosts": ["algo-1", "algo-10", "algo-2", "algo-3", "algo-4", "algo-5", "algo-6", "algo-7", "algo-8", "algo-9"]}`,
		"input/config/inputdataconfig.json": `{"stint-code": {}, "held-out": {}}`,
		"input/config/hyperparameters.json": `{"batch-size": "32", "quoted": "\"a\"", "plain": "010"}`,
		"output/data/x":                     "", "dev/nvidia0": "", "dev/nvidia1": "", "dev/nvidiactl": "",
	} {
		path := filepath.Join(root, name)
		_ = os.MkdirAll(filepath.Dir(path), 0o755)
		if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return sageMakerNode{root: root, devices: filepath.Join(root, "dev")}
}

func TestSageMakerIdentity(t *testing.T) {
	node := newSageMakerNode(t)
	p := &plan.Plan{Spec: job.Spec{Nodes: job.Nodes{Min: 10, Max: 10}}}
	id := &Identity{}
	if err := node.identify(p, id); err != nil {
		t.Fatal(err)
	}
	if id.Rank != 9 || id.Leader != "algo-1:"+sageMakerLeaderPort || p.Spec.Resources.GPUs != 2 || !slices.Equal(id.GPUs, []string{"0", "1"}) {
		t.Errorf("got %+v with %d GPUs", id, p.Spec.Resources.GPUs)
	}
	for name, want := range map[string]string{
		"SM_CHANNELS": `["held-out"]`, "SM_CHANNEL_HELD_OUT": node.root + "/input/data/held-out", "SM_CHANNEL_STINT_CODE": "",
		"SM_HPS": `{"batch-size":32,"plain":"010","quoted":"a"}`, "SM_HP_BATCH_SIZE": "32", "SM_HP_QUOTED": "a", "SM_MODEL_DIR": node.root + "/model",
		"SM_HOST_COUNT": "10", "SM_CURRENT_HOST_RANK": "9", "SM_NUM_GPUS": "2", "SM_MASTER_PORT": "7777", "NCCL_SOCKET_IFNAME": "eth0",
	} {
		if id.Env[name] != want {
			t.Errorf("%s=%q, want %q", name, id.Env[name], want)
		}
	}

	p.Spec.Resources.GPUs = 1
	id = &Identity{}
	if err := node.identify(p, id); err != nil || !slices.Equal(id.GPUs, []string{"0"}) || id.Env["SM_NUM_GPUS"] != "1" {
		t.Errorf("a job that asks for one GPU has %q (%v)", id.GPUs, err)
	}
}

func TestSageMakerIsToldTheFirstFailure(t *testing.T) {
	node := newSageMakerNode(t)
	for _, verdict := range []job.Attempt{{State: job.Succeeded}, {State: job.Failed, Reason: job.ReasonHung, Message: "no output"}, {State: job.Failed}} {
		node.reportFailure(&jobdir.Record{Verdict: &jobdir.Verdict{Attempt: verdict}})
	}
	if text, err := os.ReadFile(filepath.Join(node.root, "output/failure")); string(text) != "Hung: no output" {
		t.Errorf("got %q, %v", text, err)
	}
}
