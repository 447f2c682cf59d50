package stint

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/internal/client/lockcheck"
	"github.com/stintml/stint/internal/process/isolate"
	"github.com/stintml/stint/internal/specfile/depsfile"
	"github.com/stintml/stint/internal/specfile/sbatchfile"
	"github.com/stintml/stint/job"
)

// depsChooser decides what a job's Python environment is built from.
type depsChooser struct {
	*shared
	req          *driver.Request
	capabilities driver.Capabilities
	supplied     driver.Supplied
	environ      []string
	// defaults are the target's. They apply to every job, so it is no mistake if one has no use for them.
	defaults job.Spec
}

// choose sets the request's Code.Deps, if the job gets an environment. It comes before the snapshot, which must include its files.
func (c depsChooser) choose(folder string) (err error) {
	spec := &c.req.Spec
	asked := spec.Deps != "" || spec.SelectsDeps()
	var deps *job.Dependencies
	switch {
	case spec.Deps == job.DepsNone, spec.NoWorkdir:
	case spec.Git != nil && (asked || c.takesDefault(depsfile.CallsTool(os.DevNull, spec), nil)):
		// The agent looks for the file once it has the repository.
		deps = &job.Dependencies{Implied: !asked}
	case spec.Git != nil:
	case asked:
		deps, err = depsfile.Choose(folder, spec)
		if deps == nil && err == nil && (c.defaults.Deps != job.DepsAuto || spec.SelectsDeps()) {
			err = depsfile.Missing(folder)
		}
	default:
		deps = c.chooseDefault(folder)
	}
	if deps != nil && deps.Kind == job.PixiLock && spec.InPlace {
		return job.Errorf(job.ErrInvalid, "pixi keeps its environment in the project's folder, which --in-place would change: leave out --in-place or --deps")
	}
	if deps == nil && err == nil {
		c.warnOfUnusedMirrors()
	}
	c.req.Code.Deps = deps
	return err
}

// warnOfUnusedMirrors does not refuse the job, since the same job file may build an environment on another target.
func (c depsChooser) warnOfUnusedMirrors() {
	spec := &c.req.Spec
	namesIndex := spec.PackageIndex != "" && spec.PackageIndex != c.defaults.PackageIndex
	namesMirror := spec.CondaMirror != "" && spec.CondaMirror != c.defaults.CondaMirror
	buildsConda := slices.Contains([]string{".yml", ".yaml"}, filepath.Ext(spec.Conda))
	if (namesIndex || namesMirror) && !buildsConda {
		c.notifyf("stint builds no environment for this job, so --package-index and --conda-mirror have no effect: add --deps, or set PIP_INDEX_URL for your own pip")
	}
}

func (c depsChooser) chooseDefault(folder string) *job.Dependencies {
	spec := &c.req.Spec
	deps := depsfile.Default(folder, spec)
	if deps == nil {
		return nil
	}
	hasOwn := func() bool {
		return deps.Kind != job.PixiLock && deps.Root == "" && isolate.IsVenv(filepath.Join(folder, depsfile.Dir(deps), ".venv"))
	}
	changesFolder := spec.InPlace && deps.Kind == job.PixiLock
	switch {
	case changesFolder:
	case c.takesDefault(deps.CallsTool, hasOwn):
		return deps
	case !c.capabilities.Has(driver.SameMachine) && !hasImage(spec) && spec.Conda == "" && !c.supplied.Environment:
		reason := "has setup steps"
		if c.scriptChoosesEnvironment() {
			reason = "has a script that chooses its environment"
		} else if len(spec.Setup) == 0 {
			reason = "uses " + isolate.ActiveEnvironment(envvars.Parse(c.environ))
		}
		c.notifyf("the job %s, so nothing is installed from %s: --deps auto would install it, and --deps none hides this notice", reason, depsfile.Name(deps))
	}
	return nil
}

func (c depsChooser) scriptChoosesEnvironment() bool {
	spec := &c.req.Spec
	hasVenv := asUnderSbatch(spec, c.capabilities) && isolate.IsVenv(filepath.Join(spec.Workdir, ".venv"))
	return spec.Sbatch != nil && sbatchfile.ChoosesEnvironment(spec.Sbatch.Text, hasVenv)
}

func hasImage(spec *job.Spec) bool {
	return slices.ContainsFunc(spec.ResolvedRoles(), func(role job.Role) bool { return role.Image != "" })
}

var mentionsTool = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?i)\b(uv|pixi)(\b|_)|_proxy`) })

// takesDefault reports whether a job that did not ask for an environment gets one.
// hasVenv, if it is not nil, reports whether `uv run` would find one in the folder.
func (c depsChooser) takesDefault(callsTool bool, hasVenv func() bool) bool {
	spec := &c.req.Spec
	// A setup that installs or configures the tool must come before any build.
	setsUp := len(spec.Setup) > 0 && (!callsTool || mentionsTool().MatchString(strings.Join(spec.Setup, " ")))
	setsUp = setsUp || !callsTool && c.scriptChoosesEnvironment()
	if spec.Conda != "" || setsUp || c.supplied.Environment {
		return false
	}
	isLocal := c.capabilities.Has(driver.SameMachine)
	env := envvars.Parse(c.environ)
	switch {
	case callsTool && isLocal && !hasImage(spec):
		usersOwn := env["UV_PROJECT_ENVIRONMENT"] != "" || hasVenv != nil && hasVenv()
		return !usersOwn && !spec.InPlace
	case callsTool:
		return true
	case isLocal || hasImage(spec):
		return false
	}
	// A target that can run in this folder also sees the environment that is active here.
	return !c.capabilities.Has(driver.InPlace) || isolate.ActiveEnvironment(env) == ""
}

// describe completes Code.Deps from the files that the job gets, and refuses a lock that cannot be used.
func (c depsChooser) describe(ctx context.Context, ships func(name string) bool) error {
	code := &c.req.Code
	deps := code.Deps
	if deps == nil || deps.Kind == "" {
		return nil
	}
	root := filepath.Join(code.Folder, deps.Root)
	files, err := depsfile.Folder{Path: root, Ships: ships, Code: *code}.Describe(deps)
	if err == nil {
		deps.Checked, err = lockcheck.Lock{
			Deps: deps, Folder: root, Files: files, ForLinux: !c.capabilities.Has(driver.SameMachine),
			Environ: c.environ, CacheDir: filepath.Join(c.paths.CacheDir, "locks"),
		}.Check(ctx)
	}
	switch {
	case err != nil && deps.Implied:
		return fmt.Errorf("%w. To run without it, add --deps none", err)
	case err != nil:
		return err
	case deps.Implied:
		c.notifyf("using the environment of %s (--deps none turns this off)", depsfile.Name(deps))
	case c.req.Spec.Deps != depsfile.Name(deps):
		c.notifyf("using the environment of %s", depsfile.Name(deps))
	}
	return nil
}
