package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stintml/stint/backend/local/internal/ledger"
	"github.com/stintml/stint/backend/local/internal/machine"
	"github.com/stintml/stint/backend/local/internal/scheduler"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/lifecycle/checks"
	"github.com/stintml/stint/job"
)

const lowDisk = 1 << 30

func (d *localDriver) Doctor(ctx context.Context) ([]job.Check, error) {
	m := machine.Machine{Settings: d.settings}
	found := []job.Check{d.checkPrograms(), d.checkStorage(), d.checkQueue(ctx), d.checkGPUs(ctx, &m)}
	quotas := 0
	for _, share := range d.settings.Shares {
		quotas += share.Quota
	}
	if quotas > m.GPUCount() {
		found = append(found, job.Check{Name: "shares", Level: job.CheckWarning, Fix: "lower the quotas, so that each can be honoured",
			Message: fmt.Sprintf("the quotas add up to %s, and the machine has %d", count(quotas, "GPU"), m.GPUCount())})
	}
	return append(found, d.checkContainer(ctx)), ctx.Err()
}

func (d *localDriver) checkPrograms() job.Check {
	agent, errAgent := d.target.Programs.Agent(runtime.GOOS, runtime.GOARCH)
	_, errStint := d.target.Programs.Stint()
	if err := errors.Join(errAgent, errStint); err != nil {
		return checks.Failed("agent", err, "install stint and stint-agent in one folder")
	}
	return checks.Passed("agent", "%s", agent)
}

func (d *localDriver) checkStorage() job.Check {
	check := job.Check{Name: "storage", Level: job.CheckFailed, Fix: "set stateDir in config.yaml to a folder of yours on a local disk"}
	existing := d.folder.Path()
	for _, err := os.Stat(existing); errors.Is(err, os.ErrNotExist); _, err = os.Stat(existing) {
		existing = filepath.Dir(existing)
	}
	disk, err := machine.DiskOf(existing)
	if err == nil {
		err = unix.Access(existing, unix.W_OK|unix.X_OK)
	}
	switch {
	case err != nil:
		check.Message = fmt.Sprintf("cannot write in %s: %v", existing, err)
	case disk.Network != "":
		check.Message = fmt.Sprintf("%s is on %s, where the job database could be damaged", d.folder, disk.Network)
	case disk.Free < lowDisk:
		check.Level = job.CheckWarning
		check.Message = fmt.Sprintf("%s has only %s free", d.folder, size(disk.Free))
		check.Fix = "run `stint prune`, or set stateDir in config.yaml to a larger disk"
	default:
		return checks.Passed("storage", "%s has %s free", d.folder, size(disk.Free))
	}
	return check
}

func (d *localDriver) checkQueue(ctx context.Context) job.Check {
	s, err := d.survey(ctx, false)
	if err != nil {
		return job.Check{Name: "queue", Level: job.CheckFailed, Message: err.Error()}
	}
	// Opening the record has started a scheduler if one was needed.
	for deadline := time.Now().Add(10 * time.Second); len(s.entries) > 0 && !scheduler.Listening(d.folder); {
		if time.Now().After(deadline) || backoff.Sleep(ctx, 20*time.Millisecond) != nil {
			return job.Check{Name: "queue", Level: job.CheckFailed, Message: "jobs wait, and the scheduler does not start", Fix: "read " + scheduler.LogPath(d.folder)}
		}
	}
	return checks.Passed("queue", "%s, %s CPUs and %s of memory; %d running, %d waiting",
		count(s.state.Slots, "slot"), cores(s.state.MilliCPUs), size(s.state.Memory), len(s.state.Running), len(s.state.Waiting))
}

func (d *localDriver) checkGPUs(ctx context.Context, m *machine.Machine) job.Check {
	err := d.findGPUs(ctx, m)
	switch setting := m.Settings.GPUs; {
	case setting != nil && *setting == 0:
		return checks.Passed("gpus", "none is handed out, as the target's gpus says")
	case errors.Is(err, errNoSMI) && setting == nil:
		return checks.Passed("gpus", "none: nvidia-smi is not on PATH")
	case errors.Is(err, errNoSMI):
		return job.Check{Name: "gpus", Level: job.CheckWarning, Fix: "put nvidia-smi on PATH",
			Message: fmt.Sprintf("%d, as the target's gpus says; without nvidia-smi, their use by other programs is not seen", *setting)}
	case err != nil:
		return checks.Failed("gpus", err, "reinstall the NVIDIA driver, or restart the machine if it was just upgraded")
	}
	// Cards may have been added or replaced since the last GPU job.
	if l, err := d.ledger(ctx); err == nil {
		_ = l.Update(ctx, func(tx *ledger.Tx) error { return shareGPUs(tx, m) }) // the next GPU job does it too
	}
	if m.GPUCount() > len(m.Found) {
		return job.Check{Name: "gpus", Level: job.CheckWarning, Fix: "lower the target's gpus, or leave it out",
			Message: fmt.Sprintf("the target's gpus is %d, and nvidia-smi finds %d", m.GPUCount(), len(m.Found))}
	}
	if m.GPUCount() == 0 {
		return checks.Passed("gpus", "none: nvidia-smi lists no device")
	}
	return checks.Passed("gpus", "%d: %s", m.GPUCount(), strings.Join(m.Types(), ", "))
}

func (d *localDriver) checkContainer(ctx context.Context) job.Check {
	program, err := d.findContainer(ctx)
	switch {
	case err == nil:
		return checks.Passed("containers", "--image uses %s", program)
	case d.settings.Container != "":
		return checks.Failed("containers", err, "change or remove the target's container setting")
	}
	return checks.Passed("containers", "neither Podman nor Docker works here, which only --image needs")
}

// shareGPUs tells the scheduler what nvidia-smi listed.
func shareGPUs(tx *ledger.Tx, m *machine.Machine) error {
	if m.SMI == "" {
		return nil
	}
	stored, err := tx.Machine()
	if err != nil || stored.SMI == m.SMI && reflect.DeepEqual(stored.Found, m.Found) {
		return err
	}
	stored.SMI = m.SMI
	stored.Found = m.Found
	return tx.SetMachine(stored)
}
