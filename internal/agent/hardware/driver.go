package hardware

import (
	"context"
	"slices"
	"strings"
)

// Driver asks NVIDIA's driver about the GPUs of one replica. It is not safe for concurrent use.
type Driver struct {
	// Held names the devices as CUDA_VISIBLE_DEVICES does. With nil, the replica holds all that it can see.
	Held []string
	// Run runs nvidia-smi. It must return in bounded time.
	Run func(ctx context.Context, argv []string) Answer

	// before lists all devices as Check found them.
	before    []GPU
	kernel    *kernelLog
	oldDriver bool
}

// Check returns why one of the GPUs cannot be used, or nil. It also notes the error counters and the end of the
// kernel's log, so that nothing older counts against the job. Call Close after it.
func (d *Driver) Check(ctx context.Context, kernelLog string) *Finding {
	d.kernel = openKernelLog(kernelLog)
	var broken *Finding
	d.before, broken = d.survey(ctx)
	return broken
}

// Close releases the kernel's log.
func (d *Driver) Close() { d.kernel.close() }

// Lost returns the evidence that one of the GPUs has stopped working altogether, or nil.
func (d *Driver) Lost(ctx context.Context) *Finding {
	_, broken := d.survey(ctx)
	if broken == nil || (broken.Evidence != gpuLost && broken.Evidence != needsReset) {
		return nil
	}
	return broken
}

// Since returns the evidence that one of the GPUs has failed since Check, or nil.
func (d *Driver) Since(ctx context.Context) *Finding {
	for _, xid := range d.kernel.faults() {
		// A device that nvidia-smi does not list belongs to another job.
		if gpu, ok := find(d.before, xid.Device); ok && d.holds(gpu) {
			return &Finding{Evidence: xid.Evidence, Device: d.name(gpu)}
		}
	}
	now, broken := d.survey(ctx)
	if broken != nil {
		return broken
	}
	for _, gpu := range now {
		if before, ok := find(d.before, gpu.Index); ok && d.holds(gpu) && gpu.Uncorrected > before.Uncorrected {
			return &Finding{Evidence: "uncorrectable ECC error", Device: d.name(gpu)}
		}
	}
	return nil
}

// Identify returns the replica's name for a device that the log mentions, or "" if that is not known.
// foreign reports that the device is known to be another job's.
func (d *Driver) Identify(device string) (name string, foreign bool) {
	gpu, listed := find(d.before, device)
	switch {
	case listed && d.holds(gpu):
		return d.name(gpu), false
	case slices.Contains(d.Held, device):
		return device, false
	}
	// A device that is not listed was lost before the job started, or is hidden from it.
	return "", device != "" && d.knowsAllHeld()
}

// knowsAllHeld reports whether Check found each of the replica's devices. It does not list slices of a GPU.
func (d *Driver) knowsAllHeld() bool {
	return len(d.before) > 0 && len(d.missing(d.before)) == 0
}

func (d *Driver) missing(gpus []GPU) []string {
	return slices.DeleteFunc(slices.Clone(d.Held), func(id string) bool {
		_, listed := find(gpus, id)
		return listed
	})
}

func (d *Driver) holds(gpu GPU) bool { return d.Held == nil || slices.ContainsFunc(d.Held, gpu.Is) }

func (d *Driver) name(gpu GPU) string {
	if i := slices.IndexFunc(d.Held, gpu.Is); i >= 0 {
		return d.Held[i]
	}
	return gpu.Index
}

// survey returns all devices, and the first of the replica's that is broken.
func (d *Driver) survey(ctx context.Context) ([]GPU, *Finding) {
	gpus, complaints := d.ask(ctx)
	for _, gpu := range gpus {
		if gpu.Broken != "" && d.holds(gpu) {
			return gpus, &Finding{Evidence: gpu.Broken, Device: d.name(gpu)}
		}
	}
	if len(complaints) == 0 {
		return gpus, nil
	}
	if d.Held == nil {
		return gpus, &complaints[0]
	}
	// One lost GPU can fail the query for all, and it may be another job's. So each is asked by itself.
	for _, id := range d.missing(gpus) {
		own, complaints := d.ask(ctx, "--id="+id)
		gpus = append(gpus, own...)
		if gpu, ok := find(own, id); ok && gpu.Broken != "" {
			return gpus, &Finding{Evidence: gpu.Broken, Device: id}
		} else if ok {
			continue
		}
		for _, complaint := range complaints {
			if !namesOtherIndex(complaint.Device, id) {
				return gpus, &Finding{Evidence: complaint.Evidence, Device: id}
			}
		}
	}
	return gpus, nil
}

func namesOtherIndex(device, id string) bool {
	isIndex := func(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }
	return isIndex(device) && isIndex(id) && device != id
}

func (d *Driver) ask(ctx context.Context, flags ...string) ([]GPU, []Finding) {
	answer := d.Run(ctx, append(query(d.oldDriver), flags...))
	if answer.Code == badArgument && !d.oldDriver {
		d.oldDriver = true
		return d.ask(ctx, flags...)
	}
	return parseAnswer(answer)
}

func query(oldDriver bool) []string {
	fields := basicFields
	if !oldDriver {
		fields += remapFields
	}
	return []string{"nvidia-smi", "--query-gpu=" + fields, "--format=csv,noheader,nounits"}
}
