package deps

import (
	"context"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/specfile/depsfile"
	"github.com/stintml/stint/job"
)

// installRequirements installs from a requirements file or a script's block.
func (b *builder) installRequirements(ctx context.Context, built *packages) error {
	source, err := b.source()
	if err != nil {
		return err
	}
	file := filepath.Join(source.root, b.deps.File)
	var flags []string
	if b.deps.Kind == job.InlineScript && source.files[depsfile.ScriptLock(b.deps)] {
		if flags, err = b.scriptConstraints(ctx, file); err != nil {
			return err
		}
	}
	install := slices.Concat([]string{"pip", "install", "--requirements=" + file}, flags)
	if b.base != nil {
		onTop, err := b.resolveOnBase(ctx, file, flags, built)
		if err != nil {
			return err
		}
		install = append(install, onTop...)
	}
	if err := b.run(ctx, b.uv, install...); err != nil {
		return err
	}
	// The project's own packages belong in the next layer.
	folders := installedFrom(built.Prefix, source.root)
	if len(folders) == 0 {
		return nil
	}
	names := slices.Sorted(maps.Keys(folders))
	for _, name := range names {
		built.Local = append(built.Local, "-e ./"+folders[name])
	}
	return b.run(ctx, b.uv, append([]string{"pip", "uninstall", "--quiet", "--"}, names...)...)
}

// scriptConstraints returns the flag that holds a script to the versions in its lock.
func (b *builder) scriptConstraints(ctx context.Context, script string) ([]string, error) {
	// With a mirror, uv would take the lock to be out of date. One that really is then fails as a conflict.
	mode := "--locked"
	if b.env["UV_DEFAULT_INDEX"] != "" {
		mode = "--frozen"
	}
	exported, err := b.output(ctx, b.uv, "export", mode, "--no-header", "--no-annotate", "--no-hashes", "--no-emit-local", "--script="+script)
	if err != nil {
		return nil, err
	}
	file, err := b.replica.WriteTemp("deps/constraints.txt", []byte(exported), 0o600)
	return []string{"--constraints=" + file}, err
}

// resolveOnBase has uv choose versions, preferring those of the base as pip would. It
// returns the flags that install those, but for the ones that the base has.
func (b *builder) resolveOnBase(ctx context.Context, file string, flags []string, built *packages) ([]string, error) {
	var preferred strings.Builder
	for name, version := range b.base.versions() {
		preferred.WriteString(name + "==" + withoutBuild(version) + "\n")
	}
	// uv prefers the versions that its output file already holds.
	resolved, err := b.replica.WriteTemp("deps/resolved.txt", []byte(preferred.String()), 0o600)
	if err != nil {
		return nil, err
	}
	kept := b.base.ownFrameworks()
	excludes, err := b.replica.WriteTemp("deps/excludes.txt", []byte(strings.Join(kept, "\n")), 0o600)
	if err != nil {
		return nil, err
	}
	compile := []string{"pip", "compile", "--no-header", "--no-annotate", "--excludes=" + excludes, "--output-file=" + resolved, file}
	chosen, err := b.output(ctx, b.uv, append(compile, flags...)...)
	if err != nil {
		return nil, err
	}
	asked, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	built.Notices = append(built.Notices, b.base.differences(b.deps.File, parsePins(string(asked)))...)

	// An excluded package takes its own dependencies with it, so those are listed again.
	wanted := parsePins(chosen)
	var versions strings.Builder
	for name, version := range wanted {
		if len(version) == 1 {
			versions.WriteString(name + "==" + version[0] + "\n")
		}
	}
	if _, err := b.replica.WriteTemp("deps/resolved.txt", []byte(versions.String()), 0o600); err != nil {
		return nil, err
	}
	_, err = b.replica.WriteTemp("deps/excludes.txt", []byte(strings.Join(append(kept, b.base.has(wanted)...), "\n")), 0o600)
	return []string{"--requirements=" + resolved, "--excludes=" + excludes}, err
}

// installedFrom maps the names of the packages that were installed from folders in dir to their paths from there.
func installedFrom(venv, dir string) map[string]string {
	site := sitePackages(venv)
	origins, _ := fs.Glob(os.DirFS(site), "*.dist-info/direct_url.json") // the pattern is right
	folders := map[string]string{}
	for _, file := range origins {
		var origin struct {
			URL    string
			Folder *struct{} `json:"dir_info"`
		}
		if launch.ReadJSON(filepath.Join(site, file), &origin) != nil || origin.Folder == nil {
			continue
		}
		address, err := url.Parse(origin.URL)
		if err != nil {
			continue
		}
		if folder, err := filepath.Rel(dir, address.Path); err == nil && filepath.IsLocal(folder) {
			name, _, _ := strings.Cut(path.Dir(file), "-")
			folders[name] = folder
		}
	}
	return folders
}
