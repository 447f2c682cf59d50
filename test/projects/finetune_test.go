//go:build e2e

package projects

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// finetuneSteps makes four of the project's checkpoints: one for each disruption, and two to spare.
const finetuneSteps = 48

// asModule runs the project where its packages are installed already.
var asModule = []string{"--python-path", "src", "--", "python", "-m", "finetune.train"}

func TestTrainerResumesLocally(t *testing.T) {
	t.Parallel()
	on := locally(t, "finetune")
	on.Shell("uv venv --system-site-packages && uv sync")
	finetune(on, "--", "uv", "run", "finetune")
}

func TestTrainerResumesOnSlurm(t *testing.T) {
	finetune(onSlurm(t, "finetune"), asModule...)
}

func TestTrainerResumesOnKubernetesWithAClaim(t *testing.T) {
	t.Parallel()
	finetune(onKubernetesWithAClaim(t, "finetune"), asModule...)
}

func TestTrainerResumesOnKubernetesWithABucket(t *testing.T) {
	t.Parallel()
	finetune(onKubernetesWithABucket(t, "finetune"), asModule...)
}

func sentence(n int) string {
	return fmt.Sprintf("Parcel %d went by barge to the lighthouse on Tuesday.", n)
}

// finetune trains through a preemption and a killed agent. Both come while the
// script is frozen between saves, since Trainer cannot resume from half a checkpoint.
func finetune(on target, command ...string) {
	var text strings.Builder
	for n := range 200 {
		fmt.Fprintln(&text, sentence(n))
	}
	on.Write("parcels.txt", text.String())
	wantUnchanged := on.watchFolder()
	r := on.start(slices.Concat(on.flags, []string{"--retries", "1"}, command, []string{"parcels.txt", "--steps", strconv.Itoa(finetuneSteps)})...)

	first := r.awaitPython(1, "parcels.txt")
	preemptedAt := r.freezeAtCheckpoint(first, 0)
	wantUnchanged()
	// The later attempts must run the code as it was at submit.
	on.Write("src/finetune/train.py", "raise SystemExit('this edit came after the submit')\n")
	wantUnchanged = on.watchFolder()
	on.preempt(r)

	second := r.awaitPython(2, "parcels.txt")
	killedAt := r.freezeAtCheckpoint(second, preemptedAt)
	if on.keeps != nil {
		r.process.Await("the checkpoint to be copied", func() bool { return on.keeps(r, fmt.Sprintf("checkpoint-%d/trainer_state.json", killedAt)) })
	}
	r.killAgent(second)

	r.awaitPython(3, "parcels.txt")
	if first.Alive() || second.Alive() {
		r.Error("an earlier attempt's script still lives beside the last one's")
	}
	r.process.Exits(0)
	r.WantAttempts(r.id, "Preempted", "Lost", "succeeded")
	r.wantResumed(2, preemptedAt)
	if trained := strings.Count(r.wantResumed(3, killedAt), "{'loss':"); trained != finetuneSteps-killedAt {
		r.Errorf("the last attempt trained for %d steps after step %d", trained, killedAt)
	}
	r.remove()
	r.wantTrainedModel()
	wantUnchanged()
}

// freezeAtCheckpoint stops the script when it has a whole checkpoint past a step, and no other. It returns that checkpoint's step.
func (r *run) freezeAtCheckpoint(p python, past int) (step int) {
	r.Helper()
	r.freezeWhen(p, fmt.Sprint("a checkpoint past step ", past), func() bool {
		checkpoints, _ := filepath.Glob(p.path("outputs/checkpoint-*"))
		if len(checkpoints) != 1 {
			return false
		}
		// Trainer writes this file last.
		state, err := readTrainerState(checkpoints[0])
		step = state.GlobalStep
		return err == nil && step > past
	})
	return step
}

// trainerState is a part of trainer_state.json.
type trainerState struct {
	GlobalStep int `json:"global_step"`
	LogHistory []struct {
		Step int      `json:"step"`
		Loss *float64 `json:"loss"`
	} `json:"log_history"`
}

func readTrainerState(dir string) (state trainerState, err error) {
	data, err := os.ReadFile(filepath.Join(dir, "trainer_state.json"))
	if err != nil {
		return state, err
	}
	return state, json.Unmarshal(data, &state)
}

// wantResumed returns the attempt's log.
func (r *run) wantResumed(attempt, step int) string {
	r.Helper()
	log := r.Stint("logs", r.id, "--attempt", strconv.Itoa(attempt))
	if !strings.Contains(log, fmt.Sprintf("resuming training at outputs/checkpoint-%d.", step)) {
		r.Errorf("attempt %d did not go on from step %d:\n%.3000s", attempt, step, log)
	}
	return log
}

// wantTrainedModel checks what the run brought back.
func (r *run) wantTrainedModel() {
	r.Helper()
	outputs := filepath.Join(r.Project, "stint-out", r.id, "outputs")
	got := r.pulled(r.id, "outputs/checkpoint-*")
	last := fmt.Sprint(outputs, "/checkpoint-", finetuneSteps)
	if !slices.Equal(got, []string{last}) {
		r.Errorf("the pulled checkpoints are %q, want only the last, since Trainer deleted the others", got)
	}

	state, err := readTrainerState(outputs)
	r.Check(err)
	var steps, want []int
	for _, entry := range state.LogHistory {
		if entry.Loss != nil {
			steps = append(steps, entry.Step)
		}
	}
	for step := range finetuneSteps {
		want = append(want, step+1)
	}
	if !slices.Equal(steps, want) {
		r.Fatalf("the history holds the steps %v, want each of the %d once", steps, finetuneSteps)
	}

	loss, err := strconv.ParseFloat(r.Shell(`python "$@"`, r.tool("loss.py"), outputs, sentence(7)), 64)
	r.Check(err)
	if untrained := *state.LogHistory[0].Loss; loss > untrained/2 {
		r.Errorf("the pulled model has a loss of %g, and training began at %g", loss, untrained)
	}
}
