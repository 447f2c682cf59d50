package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/stintml/stint/backend/local/internal/jobdb"
	"github.com/stintml/stint/backend/local/internal/machine"
	"github.com/stintml/stint/backend/local/internal/policy"
	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/internal/base/words"
	"github.com/stintml/stint/internal/gpu"
	"github.com/stintml/stint/internal/lifecycle/checks"
	"github.com/stintml/stint/job"
)

// unknownFix is what to do about GPUs whose use cannot be read.
const unknownFix = "to hand them out without looking, set gpuBusy.never in the target's settings"

func (d *localDriver) checkGPUs(ctx context.Context, m *machine.Machine) []job.Check {
	setting := m.Settings.GPUs
	if setting != nil && *setting == 0 {
		return []job.Check{checks.Passed("gpus", "none is handed out, as the target's gpus says")}
	}
	var held policy.Devices
	if q, err := d.readQueue(ctx); err == nil { // the check of the queue reports a failure
		held = q.HeldGPUs()
	}
	survey, err := m.FindGPUs(ctx, m.Depth())
	switch {
	case errors.Is(err, gpu.ErrNoDriver) && setting != nil:
		message := fmt.Sprintf("%d, as the target's gpus says; without a driver to ask, their use by other programs is not seen", *setting)
		return []job.Check{checks.Warned("gpus", message, "put nvidia-smi on PATH")}
	case errors.Is(err, gpu.ErrNoDriver) && m.Settings.GPUVendor != "":
		err := fmt.Errorf("the target's gpuVendor is %s, and that driver is not found", m.Settings.GPUVendor)
		return []job.Check{checks.Failed("gpus", err, "install it, or leave gpuVendor out")}
	case errors.Is(err, gpu.ErrNoDriver):
		return []job.Check{checks.Passed("gpus", "none: %v", err)}
	case err != nil:
		return []job.Check{checks.Failed("gpus", err, gpu.Fix(err))}
	}
	// Cards may have been added or replaced since the last GPU job.
	if db, _ := d.database(ctx); db != nil {
		_ = db.Update(ctx, func(tx *jobdb.Tx) error { // if this fails, the next GPU job does it
			storeGPUs(tx, m)
			return nil
		})
	}
	return append(checkDevices(m, survey), checkGPUUse(m, survey, held)...)
}

func checkDevices(m *machine.Machine, survey *gpu.Survey) (found []job.Check) {
	offered := m.Offered()
	summary := fmt.Sprintf("%d: %s", offered.Len(), strings.Join(m.Types(), ", "))
	switch setting := m.Settings.GPUs; {
	case setting != nil && *setting > m.CountFound():
		message := fmt.Sprintf("the target's gpus is %d, and the driver finds %d", *setting, m.CountFound())
		found = append(found, checks.Warned("gpus", message, "lower the target's gpus, or leave it out"))
	case len(m.Found) == 0:
		found = append(found, checks.Passed("gpus", "none: the driver lists no device"))
	case m.Faulty() == 0:
		found = append(found, checks.Passed("gpus", "%s", summary))
	case offered != 0:
		found = append(found, checks.Warned("gpus", fmt.Sprintf("%s, and %d more that cannot be used", summary, m.Faulty().Len()), ""))
	}
	for index := range m.Faulty().All() {
		device := m.Found[index]
		check := checks.Warned("gpus", m.Label(index)+" is not handed out: "+device.Problem, device.Fix)
		if offered == 0 {
			check.Level = job.CheckFailed
		}
		found = append(found, check)
	}
	for _, warning := range survey.Warnings {
		found = append(found, checks.Warned("gpus", "nvidia-smi warns: "+warning, "the GPU is still handed out; tell whoever looks after the machine"))
	}
	env := envvars.Parse(os.Environ())
	if hidden := offered &^ m.Visible(env); hidden != 0 {
		message := fmt.Sprintf("jobs from this shell cannot have %d of the %d, since %s", hidden.Len(), offered.Len(), strings.Join(m.Limits(env), " and "))
		found = append(found, checks.Warned("gpus", message, "unset that, unless you mean it"))
	}
	return found
}

func checkGPUUse(m *machine.Machine, survey *gpu.Survey, held policy.Devices) (found []job.Check) {
	others := m.OthersIn(survey, held)
	if others.Err != nil {
		found = append(found, checks.Failed("gpu use", errors.New(unknownUse(others)), gpu.Fix(others.Err)+"; "+unknownFix))
	}
	if others.Busy != 0 {
		found = append(found, checks.Warned("gpu use", otherPrograms(others, m.Settings.GPUBusy), busyFix(others)))
	}
	if survey.Blind && !m.Settings.GPUBusy.Never {
		found = append(found, checks.Warned("gpu use", "this driver does not list programs, so a GPU may be handed out while another program uses it",
			"hide such a GPU with CUDA_VISIBLE_DEVICES in your shell"))
	}
	return found
}

func unknownUse(others machine.Others) string {
	return fmt.Sprintf("stint cannot see what runs on %s, and hands out none of those: %v", words.Count(others.Unknown.Len(), "GPU"), others.Err)
}

func otherPrograms(others machine.Others, limits machine.GPUBusy) string {
	var uses []string
	for _, p := range others.Programs {
		use := fmt.Sprintf("GPU %d by %s", p.GPU, p)
		if p.MemoryBytes != nil {
			use += " with " + size(*p.MemoryBytes)
		}
		uses = append(uses, use)
	}
	var crossed []string
	for _, e := range others.Excesses {
		crossed = append(crossed, describeExcess(e, limits))
	}
	return "in use outside stint: " + firstFew(uses) + "; " + firstFew(crossed)
}

func describeExcess(e machine.Excess, limits machine.GPUBusy) string {
	var facts []string
	if e.Exclusive {
		facts = append(facts, "takes one process at a time (its compute mode)")
	}
	if e.Unmeasured {
		facts = append(facts, "has an unknown amount of memory in use (which counts as busy)")
	}
	if e.MemoryBytes != nil {
		facts = append(facts, fmt.Sprintf("has %s in use (gpuBusy.memory is %s)", size(*e.MemoryBytes), size(limits.MemoryLimit())))
	}
	if e.Percent != nil {
		facts = append(facts, fmt.Sprintf("works %v%% of the time (gpuBusy.percent is %v)", *e.Percent, limits.PercentLimit()))
	}
	return fmt.Sprintf("GPU %d %s", e.GPU, strings.Join(facts, " and "))
}

// busyFix names only the settings that would free a GPU.
func busyFix(others machine.Others) string {
	var changes []string
	add := func(applies bool, change string) {
		if applies && !slices.Contains(changes, change) {
			changes = append(changes, change)
		}
	}
	for _, e := range others.Excesses {
		measured := !e.Exclusive && !e.Unmeasured
		add(e.Unmeasured && !e.Exclusive, "set gpuBusy.never")
		add(measured && e.MemoryBytes != nil, "raise gpuBusy.memory")
		add(measured && e.Percent != nil, "raise gpuBusy.percent")
	}
	fix := "wait for those programs or end them"
	if len(changes) > 0 {
		fix += "; to share a GPU with them, " + strings.Join(changes, " and ") + " in the target's settings"
	}
	return fix
}
