package diagnose

import (
	"cmp"
	"path"
	"strings"

	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// This file gives the advice for a job that lacks a package, which depends on where its packages came from.

const (
	missingModule  job.Reason = "MissingModule"
	missingCommand job.Reason = "MissingCommand"
	// managedPython is pip's refusal, under PEP 668, to change a Python that belongs to the system.
	managedPython job.Reason = "ExternallyManaged"

	noCommand   = "there is no command "
	forNotebook = ", which a notebook needs"
)

// withPackageAdvice fills in the fix for a cause that a package would mend.
func withPackageAdvice(cause job.Cause, e Evidence) job.Cause {
	if cause.Fix != "" {
		return cause
	}
	status := e.Status
	orImage := ", or choose an --image that has it"
	if e.NoImages {
		orImage = ""
	}
	program := path.Base(strings.TrimPrefix(cause.Message, noCommand))
	hasSetup := status.Spec != nil && len(status.Spec.Setup) > 0
	switch {
	case status.Reason == job.ReasonSetupFailed && depsFile(status) != nil && !hasSetup:
		// A package is built apart from the others, so adding one to the file would not help.
		cause.Fix = "a package could not be built on the node: see the installer's advice in `stint logs " + status.ID + "`"
	case strings.HasSuffix(cause.Message, forNotebook):
		cause.Fix = addPackage(status, "nbclient and ipykernel")
	case cause.Reason == missingModule:
		cause.Fix = addPackage(status, "its package")
		if spec := cmp.Or(status.Spec, &job.Spec{}); depsFile(status) == nil && spec.Conda == "" && spec.Image == "" {
			cause.Fix += orImage
		}
	case cause.Reason == managedPython, program == "pip", program == "pip3":
		cause.Fix = "drop the pip install; " + addPackage(status, "the packages")
	case plan.IsPython(program) && depsFile(status) != nil:
		cause.Fix = "write python, which is the version that " + depsFile(status).File + " asks for"
	case plan.IsPython(program):
		cause.Fix = "run with --deps auto, which brings Python and the packages in your uv.lock, pixi.lock, pyproject.toml or requirements.txt"
		if program == "python" {
			cause.Fix += "; or write python3, if the node has it"
		}
	case program == "module" || program == "ml":
		cause.Fix = "module is a function of bash, so use it in --setup or a bash script; if the cluster has no modules, bring the packages with --deps or --conda"
	case program == "conda" || program == "mamba":
		cause.Fix = "name the environment with --conda, or source conda's etc/profile.d/conda.sh first"
	default:
		cause.Fix = "check its spelling" + orImage + "; if it comes with a Python package, " + addPackage(status, "that")
		if status.Spec != nil && status.Spec.Sbatch != nil {
			cause.Fix = "check its spelling, and that the script loads its module or activates its environment"
		}
	}
	return cause
}

// depsFile returns what the job's environment was built from, or nil.
func depsFile(status *job.Status) *job.Dependencies {
	if status.Code != nil && status.Code.Deps != nil {
		return status.Code.Deps
	}
	// For a job that runs a git repository, only the agent has seen the file.
	if spec := status.Spec; spec != nil && spec.Git != nil && spec.Deps != "" && spec.Deps != job.DepsNone {
		if spec.Deps == job.DepsAuto {
			return &job.Dependencies{File: "the repository's list of dependencies"}
		}
		return &job.Dependencies{Kind: job.DepsKind(path.Base(spec.Deps)), File: spec.Deps}
	}
	return nil
}

// addPackage says how to give a job the packages that what names.
func addPackage(status *job.Status, what string) string {
	const groups = ", or ask for the group or extra that has it with --deps-group or --deps-extra"
	spec := cmp.Or(status.Spec, &job.Spec{})
	deps := depsFile(status)
	switch {
	case deps == nil && spec.Conda != "":
		return "add " + what + " to the conda environment " + spec.Conda + ", or use --deps FILE in place of --conda"
	case deps == nil && spec.Image != "":
		return "list " + what + " in requirements.txt or pyproject.toml and run with --deps auto, which installs on top of the image"
	case deps == nil:
		return "list " + what + " in requirements.txt or pyproject.toml and run with --deps auto"
	case deps.Kind == job.UVLock:
		return "add " + what + " to " + deps.File + " with `uv add`" + groups
	case deps.Kind == job.PixiLock:
		return "add " + what + " to " + deps.File + " with `pixi add`, or choose the environment that has it with --deps-env"
	case deps.Kind == job.PyProject:
		return "add " + what + " to the dependencies in " + deps.File + groups
	case deps.Kind == job.InlineScript:
		return "add " + what + " to the dependencies in the `# /// script` block of " + deps.File
	}
	return "add " + what + " to " + deps.File
}
