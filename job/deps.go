package job

import (
	"net/url"
	"slices"
	"strings"
)

// The values of [Spec.Deps] that name no file.
const (
	DepsAuto = "auto"
	DepsNone = "none"
)

// Dependencies says what a job's Python environment is built from. The Client works it out from the Spec and the folder.
type Dependencies struct {
	Kind DepsKind `json:"kind"`
	// Root leads up from the working directory to the project's folder, if the job was submitted from inside that.
	Root string `json:"root,omitempty"`
	// File is a path from Root.
	File string `json:"file"`
	// Digest identifies the files that decide which packages are installed.
	Digest string `json:"digest"`
	// ProjectDigest identifies what decides how the project's own packages are installed. Their Python code is not part of it.
	ProjectDigest string `json:"projectDigest,omitempty"`
	// Python is the range of versions that the project accepts, if it gives one.
	Python string `json:"python,omitempty"`
	// Selection holds the flags of uv or pixi that select groups, extras, a workspace member or an environment.
	Selection []string `json:"selection,omitempty"`
	// Checked means that the submitter's own uv or pixi found the lock up to date, or that the command says not to check.
	Checked bool `json:"checked,omitempty"`
	// CallsTool means that the command calls `uv run`, `pixi run` or their commands that install.
	CallsTool bool `json:"callsTool,omitempty"`
	// Implied means that the Spec did not ask for it. The environment then takes nothing from an image.
	Implied bool `json:"implied,omitempty"`
}

// DepsKind is a kind of file that lists a project's dependencies.
type DepsKind string

// The kinds of dependency file.
const (
	UVLock       DepsKind = "uv.lock"
	PixiLock     DepsKind = "pixi.lock"
	PyProject    DepsKind = "pyproject.toml"
	Requirements DepsKind = "requirements"
	// InlineScript is a Python script with a PEP 723 block.
	InlineScript DepsKind = "script"
)

// SelectsDeps reports whether the spec names groups, extras, a workspace member or a pixi environment.
func (s *Spec) SelectsDeps() bool { return len(s.depsNames()) > 0 }

func (s *Spec) depsNames() []string {
	single := slices.DeleteFunc([]string{s.DepsPackage, s.DepsEnv}, func(name string) bool { return name == "" })
	return slices.Concat(s.DepsGroups, s.DepsExtras, single)
}

func (s *Spec) checkDeps(p *problems) {
	namesFile := !slices.Contains([]string{"", DepsAuto, DepsNone}, s.Deps)
	p.addIf(!isPrintable(s.Deps), "deps must be the path of a file, auto or none")
	p.addIf(namesFile && s.NoWorkdir, "--deps %s is read from the job's folder, so it cannot go with --no-workdir", s.Deps)
	p.addIf(s.SelectsDeps() && (s.Deps == DepsNone || s.NoWorkdir),
		"--deps-group, --deps-extra, --deps-package and --deps-env have nothing to select with --deps none or --no-workdir")
	for _, name := range s.depsNames() {
		const allowed = "abcdefghijklmnopqrstuvwxyz0123456789._-"
		isName := name != "" && strings.Trim(strings.ToLower(name), allowed) == "" && !strings.ContainsAny(name[:1], "._-")
		p.addIf(!isName, "%q is not the name of a group, extra, package or environment: give one name for each flag", name)
	}
	checkMirror(p, "the package index", s.PackageIndex, "pass the whole URL as the secret UV_DEFAULT_INDEX")
	checkMirror(p, "the conda mirror", s.CondaMirror, "log in on the target with `pixi auth login`")
}

func checkMirror(p *problems, what, address, advice string) {
	if hasCredentials(address) {
		p.addIf(true, "%s has a credential in its URL, which would be stored with the job: %s", what, advice)
		return
	}
	u, err := url.Parse(address)
	isURL := err == nil && slices.Contains([]string{"http", "https", "file"}, u.Scheme) && u.Host+u.Path != ""
	p.addIf(address != "" && !isURL, "%s %q must be an https://, http:// or file:// URL", what, address)
}
