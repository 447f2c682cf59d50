package deps

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/base/shell"
	"github.com/stintml/stint/internal/process/isolate"
	"github.com/stintml/stint/internal/specfile/depsfile"
	"github.com/stintml/stint/job"
)

// venvLink is where scripts expect a project's environment, as in `source .venv/bin/activate`.
const venvLink = ".venv"

// activateVenv makes the attempt's own virtual environment, and activates it in env.
func (b *builder) activateVenv(ctx context.Context, env map[string]string, built packages, own *project) (bins []string, err error) {
	temp, err := b.replica.TempDir()
	if err != nil {
		return nil, err
	}
	venv := filepath.Join(temp, "venv")
	bin := filepath.Join(venv, "bin")
	if err := isolate.CachedVenv(ctx, built.Prefix, venv); err != nil {
		return nil, fmt.Errorf("making the job's virtual environment: %w", err)
	}
	if err := b.linkProject(own, venv, filepath.Join(bin, "python")); err != nil {
		return nil, err
	}
	if !b.replica.Plan.Spec.InPlace {
		if err := replaceWithLink(filepath.Join(b.root(), depsfile.Dir(b.deps), venvLink), venv); err != nil {
			return nil, err
		}
		b.hideFromGit(venvLink)
	}
	if err := b.provideUV(env, venv, built); err != nil {
		return nil, err
	}
	launch.PrependPath(env, "PATH", bin)
	env["VIRTUAL_ENV"] = venv
	delete(env, "UV_SYSTEM_PYTHON")
	delete(env, "PYTHONHOME")
	addJobDefaults(b.replica, env)
	return []string{bin}, nil
}

// hideFromGit keeps a link out of `git status`. A project's own rule, such as `.venv/`, may match only a folder.
func (b *builder) hideFromGit(name string) {
	gitDir := filepath.Join(repositoryOf(b.replica), ".git")
	// The job may have no repository.
	_ = os.Mkdir(filepath.Join(gitDir, "info"), 0o777)
	if file, err := os.OpenFile(filepath.Join(gitDir, "info", "exclude"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o666); err == nil {
		fmt.Fprintf(file, "\n%s\n", name)
		file.Close()
	}
}

// provideUV gives the environment a uv, if one is to be had without a download or the job needs one, and a pip that installs into it.
func (b *builder) provideUV(env map[string]string, venv string, built packages) (err error) {
	bin := filepath.Join(venv, "bin")
	s := shim{Tool: depsfile.UV, Prefix: venv, Sites: append([]string{sitePackages(built.Prefix)}, built.BaseSites...)}
	s.Program = b.replica.LookPath(env, built.UV, depsfile.UV)
	if s.Program == "" && (b.deps.CallsTool || len(b.replica.Plan.Spec.Setup) > 0) {
		s.Program, err = b.uv()
	}
	if s.Program == "" || err != nil {
		return err
	}
	delete(env, "UV_PROJECT_ENVIRONMENT")
	// The calls were read at submit, and may name a uv by its path.
	if b.deps.CallsTool && b.deps.Kind != job.InlineScript {
		s.Variables = []string{"UV_PROJECT_ENVIRONMENT", "UV_NO_SYNC"}
		env["UV_PROJECT_ENVIRONMENT"] = venv
		env["UV_NO_SYNC"] = "1"
	}
	if err := s.install(b, bin); err != nil {
		return err
	}
	if uvx := b.replica.LookPath(nil, s.Program+"x"); uvx != "" {
		_ = os.Symlink(uvx, filepath.Join(bin, "uvx")) // the project may depend on uv itself
	}
	return providePip(bin, "exec "+shell.Quote(filepath.Join(bin, depsfile.UV))+` pip "$@"`)
}

// providePip puts a script in bin for an environment that has no pip. The node's own would otherwise run, and install into the user's home.
func providePip(bin, script string) error {
	for _, name := range []string{"pip", "pip3"} {
		if _, err := os.Lstat(filepath.Join(bin, name)); err == nil {
			continue
		}
		if err := os.WriteFile(filepath.Join(bin, name), []byte("#!/bin/sh\n"+script+"\n"), 0o777); err != nil {
			return err
		}
	}
	return nil
}
