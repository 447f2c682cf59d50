package deps

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/stintml/stint/internal/agent/launch"
)

//go:embed inspect_python.py
var inspectScript string

// frameworks are always taken from the base if it has them. They are gigabytes, and an image's build suits its CUDA and NCCL.
var frameworks = []string{"torch", "torchvision", "torchaudio", "triton", "jax", "jaxlib", "tensorflow"}

// basePython is the Python of an image or a conda environment.
type basePython struct {
	Executable string `json:"executable"`
	Version    string `json:"version"`
	// Sites are the folders of its packages, and Scripts that of their commands.
	Sites   []string `json:"sites"`
	Scripts string   `json:"scripts"`
	// Installed holds the names of the packages' metadata folders, in the order in which Python finds them.
	Installed []string `json:"installed"`
}

// inspectPython returns nil if the job's environment has no Python 3 that works.
func inspectPython(ctx context.Context, replica *launch.Replica, env map[string]string) *basePython {
	python := replica.LookPath(env, "python3", "python")
	if python == "" {
		return nil
	}
	var out bytes.Buffer
	code, err := replica.Run(ctx, launch.Process{Argv: []string{python, "-I", "-c", inspectScript}, Env: env, Stdout: &out})
	var base basePython
	if err != nil || code != 0 || json.Unmarshal(out.Bytes(), &base) != nil {
		return nil
	}
	return &base
}

var nameSeparators = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[-_.]+`) })

// normalise returns the form of a package's name that PEP 503 compares.
func normalise(name string) string {
	return nameSeparators().ReplaceAllString(strings.ToLower(name), "-")
}

// versions maps the normalised name of each package to its version.
func (p *basePython) versions() map[string]string {
	versions := map[string]string{}
	for _, folder := range slices.Backward(p.Installed) {
		name, version, found := strings.Cut(strings.TrimSuffix(folder, filepath.Ext(folder)), "-")
		version, _, _ = strings.Cut(version, "-")
		if found {
			versions[normalise(name)] = version
		}
	}
	return versions
}

// ownFrameworks returns the frameworks that the base has. A nil base has none.
func (p *basePython) ownFrameworks() []string {
	if p == nil {
		return nil
	}
	versions := p.versions()
	return slices.DeleteFunc(slices.Clone(frameworks), func(name string) bool { return versions[name] == "" })
}

// has reports whether the base has a package at the one version that is wanted.
func (p *basePython) has(wanted pins) (names []string) {
	versions := p.versions()
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		if len(wanted[name]) == 1 && withoutBuild(versions[name]) == withoutBuild(wanted[name][0]) {
			names = append(names, name)
		}
	}
	return names
}

// withoutBuild drops the part of a version that names a build, such as +cu128.
func withoutBuild(version string) string {
	version, _, _ = strings.Cut(version, "+")
	return version
}

// differences names the frameworks whose version in the base is not one that the file asks for.
func (p *basePython) differences(file string, wanted pins) (notices []string) {
	versions := p.versions()
	for _, name := range p.ownFrameworks() {
		matches := slices.ContainsFunc(wanted[name], func(version string) bool { return withoutBuild(version) == withoutBuild(versions[name]) })
		if len(wanted[name]) > 0 && !matches {
			notices = append(notices, fmt.Sprintf("the job uses the installed %s %s, though %s asks for %s; for that version, use an image without %[1]s",
				name, versions[name], file, strings.Join(wanted[name], " or ")))
		}
	}
	return notices
}

// pins maps the names of packages to their versions. A lock has several for a package that differs between platforms.
type pins map[string][]string

var pinned = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?m)^([A-Za-z0-9._-]+)(?:\[.*\])? *(?:== *([^\s;\\]+)|@)`)
})

// parsePins reads requirements. A package that comes from a URL has no version.
func parsePins(requirements string) pins {
	found := pins{}
	for _, match := range pinned().FindAllStringSubmatch(requirements, -1) {
		name := normalise(match[1])
		versions := found[name]
		if match[2] != "" && !slices.Contains(versions, match[2]) {
			versions = append(versions, match[2])
		}
		found[name] = versions
	}
	return found
}

// checkBase drops a base whose Python the project does not accept, and then returns a notice.
func (b *builder) checkBase(ctx context.Context) (notices []string, err error) {
	if b.base == nil || b.deps.Python == "" {
		return nil, nil
	}
	uv, err := b.uv()
	if err != nil {
		return nil, err
	}
	env := maps.Clone(b.env)
	env["PATH"] = filepath.Dir(b.base.Executable)
	var found strings.Builder
	const script = `exec "$0" python find --no-project --no-config --no-python-downloads --python-preference=only-system --show-version -- "$1" 2>/dev/null`
	if _, err := b.replica.Run(ctx, launch.Process{Argv: []string{"/bin/sh", "-c", script, uv, b.deps.Python}, Env: env, Stdout: &found}); err != nil {
		return nil, err
	}
	if strings.HasPrefix(found.String(), b.base.Version) {
		return nil, nil
	}
	notice := fmt.Sprintf("the project needs Python %s and %s is %s, so the job uses none of the packages that are installed there",
		b.deps.Python, b.base.Executable, b.base.Version)
	b.base = nil
	return []string{notice}, nil
}

// underlie makes a virtual environment import the base's packages after its own, and gives it their
// commands. Those would otherwise start the base's Python, which lacks the project's packages.
func (p *basePython) underlie(venv string) error {
	if err := addSites(venv, p.Sites...); err != nil {
		return err
	}
	entries, _ := os.ReadDir(p.Scripts) // a bare Python has none
	for _, entry := range entries {
		const largestScript = 64 << 10
		dest := filepath.Join(venv, "bin", entry.Name())
		info, err := os.Stat(filepath.Join(p.Scripts, entry.Name()))
		if _, missing := os.Lstat(dest); missing == nil || err != nil || info.Size() > largestScript {
			continue
		}
		text, _ := os.ReadFile(filepath.Join(p.Scripts, entry.Name())) // what cannot be read cannot be run
		if script, isPython := withInterpreter(string(text), filepath.Join(venv, "bin", "python")); isPython {
			if err := os.WriteFile(dest, []byte(script), 0o777); err != nil {
				return err
			}
		}
	}
	return nil
}
