package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/backend/local/internal/jobdb"
	"github.com/stintml/stint/backend/local/internal/machine"
	"github.com/stintml/stint/backend/local/internal/policy"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/gpu"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/specfile/strictyaml"
	"github.com/stintml/stint/job"
)

// maxReplicas keeps a typing mistake from filling the machine with agents.
const maxReplicas = 256

// submission is a job that fits the machine.
type submission struct {
	*localDriver
	req     *driver.Request
	plan    plan.Plan
	demand  jobdb.Demand
	gpus    int
	machine machine.Machine
}

func (d *localDriver) Render(ctx context.Context, req *driver.Request) (_ driver.Submission, err error) {
	spec := &req.Spec
	if err := errors.Join(checkDeclared("queue", spec.Queue, d.settings.Queues), checkDeclared("share", spec.Share, d.settings.Shares)); err != nil {
		return nil, err
	}
	s := &submission{localDriver: d, req: req, machine: machine.Machine{Settings: d.settings}}
	s.plan = plan.Plan{
		Version: plan.Version, Spec: *spec, Code: req.Code, Links: req.Links, Target: d.target.Name,
		Site: plan.Site{Root: d.folder.Path(), PrivateFile: d.folder.PrivateFile(spec.ID)},
	}
	if err := s.computeDemand(ctx); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(spec.ResolvedRoles(), func(r job.Role) bool { return r.Image != "" }) {
		if s.gpus > 0 && s.machine.GPUVendor() == gpu.AMD && s.machine.Root.IsWSL() {
			return nil, job.Errorf(job.ErrUnsupported, "under WSL, stint cannot give AMD's GPUs to a container: leave the image out")
		}
		s.plan.Site.Container, err = d.findContainer(ctx)
		if err != nil {
			return nil, err
		}
	}
	return s, s.protectLinkedFolders(ctx)
}

// checkDeclared refuses an unknown queue or share, if the target declares any.
func checkDeclared[T any](kind, name string, known map[string]T) error {
	if _, ok := known[name]; ok || len(known) == 0 || name == "" || name == machine.Default {
		return nil
	}
	names := slices.Sorted(maps.Keys(known))
	return job.Errorf(job.ErrInvalid, "the target declares no %s %q%s", kind, name, strictyaml.Hint(name, names))
}

func (s *submission) Preview() driver.Preview {
	type preview struct {
		plan.Plan
		Secrets map[string]string `json:"secrets,omitempty"`
	}
	p := preview{Plan: s.plan, Secrets: map[string]string{}}
	for name := range s.req.Secrets {
		p.Secrets[name] = "<hidden>"
	}
	return driver.Preview{Value: p}
}

// computeDemand works out what the job asks of the machine, and refuses what can never fit.
func (s *submission) computeDemand(ctx context.Context) error {
	spec := &s.req.Spec
	roles := spec.ResolvedRoles()
	replicas := max(spec.Nodes.Max-spec.Nodes.Min, 0)
	asksGPUs := false
	for _, role := range roles {
		replicas += min(role.Count, maxReplicas+1)
		asksGPUs = asksGPUs || role.Resources.GPUs > 0
		if err := checkGPUVariables(role); err != nil {
			return err
		}
	}
	if replicas > maxReplicas {
		return s.cannotFit("a local job may have at most %d nodes", maxReplicas)
	}
	if asksGPUs {
		if _, err := s.machine.FindGPUs(ctx, gpu.DevicesOnly); err != nil && s.settings.GPUs == nil {
			return s.cannotFit("it asks for GPUs, and %s: %s, or set the target's gpus", strings.TrimSuffix(err.Error(), "."), gpu.Fix(err))
		}
	}

	var disk job.Bytes
	for _, slot := range spec.Slots() {
		asked := slot.Role.Resources
		replica := jobdb.ReplicaDemand{Name: slot.Name(), Role: slot.Role.Name, Rank: slot.Rank, MilliCPUs: machine.MilliCPUs(asked.CPUs), Memory: int64(asked.Memory)}
		if asked.GPUs > 0 {
			from, err := s.eligible(*asked)
			if err != nil {
				return err
			}
			replica.GPUs = policy.Want{Count: min(asked.GPUs, 1<<20), From: from}
		}
		s.demand.Replicas = append(s.demand.Replicas, replica)
		s.gpus += replica.GPUs.Count
		disk += asked.Disk
	}
	if spec.Timeout > 0 {
		s.demand.Limit = max(spec.Timeout.Std()+spec.GracePeriod(), 0)
	}
	if spec.Sweep != nil {
		s.demand.MaxParallel = spec.Sweep.MaxParallel
	}

	config := s.machine.Config()
	j := &policy.Job{Queue: cmp.Or(spec.Queue, machine.Default), Need: jobdb.NeedOf(s.demand.Replicas...)}
	if why := tooLarge(&config, j); why != "" {
		if config.Lacks(j) == policy.GPUs {
			why += s.whyFewGPUs()
		}
		return s.cannotFit("%s", why)
	}
	if problems := s.machine.Problems(); problems != "" {
		s.target.Notify(problems)
	}
	if disk > 0 {
		if found, err := machine.DiskOf(s.folder.Path()); err == nil && int64(disk) > found.Free {
			return s.cannotFit("%s of disk asked, %s has %s free", size(int64(disk)), s.folder, size(found.Free))
		}
	}
	return nil
}

func (s *submission) cannotFit(format string, args ...any) error {
	return job.Errorf(job.ErrInvalid, "cannot fit on %q: %s", s.target.Name, fmt.Sprintf(format, args...))
}

// findContainer returns the first container program that works. Podman comes
// first, since it has no daemon and so its containers end with their agent.
func (d *localDriver) findContainer(ctx context.Context) (string, error) {
	programs := []string{"podman", "docker"}
	if d.settings.Container != "" {
		programs = []string{d.settings.Container}
	}
	var problems []string
	for _, program := range programs {
		err := tryContainer(ctx, program)
		if err == nil {
			return program, nil
		}
		problems = append(problems, err.Error())
	}
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	return "", job.Errorf(job.ErrUnsupported, "running an image on %q needs Docker or Podman, but %s: install or start one, or leave the image out",
		d.target.Name, strings.Join(problems, ", and "))
}

func tryContainer(ctx context.Context, program string) error {
	path, err := exec.LookPath(program)
	if err != nil {
		return fmt.Errorf("%s is not on PATH", program)
	}
	// `version` is much quicker than `info`, and still has to reach the engine.
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, path, "version")
	cmd.WaitDelay = time.Second
	var stderr strings.Builder
	cmd.Stderr = &stderr
	if err := cmd.Run(); err != nil {
		line, _, _ := strings.Cut(strings.TrimSpace(stderr.String()), "\n")
		return fmt.Errorf("%s does not work (%s)", program, cmp.Or(line, cmp.Or(ctx.Err(), err).Error()))
	}
	return nil
}
