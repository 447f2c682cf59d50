package deps

import (
	"context"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/stintml/stint/internal/specfile/depsfile"
	"github.com/stintml/stint/job"
)

const pypi = "https://pypi.org/simple"

// installWithUV fills dir with a virtual environment that has all but the project's own packages.
func (b *builder) installWithUV(ctx context.Context, dir string) (built packages, err error) {
	built.Prefix = filepath.Join(dir, "env")
	b.placePythons(dir)
	built.UV, err = b.uv()
	if err != nil {
		return built, err
	}
	built.Notices, err = b.checkBase(ctx)
	if err != nil {
		return built, err
	}
	b.env["UV_PROJECT_ENVIRONMENT"] = built.Prefix
	if err := b.makeVenv(ctx, built); err != nil {
		return built, err
	}
	switch b.deps.Kind {
	case job.Requirements, job.InlineScript:
		err = b.installRequirements(ctx, &built)
	default:
		err = b.installLock(ctx, &built)
	}
	if err == nil && b.base != nil {
		built.BaseSites = b.base.Sites
		err = b.base.underlie(built.Prefix)
	}
	return built, err
}

// makeVenv makes the empty environment, with the Python that the job is to have.
func (b *builder) makeVenv(ctx context.Context, built packages) error {
	args := []string{"venv"}
	switch {
	case b.deps.Kind == job.UVLock && b.base == nil && b.env["UV_DEFAULT_INDEX"] == "":
		return nil // `uv sync` does it, and then has to look for a Python only once
	case b.base != nil:
		args = append(args, "--no-project", "--python="+b.base.Executable)
	case b.deps.Kind == job.InlineScript && b.deps.Python != "":
		args = append(args, "--no-project", "--python="+b.deps.Python)
	case b.deps.Kind == job.InlineScript:
		args = append(args, "--no-project")
	}
	err := b.run(ctx, b.uv, append(args, built.Prefix)...)
	b.env["UV_PYTHON"] = built.python()
	return err
}

// lockedPackage is an entry of uv.lock.
type lockedPackage struct {
	Name   string
	Source struct{ Registry string }
}

func (p lockedPackage) isFromPyPI() bool { return strings.TrimSuffix(p.Source.Registry, "/") == pypi }

func (b *builder) installLock(ctx context.Context, built *packages) error {
	if b.deps.Kind == job.PyProject {
		if err := b.run(ctx, b.uv, "lock"); err != nil {
			return err
		}
	}
	lock, err := b.checkLock(ctx)
	if err != nil {
		return err
	}
	exported, err := b.listSelected(ctx, lock)
	if err != nil {
		return err
	}
	skipped, err := b.installOtherwise(ctx, lock, parsePins(exported), built)
	if err != nil {
		return err
	}
	sync := slices.Concat([]string{"sync", "--frozen", "--no-install-local"}, b.deps.Selection, repeat("--no-install-package", skipped))
	if err := b.run(ctx, b.uv, sync...); err != nil {
		return err
	}
	var archives []string
	built.Local, archives = localRequirements(exported)
	return b.pipInstall(ctx, archives, "--python="+built.python())
}

// listSelected returns the selected packages as requirements. Without a base only the local
// ones matter, and most projects have just themselves, which spares a call of uv.
func (b *builder) listSelected(ctx context.Context, lock string) (string, error) {
	onlyItself := slices.Equal(depsfile.UVLocalSources(lock), []string{"."}) && b.base == nil
	leavesItselfOut := slices.ContainsFunc(b.deps.Selection, func(flag string) bool { return strings.HasPrefix(flag, "--only-") })
	switch {
	case !onlyItself || leavesItselfOut:
		return b.export(ctx, "--no-hashes")
	case strings.Contains(lock, `source = { virtual = "." }`):
		return "", nil
	}
	return "-e .", nil
}

// installOtherwise deals with the packages that come from the base or through a mirror. It returns those that `uv sync` must skip.
func (b *builder) installOtherwise(ctx context.Context, lock string, wanted pins, built *packages) (skipped []string, err error) {
	hasMirror := b.env["UV_DEFAULT_INDEX"] != ""
	if b.base == nil && !hasMirror {
		return nil, nil
	}
	var locked struct{ Package []lockedPackage }
	_ = toml.Unmarshal([]byte(lock), &locked) // uv reports a damaged lock
	skipped, err = b.inBase(ctx, locked.Package, wanted, built)
	if err == nil && hasMirror && slices.ContainsFunc(locked.Package, lockedPackage.isFromPyPI) {
		err = b.installFromMirror(ctx, locked.Package, skipped)
	}
	return skipped, err
}

// checkLock returns the lock's text. It has uv check that if the submitter could not.
func (b *builder) checkLock(ctx context.Context) (string, error) {
	source, err := b.source()
	if err != nil {
		return "", err
	}
	file := filepath.Join(source.root, depsfile.Dir(b.deps), string(job.UVLock))
	text, err := os.ReadFile(file)
	if err != nil {
		return "", err
	}
	if b.deps.Checked || b.deps.Kind != job.UVLock {
		return string(text), nil
	}
	// uv takes a lock that was made with another index to be out of date, so it is shown one that names the mirror.
	checked := string(text)
	if mirror, err := url.Parse(b.env["UV_DEFAULT_INDEX"]); err == nil && mirror.Scheme != "" {
		mirror.User = nil
		checked = strings.ReplaceAll(checked, fmt.Sprintf("registry = %q", pypi), fmt.Sprintf("registry = %q", mirror))
	}
	if err := replaceFile(file, []byte(checked)); err != nil {
		return "", err
	}
	if err := b.run(ctx, b.uv, "lock", "--check"); err != nil {
		return "", err
	}
	return string(text), replaceFile(file, text)
}

// replaceFile does not write through a link.
func replaceFile(name string, content []byte) error {
	if err := os.RemoveAll(name); err != nil {
		return err
	}
	return os.WriteFile(name, content, 0o666)
}

// export returns, as requirements, what the lock has for the job's groups and extras.
func (b *builder) export(ctx context.Context, flags ...string) (string, error) {
	return b.output(ctx, b.uv, slices.Concat([]string{"export", "--frozen", "--no-header", "--no-annotate"}, b.deps.Selection, flags)...)
}

// inBase returns the locked packages that the base makes needless: its frameworks with
// what only they depend on, and whatever else it has at the locked version.
func (b *builder) inBase(ctx context.Context, locked []lockedPackage, wanted pins, built *packages) ([]string, error) {
	if b.base == nil {
		return nil, nil
	}
	built.Notices = append(built.Notices, b.base.differences(b.deps.File, wanted)...)
	skipped := b.base.has(wanted)
	kept := slices.DeleteFunc(b.base.ownFrameworks(), func(name string) bool {
		return !slices.ContainsFunc(locked, func(p lockedPackage) bool { return p.Name == name })
	})
	if len(kept) == 0 {
		return skipped, nil
	}
	pruned, err := b.export(ctx, append(repeat("--prune", kept), "--no-hashes")...)
	needed := parsePins(pruned)
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		if _, isNeeded := needed[name]; !isNeeded {
			skipped = append(skipped, name)
		}
	}
	return skipped, err
}

// installFromMirror installs what was locked from PyPI. A lock holds the files' own URLs,
// which `uv sync` would go to whatever the index is. The locked hashes still apply.
func (b *builder) installFromMirror(ctx context.Context, locked []lockedPackage, skipped []string) error {
	others := slices.Clone(skipped)
	for _, p := range locked {
		if !p.isFromPyPI() {
			others = append(others, p.Name)
		}
	}
	requirements, err := b.export(ctx, repeat("--no-emit-package", others)...)
	if err != nil || strings.TrimSpace(requirements) == "" {
		return err
	}
	// The project's overrides and further indexes have had their say in the lock.
	return b.pipInstall(ctx, []string{requirements}, "--no-config")
}

// pipInstall installs just these requirements, without what they depend on.
func (b *builder) pipInstall(ctx context.Context, requirements []string, flags ...string) error {
	if len(requirements) == 0 {
		return nil
	}
	file, err := b.replica.WriteTemp("deps/install.txt", []byte(strings.Join(requirements, "\n")+"\n"), 0o600)
	if err != nil {
		return err
	}
	return b.run(ctx, b.uv, append([]string{"pip", "install", "--no-deps", "--requirements=" + file}, flags...)...)
}

// localRequirements picks the paths out of what `uv export` printed. Every folder becomes
// editable, so that its code comes from the job's own copy.
func localRequirements(exported string) (folders, archives []string) {
	for line := range strings.Lines(exported) {
		line = strings.TrimPrefix(strings.TrimSpace(line), "-e ")
		path, _, _ := strings.Cut(line, " ; ")
		switch {
		case !strings.HasPrefix(path, ".") && !strings.HasPrefix(path, "/") && !strings.HasPrefix(path, "file:"):
		case depsfile.IsArchive(path):
			archives = append(archives, line)
		default:
			folders = append(folders, "-e "+line)
		}
	}
	return folders, archives
}

// repeat returns a flag for each value.
func repeat(flag string, values []string) (flags []string) {
	for _, value := range values {
		flags = append(flags, flag+"="+value)
	}
	return flags
}
