package deps

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/base/shell"
	"github.com/stintml/stint/internal/specfile/depsfile"
)

const (
	pixiDir    = ".pixi"
	pixiConfig = "config.toml"

	// projectSite names the variable that leads a pixi environment's Python to the job's own packages.
	projectSite = "STINT_PROJECT_PACKAGES"

	sharedAdvice = "Other jobs share this pixi environment. Add the package to the project with: pixi add --pypi PACKAGE"
	// externallyManaged makes pip and uv refuse to install into an environment, as PEP 668 describes.
	externallyManaged = "[externally-managed]\nError=" + sharedAdvice + "\n"
)

// pixiPackage is an entry of what `pixi list` prints.
type pixiPackage struct{ Name, Version, Kind, URL, SHA256 string }

// installWithPixi fills dir with a conda environment that has all but the project's own Python packages.
func (b *builder) installWithPixi(ctx context.Context, dir string) (built packages, err error) {
	source, err := b.source()
	if err != nil {
		return built, err
	}
	settings := map[string]any{"detached-environments": dir}
	if mirror := b.replica.Plan.Spec.CondaMirror; mirror != "" {
		settings["mirrors"] = map[string][]string{"https://conda.anaconda.org": {mirror}}
	}
	if err := configurePixi(filepath.Join(source.root, depsfile.Dir(b.deps)), settings); err != nil {
		return built, err
	}
	b.assumeDriver()
	name := depsfile.PixiEnvironment(b.deps)
	lockMode := "--locked"
	if b.deps.Checked {
		lockMode = "--frozen"
	}
	listed, err := b.output(ctx, b.pixi, "list", lockMode, "--no-install", "--json", "--environment="+name)
	if err != nil {
		return built, err
	}
	var locked []pixiPackage
	if err := json.Unmarshal([]byte(listed), &locked); err != nil {
		return built, fmt.Errorf("reading what `pixi list` printed: %w", err)
	}
	var skipped, mirrored []string
	for _, p := range locked {
		switch {
		case p.Kind != "pypi":
		case !strings.Contains(p.URL, "://") && !depsfile.IsArchive(p.URL):
			skipped = append(skipped, p.Name)
			built.Local = append(built.Local, "-e "+asPath(p.URL))
		case b.env["UV_DEFAULT_INDEX"] != "" && strings.HasPrefix(p.URL, "https://files.pythonhosted.org/"):
			// pixi would go to this URL whatever the index is.
			skipped = append(skipped, p.Name)
			mirrored = append(mirrored, p.Name+"=="+p.Version+" --hash=sha256:"+p.SHA256)
		}
	}
	if err := b.run(ctx, b.pixi, slices.Concat([]string{"install", "--frozen", "--environment=" + name}, repeat("--skip", skipped))...); err != nil {
		return built, err
	}
	prefixes, _ := fs.Glob(os.DirFS(dir), "*/envs/"+name) // a name is no pattern
	if len(prefixes) != 1 {
		return built, fmt.Errorf("pixi did not put the environment %s in %s", name, dir)
	}
	built.Prefix = filepath.Join(dir, prefixes[0])
	if err := b.pipInstall(ctx, mirrored, "--no-config", "--python="+built.python()); err != nil {
		return built, err
	}
	return built, sharePrefix(built.Prefix)
}

// assumeDriver lets a login node, which has no GPU, install what was locked for one. Nothing is solved, so the version decides nothing.
func (b *builder) assumeDriver() {
	if b.ahead && b.env["CONDA_OVERRIDE_CUDA"] == "" {
		b.env["CONDA_OVERRIDE_CUDA"] = "999"
	}
}

// asPath makes a folder's name tell itself from a package's.
func asPath(folder string) string {
	if filepath.IsAbs(folder) {
		return folder
	}
	return "./" + folder
}

// sharePrefix makes a conda environment fit for several jobs: each finds its own code, and none can install into it.
func sharePrefix(prefix string) error {
	site := sitePackages(prefix)
	if site == "" {
		return nil
	}
	// PYTHONPATH would not do, since a project's activation often sets it anew.
	line := fmt.Sprintf("import os, site; %q in os.environ and site.addsitedir(os.environ[%[1]q])\n", projectSite)
	return errors.Join(
		os.WriteFile(filepath.Join(site, "zz_stint_project.pth"), []byte(line), 0o666),
		replaceFile(filepath.Join(filepath.Dir(site), "EXTERNALLY-MANAGED"), []byte(externallyManaged)),
	)
}

// configurePixi adds to a project's own settings, which win over the user's.
func configurePixi(project string, settings map[string]any) error {
	file := filepath.Join(project, pixiDir, pixiConfig)
	text, err := os.ReadFile(file)
	if ignore.Missing(err) != nil {
		return err
	}
	config := map[string]any{}
	if err := toml.Unmarshal(text, &config); err != nil {
		return fmt.Errorf("reading %s/%s: %w", pixiDir, pixiConfig, err)
	}
	maps.Copy(config, settings)
	if text, err = toml.Marshal(config); err != nil {
		return err
	}
	return launch.WriteFile(file, text, 0o666)
}

// activatePixi links the environment to where pixi looks for it, and activates it in env.
func (b *builder) activatePixi(ctx context.Context, env map[string]string, built packages, own *project) (bins []string, err error) {
	name := depsfile.PixiEnvironment(b.deps)
	folder := filepath.Join(b.root(), depsfile.Dir(b.deps))
	prefix := filepath.Join(folder, pixiDir, "envs", name)
	if err := errors.Join(configurePixi(folder, map[string]any{"detached-environments": false}), replaceWithLink(prefix, built.Prefix)); err != nil {
		return nil, err
	}
	b.hideFromGit(pixiDir)
	pixi, err := b.pixi()
	if err != nil {
		return nil, err
	}
	temp, err := b.replica.TempDir()
	if err != nil {
		return nil, err
	}
	layer := filepath.Join(temp, "project")
	bin := filepath.Join(layer, "bin")
	s := shim{Tool: depsfile.Pixi, Program: pixi, Prefix: built.Prefix, Variables: []string{"PIXI_FROZEN", "PIXI_NO_INSTALL"}}
	if err := errors.Join(b.linkProject(own, layer, filepath.Join(prefix, "bin", "python")), s.install(b, bin)); err != nil {
		return nil, err
	}
	if b.replica.LookPath(nil, filepath.Join(built.Prefix, "bin", "pip")) == "" {
		if err := providePip(bin, "echo "+shell.Quote("stint: "+sharedAdvice)+" >&2; exit 1"); err != nil {
			return nil, err
		}
	}
	if own != nil {
		env[projectSite] = sitePackages(layer)
	}
	addJobDefaults(b.replica, env)
	// Without these, a pixi that is named by its path would install into the shared environment.
	for _, variable := range s.Variables {
		env[variable] = "true"
	}
	// The submitter's own pixi shell must not lead it to another project.
	for _, variable := range []string{"PIXI_LOCKED", "PIXI_IN_SHELL", "PIXI_PROJECT_MANIFEST", "PIXI_ENVIRONMENT_NAME", "VIRTUAL_ENV"} {
		delete(env, variable)
	}
	// `pixi run` activates by itself, and the project's scripts should run once.
	if b.deps.CallsTool {
		launch.PrependPath(env, "PATH", filepath.Join(prefix, "bin"))
	} else if err := b.runActivation(ctx, env, pixi, folder, name); err != nil {
		return nil, err
	}
	launch.PrependPath(env, "PATH", bin)
	return []string{bin, filepath.Join(prefix, "bin")}, nil
}

// runActivation adds to env what pixi, the packages' scripts and the project's own scripts set.
func (b *builder) runActivation(ctx context.Context, env map[string]string, pixi, folder, name string) error {
	var out strings.Builder
	argv := []string{pixi, "shell-hook", "--json", "--manifest-path=" + folder, "--environment=" + name}
	code, err := b.replica.Run(ctx, launch.Process{Argv: argv, Env: env, Stdout: &out})
	if err != nil {
		return err
	}
	if code != 0 {
		return &launch.ExitError{Code: code, Message: fmt.Sprintf("activating the pixi environment %s failed with exit code %d", name, code)}
	}
	var activation struct {
		Variables map[string]string `json:"environment_variables"`
	}
	// The parser's own error could quote a secret.
	if json.Unmarshal([]byte(out.String()), &activation) != nil {
		return errors.New("`pixi shell-hook --json` printed something other than JSON")
	}
	maps.Copy(env, activation.Variables)
	return nil
}
