package agent

import (
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/agent/runtimes"
	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/internal/process/isolate"
)

// scratchDir, in an attempt's folder, holds files that are not results but must be on the working directory's file system.
const scratchDir = "scratch"

// placeIgnored gives the job its own version of an ignored path of the user's, such as data or .venv.
func (at *attempt) placeIgnored(ctx context.Context, name, source, dest string) error {
	large := at.agent.plan.IsLarge(name)
	switch {
	case large && runtimes.InContainer(at.replica):
		return makeMountPoint(source, dest)
	case large:
		return nil
	case isolate.IsVenv(source):
		return isolate.Venv(ctx, source, dest, importFromCopyHook)
	}
	return isolate.Copy(ctx, source, dest)
}

func (a *agent) linkedVenvs() (names []string) {
	for _, name := range a.plan.Code.Linked {
		if isolate.IsVenv(a.plan.Links[name]) {
			names = append(names, name)
		}
	}
	return names
}

// makeMountPoint creates the mount point before the baseline is taken. If the container engine created
// it, it would count as a result.
func makeMountPoint(source, dest string) error {
	if info, err := os.Stat(source); err == nil && !info.IsDir() {
		return os.WriteFile(dest, nil, 0o666)
	}
	return os.MkdirAll(dest, 0o777)
}

// prepareLarge creates the mount points for the folders that are too large to copy.
func (at *attempt) prepareLarge(ctx context.Context) error {
	if runtimes.InContainer(at.replica) {
		return nil
	}
	p := at.agent.plan
	for _, name := range p.Large {
		if err := isolate.PrepareOverlay(ctx, filepath.Join(p.Code.Folder, name), at.replica.WorkDir, name); err != nil {
			return fmt.Errorf("preparing %s: %w", name, err)
		}
	}
	return nil
}

// isolate keeps this attempt's processes from changing the user's large folders and active environment.
func (at *attempt) isolate(ctx context.Context, env map[string]string) error {
	if !at.seesUsersFiles() || at.agent.plan.Spec.InPlace {
		return nil
	}
	if err := at.isolateActiveVenv(ctx, env); err != nil {
		return err
	}
	return at.mountLarge(ctx)
}

// isolateActiveVenv points the variables that tell installers where to write at environments of the job's own.
func (at *attempt) isolateActiveVenv(ctx context.Context, env map[string]string) error {
	for _, variable := range []string{"VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"} {
		venv := filepath.Clean(env[variable])
		if !filepath.IsAbs(venv) || !isolate.IsVenv(venv) {
			continue
		}
		own, _ := at.inCopy(venv)
		placed := slices.ContainsFunc(at.agent.plan.Code.Linked, func(name string) bool { return at.replica.Abs(name) == own })
		if !placed {
			own = filepath.Join(at.scratch(), variable)
			if err := isolate.Venv(ctx, venv, own, importFromCopyHook); err != nil {
				return fmt.Errorf("making the job's own version of %s: %w", venv, err)
			}
		}
		env[variable] = own
		insertBefore(env, "PATH", filepath.Join(venv, "bin"), filepath.Join(own, "bin"))
	}
	return nil
}

// insertBefore adds dir to a list of folders, in front of existing if that is in it.
func insertBefore(env map[string]string, name, existing, dir string) {
	list := filepath.SplitList(env[name])
	if i := slices.IndexFunc(list, func(entry string) bool { return filepath.Clean(entry) == existing }); i >= 0 {
		env[name] = strings.Join(slices.Insert(list, i, dir), string(os.PathListSeparator))
	}
}

func (at *attempt) mountLarge(ctx context.Context) (err error) {
	p := at.agent.plan
	if len(p.Large) == 0 {
		return nil
	}
	at.view, err = isolate.Overlays{
		Source: p.Code.Folder, WorkDir: at.replica.WorkDir, Names: p.Large, Scratch: at.scratch(),
		Agent: at.replica.Agent, Nsenter: at.replica.LookPath(envvars.Parse(at.agent.private.Environ), "nsenter"),
	}.Mount(ctx)
	if err != nil {
		return fmt.Errorf("giving the job %s without a copy: %w; pass it with --input to use the original", p.Large[0], err)
	}
	at.supervisor.StartInside(at.view.Dir, at.view.Enter)
	return nil
}

func (at *attempt) scratch() string {
	at.hasScratch = true
	return at.agent.local(at.dir, scratchDir)
}

// endIsolation runs once the processes have ended. Anything that it cannot remove is deleted with the job.
func (at *attempt) endIsolation(ctx context.Context) {
	if at.view != nil {
		_ = at.view.Close()
	}
	if at.hasScratch {
		_ = at.agent.root.Remove(context.WithoutCancel(ctx), path.Join(at.dir, scratchDir))
	}
}
