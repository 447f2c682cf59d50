package deps

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/process/isolate"
	"github.com/stintml/stint/internal/specfile/depsfile"
	"github.com/stintml/stint/job"
)

// project describes a cached editable install of the project's own packages.
type project struct {
	// Prefix has the layout of an environment and holds nothing else. Files are paths from there.
	Prefix string   `json:"prefix"`
	Files  []string `json:"files"`
	// Source is the folder that those files point at. It is gone.
	Source string `json:"source"`
	// Scripts maps those of the Files that are copies of the project's scripts to the originals, as paths from Source.
	Scripts map[string]string `json:"scripts,omitempty"`
	// Generated are the files that the build added to Source. They are kept in GeneratedDir.
	Generated    []string `json:"generated,omitempty"`
	GeneratedDir string   `json:"generatedDir"`
}

func (b *builder) installProject(ctx context.Context, dir string, built packages) (*project, error) {
	source, err := b.source()
	if err != nil {
		return nil, err
	}
	own := &project{Prefix: filepath.Join(dir, "env"), Source: source.root, GeneratedDir: filepath.Join(dir, "generated")}
	// A build without isolation runs the other packages' compilers.
	launch.PrependPath(b.env, "PATH", filepath.Join(built.Prefix, "bin"))
	if b.deps.Kind == job.PixiLock {
		b.env["CONDA_PREFIX"] = built.Prefix
	}
	if err := b.pipInstall(ctx, built.Local, "--python="+b.buildPython(source, built), "--prefix="+own.Prefix); err != nil {
		return nil, err
	}
	files, err := listFiles(own.Prefix)
	if err != nil {
		return nil, err
	}
	delete(files, ".lock") // uv's own
	own.Files = slices.Sorted(maps.Keys(files))
	own.findScripts(source)
	own.Generated, err = source.generated()
	if err != nil {
		return nil, err
	}
	return own, own.keepGenerated(ctx)
}

// buildPython returns the Python to build the project with. Only a build without isolation needs the environment's own. uv has
// already inspected the interpreter behind that, and inspecting another is a large part of a small build.
func (b *builder) buildPython(source *source, built packages) string {
	interpreter, err := os.Readlink(built.python())
	needsPackages := err != nil || !filepath.IsAbs(interpreter) || b.env["UV_NO_BUILD_ISOLATION"] != ""
	for _, name := range []string{"pyproject.toml", "uv.toml"} {
		settings, _ := os.ReadFile(filepath.Join(source.root, depsfile.Dir(b.deps), name)) // either may be missing
		needsPackages = needsPackages || bytes.Contains(settings, []byte("no-build-isolation"))
	}
	if needsPackages {
		return built.python()
	}
	return interpreter
}

// findScripts finds the commands that were copied and not generated, as setup.py's `scripts` are, even in an editable install.
func (p *project) findScripts(source *source) {
	afterFirstLine := func(file string) string {
		text, _ := os.ReadFile(file) // what cannot be read matches nothing
		script, _ := withInterpreter(string(text), "python")
		_, body, _ := strings.Cut(script, "\n")
		return body
	}
	p.Scripts = map[string]string{}
	for name := range source.files {
		command := filepath.Join("bin", filepath.Base(name))
		if _, found := slices.BinarySearch(p.Files, command); !found {
			continue
		}
		if body := afterFirstLine(filepath.Join(p.Source, name)); body != "" && body == afterFirstLine(filepath.Join(p.Prefix, command)) {
			p.Scripts[command] = name
		}
	}
}

func (p *project) keepGenerated(ctx context.Context) error {
	for _, name := range p.Generated {
		kept := filepath.Join(p.GeneratedDir, name)
		if err := os.MkdirAll(filepath.Dir(kept), 0o777); err != nil {
			return err
		}
		if err := isolate.Copy(ctx, filepath.Join(p.Source, name), kept); err != nil {
			return err
		}
		// Jobs reach it through a link, and must not write to it.
		if info, err := os.Stat(kept); err == nil {
			_ = os.Chmod(kept, info.Mode()&^0o222)
		}
	}
	return nil
}

// linkProject repeats the install in prefix, for a job's own Python and its own copy of the code. A nil project has nothing to install.
func (b *builder) linkProject(p *project, prefix, python string) error {
	if p == nil {
		return nil
	}
	for _, name := range p.Files {
		dest := filepath.Join(prefix, name)
		if err := os.MkdirAll(filepath.Dir(dest), 0o777); err != nil {
			return err
		}
		// A script that has been deleted is no command any more.
		if err := p.installFile(name, dest, b.root(), python); err != nil && p.Scripts[name] == "" {
			return fmt.Errorf("installing the project's own packages: %w", err)
		}
	}
	// The folder of a job that runs in place is the user's.
	if b.replica.Plan.Spec.InPlace {
		return nil
	}
	for _, name := range p.Generated {
		dest := filepath.Join(b.root(), name)
		if info, err := os.Lstat(dest); err == nil && info.Mode()&fs.ModeSymlink == 0 {
			continue
		}
		if err := replaceWithLink(dest, filepath.Join(p.GeneratedDir, name)); err != nil {
			return err
		}
	}
	return nil
}

// installFile copies a file that may name the source or a Python, and links any other.
func (p *project) installFile(name, dest, root, python string) error {
	const largestEdited = 1 << 20
	original := filepath.Join(p.Prefix, name)
	info, err := os.Stat(original)
	if err != nil {
		return err
	}
	if info.Size() > largestEdited {
		return replaceWithLink(dest, original)
	}
	if script, isCopy := p.Scripts[name]; isCopy {
		original = filepath.Join(root, script)
	}
	content, err := os.ReadFile(original)
	if err != nil {
		return err
	}
	if bytes.IndexByte(content, 0) >= 0 {
		return replaceWithLink(dest, original)
	}
	from := p.Source
	switch filepath.Ext(name) {
	case ".py":
		root = strings.NewReplacer(`\`, `\\`, `'`, `\'`, `"`, `\"`).Replace(root)
	case ".json":
		from = (&url.URL{Path: from}).EscapedPath()
		root = (&url.URL{Path: root}).EscapedPath()
	}
	text := strings.ReplaceAll(string(content), from, root)
	if filepath.Dir(name) == "bin" {
		text, _ = withInterpreter(text, python)
	}
	_ = os.Remove(dest) // another package may have a command of the same name
	return os.WriteFile(dest, []byte(text), info.Mode().Perm())
}

func replaceWithLink(name, target string) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o777); err != nil {
		return err
	}
	if err := os.RemoveAll(name); err != nil {
		return err
	}
	return os.Symlink(target, name)
}
