package local

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stintml/stint/backend/local/internal/machine"
	"github.com/stintml/stint/backend/local/internal/scheduler"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/base/words"
	"github.com/stintml/stint/internal/lifecycle/checks"
	"github.com/stintml/stint/job"
)

const lowDisk = 1 << 30

func (d *localDriver) Doctor(ctx context.Context) ([]job.Check, error) {
	m := machine.Machine{Settings: d.settings}
	agent, errAgent := d.target.Programs.Agent(runtime.GOOS, runtime.GOARCH)
	_, errStint := d.target.Programs.Stint()
	programs := checks.Of("agent", errors.Join(errAgent, errStint), agent, "install stint and stint-agent in one folder")
	found := []job.Check{programs, d.checkStorage(), d.checkQueue(ctx)}
	found = append(found, d.checkGPUs(ctx, &m)...)
	quotas := 0
	for _, share := range d.settings.Shares {
		quotas += share.Quota
	}
	if quotas > m.Offered().Len() {
		message := fmt.Sprintf("the quotas add up to %s, and the machine has %d", words.Count(quotas, "GPU"), m.Offered().Len())
		found = append(found, checks.Warned("shares", message, "lower the quotas, so that each can be honoured"))
	}
	return append(found, d.checkContainer(ctx)), ctx.Err()
}

func (d *localDriver) checkStorage() job.Check {
	const fix = "set stateDir in config.yaml to a folder of yours on a local disk"
	disk, err := machine.DiskOf(d.folder.Path())
	if err == nil {
		err = unix.Access(disk.Dir, unix.W_OK|unix.X_OK)
	}
	switch {
	case err != nil:
		return checks.Failed("storage", fmt.Errorf("cannot write in %s: %w", disk.Dir, err), fix)
	case disk.Network != "":
		return checks.Failed("storage", fmt.Errorf("%s is on %s, where the job database could be damaged", d.folder, disk.Network), fix)
	case disk.Free < lowDisk:
		message := fmt.Sprintf("%s has only %s free", d.folder, size(disk.Free))
		return checks.Warned("storage", message, "run `stint prune`, or set stateDir in config.yaml to a larger disk")
	}
	return checks.Passed("storage", "%s has %s free", d.folder, size(disk.Free))
}

func (d *localDriver) checkQueue(ctx context.Context) job.Check {
	q, err := d.readQueue(ctx)
	if err != nil {
		return checks.Failed("queue", err, "")
	}
	// Opening the database has started a scheduler if one was needed.
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	err = backoff.Poll(ctx, schedulerPoll, schedulerPoll, func() (bool, error) { return len(q.Jobs) == 0 || scheduler.Listening(d.folder), nil })
	if err != nil {
		return checks.Failed("queue", errors.New("jobs wait, and the scheduler does not start"), "read "+scheduler.LogPath(d.folder))
	}
	return checks.Passed("queue", "%s, %s CPUs and %s of memory; %d running, %d waiting",
		words.Count(q.Slots, "slot"), cores(q.MilliCPUs), size(q.Memory), len(q.Running), len(q.Waiting))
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
