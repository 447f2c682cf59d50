package depsfile

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/stintml/stint/internal/base/textfile"
)

var (
	// versionedByGit matches the files of a project whose version comes from its commit.
	versionedByGit = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)setuptools[-_]scm|use_scm_version|hatch-vcs|versioneer|versioningit|-versioning|source\s*=\s*"scm"`)
	})
	// compiles matches the files of a project that has extension modules.
	compiles = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)ext[-_]modules|rust[-_]extensions|setuptools-rust|maturin|scikit[-_]build|mesonpy|cython`)
	})
	compiledSources = []string{
		".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".cu", ".cuh", ".pyx", ".pxd", ".pxi",
		".inl", ".inc", ".ipp", ".tpp", ".tcc", ".hh", ".hxx", ".i", ".def", ".in", ".s", ".asm", ".hip", ".cl", ".metal", ".m", ".mm",
		".rs", ".f", ".f90", ".f95", ".cmake",
	}
	buildFiles = []string{"CMakeLists.txt", "Cargo.toml", "Cargo.lock", "meson.build"}
)

// projectDigest identifies what an editable install of the local packages would fix for good: the names of their
// top-level packages, its version, and compiled code.
func (d *description) projectDigest() (string, error) {
	if len(d.packages) == 0 {
		return "", nil
	}
	sum := sha256.New()
	for _, dir := range d.packages {
		var settings []byte
		for _, name := range []string{pyproject, "setup.py", "setup.cfg"} {
			text, _ := os.ReadFile(d.abs(path.Join(dir, name))) // most projects have only one
			settings = append(settings, text...)
		}
		fmt.Fprintf(sum, "%q\n", d.glob(dir, "*/__init__.py"))
		if versionedByGit().Match(settings) {
			fmt.Fprintln(sum, d.Code.Commit, d.Code.Dirty, d.Code.Repository)
		}
		d.hashVersion(sum, dir)
		if !compiles().Match(settings) {
			continue
		}
		if err := d.hashCompiledSources(sum, dir); err != nil {
			return "", err
		}
	}
	return hex.EncodeToString(sum.Sum(nil)), nil
}

var versionLine = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?m)^(?:__version__|VERSION|version)\b.*|\A\d.*`) })

// hashVersion adds the lines from which a project with no version in its pyproject.toml most often takes one.
func (d *description) hashVersion(sum hash.Hash, dir string) {
	if project := readProject(d.abs(dir)).Project; project != nil && !slices.Contains(project.Dynamic, "version") {
		return
	}
	files := d.glob(dir, "[Vv][Ee][Rr][Ss][Ii][Oo][Nn]*")
	for _, name := range []string{"__init__.py", "__about__.py", "*version*.py", "VERSION*"} {
		files = slices.Concat(files, d.glob(dir, "*/"+name), d.glob(dir, "src/*/"+name))
	}
	for _, name := range files {
		if d.has(name) {
			text, _ := textfile.Load(d.abs(name), maxFileSize) // the build reports a file that it cannot read
			fmt.Fprintf(sum, "%q\n", versionLine().FindAll(text, -1))
		}
	}
}

func (d *description) hashCompiledSources(sum hash.Hash, dir string) error {
	return fs.WalkDir(os.DirFS(d.Path), dir, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil //nolint:nilerr // what cannot be read is not shipped
		}
		if entry.IsDir() && name != dir {
			isHidden := strings.HasPrefix(entry.Name(), ".")
			if isHidden || d.Ships != nil && !d.Ships(name) {
				return fs.SkipDir
			}
		}
		isSource := slices.Contains(compiledSources, strings.ToLower(path.Ext(name))) || slices.Contains(buildFiles, entry.Name())
		if isSource && d.has(name) {
			return hashFile(sum, d.Path, name)
		}
		return nil
	})
}
