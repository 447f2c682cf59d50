package jobdir

import (
	"path"
	"slices"
	"strings"
)

// This file tells the files that a tool can make again by what lies beside them, whatever their folder is called.
// Only the tool's own files are left out, because a job may also write its results in such a folder.

// environmentParts are what Python, conda and their packages put at the top of an environment.
var environmentParts = []string{
	"pyvenv.cfg", "conda-meta", "bin", "etc", "include", "lib", "lib64", "libexec", "man", "sbin", "share", "ssl",
	".gitignore", ".lock", "CACHEDIR.TAG",
}

// condaParts are what only a conda environment or installation has. The last are those of Qt and CUDA.
var condaParts = []string{
	"*-conda*-linux-gnu", ".messages.txt", ".condarc", "_conda", "LICENSE.txt", "cmake", "compiler_compat", "condabin", "doc", "envs",
	"fonts", "pkgs", "shell", "var", "mkspecs", "phrasebooks", "plugins", "qml", "translations", "nsight-compute*", "nvvm", "targets",
}

// hubRepositories are the folders of Hugging Face's hub cache, and hubMarks are what it keeps beside them.
var (
	hubRepositories = []string{"models--*", "datasets--*", "spaces--*", "kernels--*"}
	hubMarks        = []string{".locks", "CACHEDIR.TAG"}
)

// sharedBlobsMark is in the hub cache's folder of large files.
const sharedBlobsMark = ".huggingface-shared-blobs"

// toolFiles recognises such files during one scan of a workspace. All paths are from the top of the workspace.
type toolFiles struct {
	workspace *Workspace
	// list returns the names in a folder.
	list func(dir string) []string
	// listed holds the answers of list.
	listed map[string][]string
}

// includes reports whether a file or a whole folder is a tool's.
func (t *toolFiles) includes(name string) bool {
	w := t.workspace
	if w.isCache(w.FromWorkDir(name)) {
		return true
	}
	recognised := t.inEnvironment(name) || t.inHubCache(name) || w.inModelCache(name)
	// A folder that came with the code is the project's, and one that Keep names is wanted.
	return recognised && !w.inBaseline(name) && !w.asksFor(path.Base(path.Dir(name))) && !w.asksFor(path.Base(name))
}

// holds reports whether a name in a folder matches one of the patterns.
func (t *toolFiles) holds(dir string, patterns ...string) bool {
	names, known := t.listed[dir]
	if !known {
		names = t.list(dir)
		t.listed[dir] = names
	}
	return slices.ContainsFunc(names, func(name string) bool { return matchesAny(patterns, name) })
}

func (t *toolFiles) isEnvironment(dir string) bool {
	// A pyvenv.cfg with no lib beside it is only a copy.
	return t.holds(dir, "conda-meta") || (t.holds(dir, "pyvenv.cfg") && t.holds(dir, "lib"))
}

func (t *toolFiles) inEnvironment(name string) bool {
	dir, base := split(name)
	switch {
	case path.Base(dir) == "lib" && matchesAny([]string{"python[23].*", "pypy3.*"}, base):
		top := path.Dir(dir)
		return t.isEnvironment(top) && !t.workspace.asksFor(path.Base(top))
	case dir == "." || within(dir, t.workspace.WorkDir):
		// In and above the working directory, a folder such as bin may well be the job's. Only the packages are left out.
		return false
	case slices.Contains(environmentParts, base):
		return t.isEnvironment(dir)
	}
	return matchesAny(condaParts, base) && t.holds(dir, "conda-meta")
}

func (t *toolFiles) inHubCache(name string) bool {
	dir, base := split(name)
	if base == "blobs" {
		return t.holds(name, sharedBlobsMark)
	}
	isPart := matchesAny(hubRepositories, base) || slices.Contains(hubMarks, base)
	return isPart && t.holds(dir, hubRepositories...) && t.holds(dir, hubMarks...)
}

func (w *Workspace) inModelCache(name string) bool {
	return slices.ContainsFunc(w.ModelCaches, func(cache ModelCache) bool {
		rest, inside := strings.CutPrefix(name, cache.Dir+"/")
		return inside && matchesAny(cache.Parts, rest) && !w.asksFor(path.Base(cache.Dir))
	})
}

// inBaseline reports whether stint put a file at a path, or below it.
func (w *Workspace) inBaseline(name string) bool {
	return slices.ContainsFunc(w.Baseline, func(file File) bool { return within(name, file.Path) })
}

// within reports whether name is dir or lies below it.
func within(dir, name string) bool {
	rest, ok := strings.CutPrefix(name, dir)
	return ok && (rest == "" || rest[0] == '/')
}

func matchesAny(patterns []string, name string) bool {
	for _, pattern := range patterns {
		// This runs for each file of a workspace, and the first and last letters rule out most patterns.
		if pattern == "" || name == "" || cannotMatch(pattern[0], name[0]) || cannotMatch(pattern[len(pattern)-1], name[len(name)-1]) {
			continue
		}
		if matched, _ := path.Match(pattern, name); matched { // a malformed pattern matches nothing
			return true
		}
	}
	return false
}

func cannotMatch(inPattern, inName byte) bool {
	return inPattern != inName && inPattern != '*' && inPattern != '?' && inPattern != '[' && inPattern != ']' && inPattern != '\\'
}

// split is [path.Dir] and [path.Base] for a clean path, and is much quicker.
func split(name string) (dir, base string) {
	if i := strings.LastIndexByte(name, '/'); i >= 0 {
		return name[:i], name[i+1:]
	}
	return ".", name
}
