package oci

import (
	"maps"
	"slices"
	"strings"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/lifecycle/checks"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// maxContainerCommand is the service's limit on a container's entrypoint and cmd together, in bytes.
const maxContainerCommand = 2047

// usesImageEntrypoint reports whether the image's own ENTRYPOINT is to run. stint cannot read that, so the agent cannot start it.
func usesImageEntrypoint(spec *job.Spec) bool {
	python := deref(spec.Python)
	hasNoCommand := spec.Command.IsZero() && len(spec.Roles)+len(spec.Entrypoint) == 0 && spec.Notebook == nil && python.Module+python.Function == ""
	return deref(spec.OCI).ImageEntrypoint || spec.Image != "" && hasNoCommand
}

// checkProgram refuses arguments that were meant for the image's ENTRYPOINT, since the agent would take the first for a program.
func (r *rendering) checkProgram(spec *job.Spec) {
	python := deref(spec.Python)
	if len(spec.Entrypoint) > 0 || spec.Notebook != nil || python.Module+python.Function != "" {
		return
	}
	for _, role := range spec.ResolvedRoles() {
		// A framework's launcher may take flags of its own.
		if args := role.Command.Args; role.Image != "" && spec.Framework == "" && len(args) > 0 {
			r.RefuseIf(strings.HasPrefix(args[0], "-"), "the command starts with %s, and replaces the image's ENTRYPOINT: "+
				"put the program first, or give these arguments to the ENTRYPOINT with --set oci.imageEntrypoint=true", args[0])
		}
	}
}

// imageJob makes a job in which the service starts the image as it is, with no agent.
func (r *rendering) imageJob() (driver.Submission, error) {
	spec := r.req.Spec
	r.checkSettings()
	r.checkTags()
	needAgent := checks.FieldsBesides(spec, "", strings.Fields("id name labels command env envFiles secrets secretFiles timeout noWorkdir image resources nodes oci aws slurm kubernetes")...)
	if r.options.OutputURI != "" {
		needAgent = append(needAgent, "oci.outputUri")
	}
	if slices.ContainsFunc(slices.Collect(maps.Keys(r.req.Secrets)), func(name string) bool { return name != plan.KeySecret }) {
		needAgent = append(needAgent, "secrets")
	}
	r.RefuseIf(len(needAgent) > 0, "the image's own entrypoint runs without stint's agent, so give the whole command, or leave out: %s (--set KEY=null undoes a default)", strings.Join(needAgent, ", "))
	r.RefuseIf(spec.Image == "", "oci.imageEntrypoint needs an image")
	r.RefuseIf(spec.Command.Script != "", "with oci.imageEntrypoint the command is the entrypoint's arguments: write it as a list")
	r.RefuseIf(len(strings.Join(spec.Command.Args, "")) > maxContainerCommand, "the arguments are over OCI's limit of %d bytes for a container", maxContainerCommand)
	r.checkOwnConfiguration()
	r.chooseNodes(&spec)
	r.chooseConda(&spec)
	for _, m := range r.options.Mounts {
		r.Refuse(r.mounts.add(m, r.options.Subnet))
	}
	r.RefuseIf(len(r.mounts) > maxMounts, "the job has %d storage mounts and OCI allows %d", len(r.mounts), maxMounts)
	r.Noticef("the image's own entrypoint runs without stint's agent, so it gets no code and only what it writes to oci.mounts is kept")
	if r.options.LogGroup == "" {
		r.Noticef("its output is not kept either: set the target's logGroup")
	}
	if err := r.Report(r.target.Notify); err != nil {
		return nil, err
	}
	return &submission{rendering: r, job: r.jobDetails(), runs: r.runDetails(nil)}, nil
}
