package diagnose_test

import (
	"strings"
	"testing"

	"github.com/stintml/stint/internal/client/diagnose"
	"github.com/stintml/stint/job"
)

func TestAdviceForAMissingPackageFitsTheJob(t *testing.T) {
	const noModule = "ModuleNotFoundError: No module named 'timm'"
	built := func(kind job.DepsKind, file string) job.Status {
		return job.Status{Code: &job.Code{Deps: &job.Dependencies{Kind: kind, File: file}}}
	}
	cannotStart := job.Status{Reason: job.ReasonCannotStart, ExitCode: new(127), Message: "python: command not found"}
	for _, c := range []struct {
		status job.Status
		line   string
		reason job.Reason
		want   string
	}{
		{job.Status{}, noModule, "MissingModule", "run with --deps auto"},
		{job.Status{Spec: &job.Spec{Image: "pytorch"}}, noModule, "MissingModule", "--deps auto, which installs on top of the image"},
		{job.Status{Spec: &job.Spec{Conda: "env.yml"}}, noModule, "MissingModule", "conda environment env.yml"},
		{built(job.UVLock, "uv.lock"), noModule, "MissingModule", "`uv add`, or ask for the group or extra"},
		{built(job.PixiLock, "pixi.lock"), noModule, "MissingModule", "--deps-env"},
		{built(job.PyProject, "pyproject.toml"), noModule, "MissingModule", "--deps-extra"},
		{built(job.InlineScript, "train.py"), noModule, "MissingModule", "block of train.py"},
		{built(job.Requirements, "gpu.txt"), noModule, "MissingModule", "add its package to gpu.txt"},
		{job.Status{Spec: &job.Spec{Git: &job.Git{}, Deps: "uv.lock"}}, noModule, "MissingModule", "`uv add`"},
		{job.Status{Reason: job.ReasonSetupFailed, Code: built(job.UVLock, "uv.lock").Code}, noModule, "MissingModule", "could not be built"},
		{built(job.UVLock, "uv.lock"), "stint: a notebook needs nbformat: list it", "MissingModule", "add nbclient and ipykernel to uv.lock"},
		{cannotStart, "", "MissingCommand", "--deps auto, which brings Python"},
		{job.Status{}, "run.sh: line 2: /usr/bin/python3: not found", "MissingCommand", "--deps auto, which brings Python"},
		{built(job.UVLock, "uv.lock"), "sh: 1: python3.9: not found", "MissingCommand", "write python,"},
		{built(job.Requirements, "gpu.txt"), "sh: 1: accelerate: not found", "MissingCommand", "add that to gpu.txt"},
		{job.Status{}, "setup: line 4: pip: command not found", "MissingCommand", "drop the pip install; list the packages"},
		{job.Status{Reason: job.ReasonSetupFailed}, "error: externally-managed-environment", "ExternallyManaged", "--deps auto"},
		{job.Status{}, "  cause: dns error", "NoPackageIndex", "--package-index"},
		{job.Status{}, "error: The interpreter at /usr is externally managed, and indicates the following:", "ExternallyManaged", "--deps auto"},
	} {
		got := diagnose.Failure(diagnose.Evidence{Status: &c.status, Lines: []string{c.line}})
		if got.Reason != c.reason || !strings.Contains(got.Fix, c.want) {
			t.Errorf("%q: got %+v, want %s with %q", c.line, got, c.reason, c.want)
		}
	}
}
