package depsfile

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/base/textfile"
	"github.com/stintml/stint/job"
)

// maxFiles limits the files that one dependency file leads to.
const maxFiles = 2000

// Folder is the [job.Dependencies.Root] of a job, or the folder that it is a snapshot of.
type Folder struct {
	Path string
	// Ships, if set, reports whether the job gets a file.
	Ships func(name string) bool
	// Code identifies the commit and the snapshot.
	Code job.Code
}

// Describe fills in the digests and the Python of deps, and returns the files that its Digest covers.
// It refuses dependencies on paths that the job will not have.
func (f Folder) Describe(deps *job.Dependencies) (files []string, err error) {
	d := &description{Folder: f, sum: sha256.New()}
	switch deps.Kind {
	case job.UVLock:
		err = d.addLock(deps, uvLocalSource())
	case job.PixiLock:
		err = d.addPixiLock(deps)
	case job.PyProject:
		err = d.addUnlockedProject(Dir(deps), deps.File)
	case job.Requirements:
		err = d.addRequirements(deps.File, "--deps")
	case job.InlineScript:
		err = d.addScript(deps)
	}
	for _, name := range []string{pythonVersion, "uv.toml"} {
		err = cmp.Or(err, d.addOptional(path.Join(Dir(deps), name)))
	}
	if err != nil {
		return nil, err
	}
	if project := readProject(filepath.Join(f.Path, Dir(deps))).Project; project != nil && deps.Kind != job.InlineScript {
		deps.Python = project.RequiresPython
	}
	deps.Digest = hex.EncodeToString(d.sum.Sum(nil))
	deps.ProjectDigest, err = d.projectDigest()
	return d.files, err
}

// description gathers the files and the local packages that a dependency file leads to.
type description struct {
	Folder
	sum   hash.Hash
	files []string
	// packages are the folders of the project's own packages.
	packages []string
}

func (d *description) abs(name string) string { return filepath.Join(d.Path, name) }

func (d *description) has(name string) bool {
	return isFile(d.Path, name) && (d.Ships == nil || d.Ships(name))
}

func (d *description) add(name string) error {
	if slices.Contains(d.files, name) {
		return nil
	}
	if len(d.files) == maxFiles {
		return job.Errorf(job.ErrInvalid, "the job's dependencies are listed in more than %d files, which is the limit", maxFiles)
	}
	d.files = append(d.files, name)
	return hashFile(d.sum, d.Path, name)
}

func hashFile(sum hash.Hash, dir, name string) error {
	file, err := os.Open(filepath.Join(dir, name))
	if err != nil {
		return err
	}
	defer file.Close()
	size, err := io.Copy(sum, file)
	fmt.Fprintf(sum, "\x00%s\x00%d\x00", name, size)
	return err
}

func (d *description) addOptional(names ...string) error {
	for _, name := range names {
		if !d.has(name) {
			continue
		}
		if err := d.add(name); err != nil {
			return err
		}
	}
	return nil
}

// check refuses a path that the job will not have. by is the file or flag that names it.
func (d *description) check(name, by string) error {
	_, err := os.Stat(d.abs(name))
	switch {
	case !filepath.IsLocal(name):
		return job.Errorf(job.ErrInvalid, "%s needs %s, which is outside the job's folder: submit from a folder that holds both, and name the file with --deps", by, name)
	case err != nil:
		return job.Errorf(job.ErrInvalid, "%s needs %s, which does not exist in %s", by, name, d.Path)
	case name != "." && d.Ships != nil && !d.Ships(name):
		return job.Errorf(job.ErrInvalid, "%s needs %s, which the snapshot leaves out: add the line !%[2]s to .stintignore", by, name)
	}
	return nil
}

// read adds a file that must be there, and returns its text.
func (d *description) read(name, by string) (string, error) {
	if err := d.check(name, by); err != nil {
		return "", err
	}
	text, err := textfile.Load(d.abs(name), maxFileSize)
	if err != nil {
		return "", err
	}
	return string(text), d.add(name)
}

// addPackage adds a local package: an archive, the files that describe a project's folder, or a folder of wheels.
func (d *description) addPackage(from, name, by string) error {
	// Such a path is the same on the target, or else the tool says that it is missing there.
	if path.IsAbs(name) {
		if _, inside := relative(d.Path, name); inside {
			return job.Errorf(job.ErrInvalid, "%s needs %s by its absolute path, which leads out of the job's copy: write a relative one", by, name)
		}
		return nil
	}
	name = path.Join(from, name)
	if slices.Contains(d.packages, name) {
		return nil
	}
	if err := d.check(name, by); err != nil {
		return err
	}
	if isFile(d.Path, name) {
		return d.add(name)
	}
	d.packages = append(d.packages, name)
	files := []string{path.Join(name, pyproject), path.Join(name, "setup.py"), path.Join(name, "setup.cfg")}
	project := readProject(d.abs(name)).Project
	if project == nil || slices.ContainsFunc(project.Dynamic, func(field string) bool { return strings.HasSuffix(field, "dependencies") }) {
		// Such a project most often reads its dependencies from these.
		files = slices.Concat(files, d.glob(name, "requirements*.txt"), d.glob(name, "requirements/*.txt"))
	}
	if !slices.ContainsFunc(files, d.has) {
		files = d.glob(name, "*.whl")
	}
	return d.addOptional(files...)
}

// glob returns the paths that match a pattern in a folder, whose own name is no pattern.
func (d *description) glob(dir, pattern string) []string {
	names, _ := fs.Glob(os.DirFS(d.abs(dir)), pattern) // a wrong pattern matches nothing
	for i, name := range names {
		names[i] = path.Join(dir, name)
	}
	return names
}

func (d *description) addLock(deps *job.Dependencies, source *regexp.Regexp) error {
	lock, err := d.read(deps.File, "--deps")
	if err != nil {
		return err
	}
	for _, name := range localSources(lock, source) {
		if err := d.addPackage(Dir(deps), name, deps.File); err != nil {
			return err
		}
	}
	return cmp.Or(d.addOptional(path.Join(Dir(deps), pyproject)), d.addMembers(Dir(deps), deps.File))
}

// addMembers adds the members of a uv workspace, which include any that were made since it was locked.
func (d *description) addMembers(dir, by string) error {
	for _, pattern := range readProject(d.abs(dir)).Tool.UV.Workspace.Members {
		for _, file := range d.glob(dir, path.Join(pattern, pyproject)) {
			if !d.has(file) {
				continue
			}
			if err := d.addPackage(".", path.Dir(file), by); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *description) addPixiLock(deps *job.Dependencies) error {
	if err := d.addLock(deps, pixiLocalSource()); err != nil {
		return err
	}
	lock, err := d.read(deps.File, "--deps")
	// pixi-build compiles such a package into the environment, so all of the code decides what that holds.
	if strings.Contains(lock, "\n- conda_source:") || strings.Contains(lock, "\n- conda: .") {
		fmt.Fprint(d.sum, d.Code.Digest, d.Code.Parent, d.Code.Commit)
	}
	return cmp.Or(err, d.addOptional(path.Join(Dir(deps), pixiToml)))
}

// addUnlockedProject adds a project, its workspace and the local packages that they depend on.
func (d *description) addUnlockedProject(dir, by string) error {
	if err := cmp.Or(d.addPackage(".", dir, by), d.addMembers(dir, by)); err != nil {
		return err
	}
	// The list grows as it is read.
	for i := 0; i < len(d.packages); i++ {
		dir := d.packages[i]
		for _, name := range readProject(d.abs(dir)).localSources() {
			if err := d.addPackage(dir, name, path.Join(dir, pyproject)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *description) addRequirements(file, by string) error {
	if slices.Contains(d.files, file) {
		return nil
	}
	text, err := d.read(file, by)
	if err != nil {
		return err
	}
	refs := parseRequirements(text)
	for _, name := range refs.includes {
		if path.IsAbs(name) {
			continue // such as a site's or an image's constraints
		}
		if err := d.addRequirements(path.Join(path.Dir(file), name), file); err != nil {
			return err
		}
	}
	for _, name := range refs.packages {
		// pip looks for a folder of wheels beside the file too.
		from := "."
		if _, err := os.Stat(d.abs(name)); err != nil && len(d.glob(path.Join(path.Dir(file), name), "*.whl")) > 0 {
			from = path.Dir(file)
		}
		if err := d.addPackage(from, name, file); err != nil {
			return err
		}
	}
	return nil
}

// addScript adds the block alone, so that an edit to the script's code changes nothing.
func (d *description) addScript(deps *job.Dependencies) error {
	if err := d.check(deps.File, "--deps"); err != nil {
		return err
	}
	text, err := textfile.Load(d.abs(deps.File), maxFileSize)
	if err != nil {
		return err
	}
	block, found := scriptBlock(string(text))
	if !found {
		return job.Errorf(job.ErrInvalid, "uv cannot read the `%s` block of %s: remove the spaces at the ends of its first and last lines", blockStart, deps.File)
	}
	fmt.Fprintf(d.sum, "%q", block)
	script := parseManifest(block)
	deps.Python = script.RequiresPython
	for _, name := range script.localSources() {
		if err := d.addPackage(path.Dir(deps.File), name, deps.File); err != nil {
			return err
		}
	}
	return d.addOptional(ScriptLock(deps))
}
