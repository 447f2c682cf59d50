package jobdir

import (
	"testing"
	"time"

	"github.com/stintml/stint/job"
)

func TestTheSaveIsTheNewestCheckpoint(t *testing.T) {
	// Each list is in the order of writing.
	for want, names := range map[string][]string{
		"out/checkpoint-20/trainer_state.json": {"out/checkpoint-10/model.safetensors", "out/checkpoint-20/trainer_state.json", "out/runs/events.out.tfevents.1.n1"},
		"model.pt":                             {"model.pt", "metrics.json", "checkpoints/train.log"},
		"step.txt":                             {"args.json", "step.txt", "samples/3.png", "wandb/run-1/files/config.yaml"},
		"":                                     {"lightning_logs/version_0/metrics.csv", "slurm-12.out"},
	} {
		var best job.Save
		for i, name := range names {
			if !IsLog(name) {
				best = BetterSave(best, job.Save{Path: name, Time: time.Unix(int64(i), 0)})
			}
		}
		if best.Path != want {
			t.Errorf("the save among %q is %q, want %q", names, best.Path, want)
		}
	}
}
