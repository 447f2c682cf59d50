// Package deps gives a job the Python environment that its project describes. uv and pixi do the resolving and installing.
//
// An environment has three layers. The third-party packages are cached for each lock and platform. The project's own
// packages are installed as editable ones, and cached apart, since they change more often. Each attempt gets a thin layer
// on top, which points those at its own copy of the code and takes whatever the job itself installs.
package deps

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"

	"github.com/stintml/stint/internal/agent/installers"
	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/process/isolate"
	"github.com/stintml/stint/internal/specfile/depsfile"
	"github.com/stintml/stint/job"
)

// builder makes one job's environment.
type builder struct {
	replica *launch.Replica
	deps    *job.Dependencies
	// env is what uv and pixi run with.
	env map[string]string
	// base, if set, is the Python of the image or conda environment that the packages go on top of.
	base *basePython
	// ahead means that this is not the node that the job will run on.
	ahead bool

	// ownPython means that a Python which uv downloads must not go in the node's home folder.
	ownPython bool

	// These do their work at the first call, which a warm cache never makes.
	source   func() (*source, error)
	uv, pixi func() (string, error)
}

// packages describes a cached build of the third-party packages.
type packages struct {
	// Prefix is the virtual or conda environment.
	Prefix string `json:"prefix"`
	// Local holds a requirement for each of the project's own packages, with its path from the project's folder.
	Local []string `json:"local,omitempty"`
	// UV is the program that built it, if one did.
	UV string `json:"uv,omitempty"`
	// BaseSites are the folders of the packages that it goes on top of.
	BaseSites []string `json:"baseSites,omitempty"`
	// Notices say how it differs from what the project asked for.
	Notices []string `json:"notices,omitempty"`
}

func (p packages) python() string { return filepath.Join(p.Prefix, "bin", "python") }

// Activate builds the job's environment unless it is cached, and changes env to use it. It returns
// the folders that it put at the front of PATH, which are none for a job that has no such environment.
func Activate(ctx context.Context, replica *launch.Replica, env map[string]string) (bins []string, err error) {
	b, err := newBuilder(ctx, replica, env, func() error { return nil })
	if b == nil {
		return nil, err
	}
	replica.Deps = b.deps
	// In place, the job goes by the folder as it is now.
	if replica.Plan.Spec.InPlace {
		if _, err := b.describeAgain(); err != nil {
			return nil, err
		}
	}
	built, own, err := b.build(ctx)
	if errors.Is(err, errFilesChanged) {
		built, own, err = b.build(ctx)
	}
	if err != nil {
		return nil, err
	}
	for _, notice := range built.Notices {
		b.sayf("%s", notice)
	}
	if b.deps.Kind == job.PixiLock {
		return b.activatePixi(ctx, env, built, own)
	}
	return b.activateVenv(ctx, env, built, own)
}

// Build fills the cache on a machine that shares it with the job's nodes. It calls fill,
// at most once, when it needs the job's files in the working directory.
func Build(ctx context.Context, replica *launch.Replica, env map[string]string, fill func() error) error {
	b, err := newBuilder(ctx, replica, env, sync.OnceValue(fill))
	if b == nil {
		return err
	}
	b.ahead = true
	if _, _, err := b.build(ctx); err != nil {
		return err
	}
	// The job needs the tool itself, and its node may be unable to fetch it.
	switch {
	case b.deps.Kind == job.PixiLock:
		_, err = b.pixi()
	case b.deps.CallsTool:
		_, err = b.uv()
	}
	return err
}

// newBuilder returns nil for a job that gets no environment.
func newBuilder(ctx context.Context, replica *launch.Replica, env map[string]string, fill func() error) (*builder, error) {
	if replica.Plan.Code.Deps == nil {
		return nil, nil
	}
	b := &builder{replica: replica, deps: new(*replica.Plan.Code.Deps), env: toolEnv(replica, env)}
	if b.deps.Kind == "" {
		if err := fill(); err != nil {
			return nil, err
		}
		if err := b.findInCheckout(); err != nil || b.deps == nil {
			return nil, err
		}
	}
	if active := b.nodesOwnEnvironment(env); active != "" {
		b.sayf("%s is active on the target, so the job uses that and not %s; --deps %[2]s overrides this", active, b.name())
		return nil, nil
	}
	mirrors := installers.Mirrors{PackageIndex: replica.Plan.Spec.PackageIndex, Conda: replica.Plan.Spec.CondaMirror}
	b.uv = sync.OnceValues(func() (string, error) { return installers.UV(ctx, replica, b.env, mirrors) })
	b.pixi = sync.OnceValues(func() (string, error) { return installers.Pixi(ctx, replica, b.env, mirrors) })
	b.source = sync.OnceValues(func() (*source, error) {
		if err := fill(); err != nil {
			return nil, err
		}
		return copySource(ctx, replica, b.root())
	})
	hasBase := replica.Slot.Role.Image != "" || replica.Plan.Spec.Conda != ""
	if hasBase && !b.deps.Implied && b.deps.Kind != job.PixiLock {
		b.base = inspectPython(ctx, replica, env)
	}
	return b, nil
}

// nodesOwnEnvironment returns the environment that a login script or an image has chosen, if the job did not ask for another.
func (b *builder) nodesOwnEnvironment(env map[string]string) string {
	switch {
	case !b.deps.Implied:
		return ""
	case !b.deps.CallsTool:
		return isolate.ActiveEnvironment(env)
	case b.deps.Kind != job.PixiLock:
		return env["UV_PROJECT_ENVIRONMENT"]
	}
	return ""
}

// findInCheckout does for a job's git repository what the submitter does for a snapshot.
func (b *builder) findInCheckout() (err error) {
	spec := &b.replica.Plan.Spec
	if b.deps.Implied {
		b.deps = depsfile.Default(b.replica.WorkDir, spec)
	} else {
		b.deps, err = depsfile.Choose(b.replica.WorkDir, spec)
		if b.deps == nil && err == nil {
			return depsfile.Missing(b.replica.WorkDir)
		}
	}
	if b.deps == nil {
		return err
	}
	b.sayf("using the environment of %s", b.deps.File)
	_, err = depsfile.Folder{Path: b.replica.WorkDir, Code: b.replica.Plan.Code}.Describe(b.deps)
	return err
}

// describeAgain takes the digests anew from the job's files, and reports whether the packages that they ask for may differ.
func (b *builder) describeAgain() (changed bool, err error) {
	now := *b.deps
	now.Checked = false
	_, err = depsfile.Folder{Path: b.root(), Code: b.replica.Plan.Code}.Describe(&now)
	changed = err == nil && now.Digest != b.deps.Digest
	if changed {
		b.deps = &now
	}
	return changed, err
}

// root returns the project's folder in the job's copy.
func (b *builder) root() string { return b.replica.Abs(b.deps.Root) }

func (b *builder) name() string { return depsfile.Name(b.deps) }

func (b *builder) sayf(format string, args ...any) {
	fmt.Fprintf(b.replica.Log, "stint: "+format+"\n", args...)
}
