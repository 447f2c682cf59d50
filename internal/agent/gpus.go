package agent

import (
	"bytes"
	"context"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stintml/stint/internal/agent/supervise"
	"github.com/stintml/stint/internal/agent/watch"
	"github.com/stintml/stint/internal/gpu"
	"github.com/stintml/stint/job"
)

// This file gives a replica its GPUs, and measures their use.

const gpuQueryTime = 10 * time.Second

func (a *agent) gpuVendor() gpu.Vendor {
	if a.id.GPUVendor != "" {
		return a.id.GPUVendor
	}
	return gpu.OwnRoot().Vendor()
}

// giveGPUs limits a job to the devices that its scheduler chose.
func (a *agent) giveGPUs(env map[string]string) {
	if a.id.GPUs == nil {
		return
	}
	gpu.Give(a.gpuVendor(), a.id.GPUs, env)
	// Ray insists on HIP's variable, which can only choose among the devices that were given.
	if own, set := a.slot.Role.Env[gpu.HIPVariable]; set {
		env[gpu.HIPVariable] = own
	}
	// Keep the device order under which the scheduler chose the numbers.
	if order, set := os.LookupEnv("CUDA_DEVICE_ORDER"); set {
		env["CUDA_DEVICE_ORDER"] = order
	}
}

// heldGPUs returns the replica's devices as its variables name them, or nil if it holds all that it can see.
func (at *attempt) heldGPUs(env map[string]string) (held []string, hasGPUs bool) {
	a := at.agent
	held = a.id.GPUs
	if visible := gpu.Given(a.gpuVendor(), env); held == nil && visible != "" {
		held = strings.Split(visible, ",")
	}
	if held != nil {
		return held, len(held) > 0
	}
	// A cloud's instance type may bring GPUs that the job did not count.
	return nil, a.slot.Role.Resources.GPUs > 0 || a.slot.Role.Resources.InstanceType != ""
}

// sampleGPUs returns the use of the replica's devices, and the CPU time that it took to find out.
func (at *attempt) sampleGPUs(ctx context.Context, env map[string]string, held []string) ([]job.GPUUsage, time.Duration) {
	if at.agent.gpuVendor() == gpu.AMD {
		_, usage := amdGPUs(ctx, env)
		return usage, 0
	}
	report, cost := at.queryGPUs(ctx, watch.GPUQuery(), env)
	// Another job's lost GPU can fail the query for all.
	if held != nil && gpu.Unreachable(report) != "" {
		own, more := at.queryGPUs(ctx, append(watch.GPUQuery(), "--id="+strings.Join(held, ",")), env)
		report += own
		cost += more
	}
	return watch.ParseGPUs(report, held), cost
}

// amdGPUs returns the models and the use of the devices that env lets the job see.
func amdGPUs(ctx context.Context, env map[string]string) (models []string, usage []job.GPUUsage) {
	ctx, cancel := context.WithTimeout(ctx, gpuQueryTime)
	defer cancel()
	survey, err := gpu.OwnRoot().SurveyAMD(ctx, gpu.DevicesOnly)
	if err != nil {
		return nil, nil
	}
	for _, index := range gpu.Visible(gpu.AMD, survey.Devices, env) {
		use := survey.Uses[index]
		models = append(models, survey.Devices[index].Name)
		usage = append(usage, job.GPUUsage{ID: strconv.Itoa(index), Percent: use.Percent, MemoryBytes: use.MemoryBytes, MemoryTotalBytes: use.MemoryTotal})
	}
	return models, usage
}

// smiCommand returns the command for a query that starts with nvidia-smi.
func (at *attempt) smiCommand(argv []string, env map[string]string) supervise.Command {
	if path := gpu.OwnRoot().FindSMI(func(program string) string { return at.replica.LookPath(env, program) }); path != "" {
		argv = slices.Concat([]string{path}, argv[1:])
	}
	return supervise.Command{Argv: argv, Env: env, Dir: at.replica.WorkDir, Class: supervise.Auxiliary}
}

// queryGPUs returns what nvidia-smi says, if it is there, and the CPU time that it took.
func (at *attempt) queryGPUs(ctx context.Context, argv []string, env map[string]string) (string, time.Duration) {
	var report bytes.Buffer
	ctx, cancel := context.WithTimeout(ctx, gpuQueryTime)
	defer cancel()
	child, _, err := at.supervisor.Run(ctx, at.smiCommand(argv, env), &report, 0)
	switch {
	case err != nil:
		return "", 0
	case ctx.Err() != nil:
		return "", time.Second // a high cost keeps a hanging nvidia-smi from being run again soon
	}
	return report.String(), child.CPU
}
