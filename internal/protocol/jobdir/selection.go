package jobdir

import (
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/stintml/stint/internal/protocol/gitdir"
)

// Selection says which of the files that a job made or changed are its results.
type Selection struct {
	// Keep is [job.Spec.Keep].
	Keep []string `json:"keep,omitempty"`
	// Checkout means that the working directory's .git was made by stint.
	Checkout bool `json:"checkout,omitempty"`
	// GitDir is the path, from the working directory, of the .git that stint made for a snapshot.
	GitDir string `json:"gitDir,omitempty"`
	// Environments names the virtual environments that stint made in the working directory.
	Environments []string `json:"environments,omitempty"`
	// NoResults is [job.Spec.NoResults].
	NoResults bool `json:"noResults,omitempty"`
	// SharedCache is the absolute path of [CacheDir] on the node. A link that leads into it is no result.
	SharedCache string `json:"sharedCache,omitempty"`
	// ModelCaches are the download caches that the job has pointed into its workspace.
	ModelCaches []ModelCache `json:"modelCaches,omitempty"`
}

// ModelCache is a folder in which a library keeps its downloads. The job may keep results there too.
type ModelCache struct {
	// Dir is the folder's path in the workspace.
	Dir string `json:"dir"`
	// Parts are patterns, as [path.Match] takes them, for the library's own files and folders in it.
	Parts []string `json:"parts"`
}

// toolCaches are the folders that a tool fills again by itself. They are left out at any depth.
var toolCaches = []string{
	"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".ipynb_checkpoints", ".venv", ".pixi",
	".cache/pip", ".cache/uv", ".cache/huggingface/download", ".cache/huggingface/hub", ".cache/huggingface/xet",
}

// isCache reports whether a path from the working directory is a tool's cache that no Keep glob asks for.
func (s Selection) isCache(name string) bool {
	stintsCheckout := s.Checkout && name == ".git" || s.isStintsGit(name)
	// Installing the project leaves an .egg-info beside its source.
	if stintsCheckout || slices.Contains(s.Environments, name) || strings.HasSuffix(name, ".egg-info") {
		return true
	}
	for _, cache := range toolCaches {
		if above, ok := strings.CutSuffix(name, cache); ok && (above == "" || above[len(above)-1] == '/') {
			top, _, _ := strings.Cut(cache, "/")
			return !s.asksFor(top)
		}
	}
	return false
}

// isStintsGit reports whether a path is GitDir, or the archival file that stint may have put beside it.
func (s Selection) isStintsGit(name string) bool {
	top, isArchival := strings.CutSuffix(name, gitdir.ArchivalName)
	return s.GitDir != "" && (name == s.GitDir || isArchival && top+gitdir.Name == s.GitDir)
}

// asksFor reports whether a Keep glob spells out the name of a folder.
func (s Selection) asksFor(base string) bool {
	return slices.ContainsFunc(s.Keep, func(glob string) bool { return slices.Contains(strings.Split(glob, "/"), base) })
}

// inCache is isCache for a file and for each folder above it.
func (s Selection) inCache(name string) bool { return selfOrAbove(name, s.isCache) }

// selfOrAbove reports whether test is true of a path, or of a folder above it.
func selfOrAbove(name string, test func(name string) bool) bool {
	for ; name != "." && name != "/"; name = path.Dir(name) {
		if test(name) {
			return true
		}
	}
	return false
}

// Match reports whether a glob names a file or a folder that holds it. As in an
// ignore file, ** crosses folders, and a glob with no slash matches at any depth.
func Match(glob, name string) bool {
	glob = path.Clean(glob)
	anyDepth := !strings.Contains(glob, "/")
	return glob == "." || selfOrAbove(name, func(name string) bool {
		if anyDepth {
			name = path.Base(name)
		}
		// A malformed glob can still be a name.
		matched, _ := doublestar.Match(glob, name)
		return matched || glob == name
	})
}

// Kept narrows the job's files to its results, and returns the Keep globs that match nothing. Such a
// glob is probably a mistake, so in that case all files are kept.
func (w *Workspace) Kept(work Files) (kept Files, unmatched []string) {
	for _, glob := range w.Keep {
		if !slices.ContainsFunc(work, func(file File) bool { return w.matches(glob, file) }) {
			unmatched = append(unmatched, glob)
		}
	}
	if len(unmatched) > 0 {
		return work, unmatched
	}
	return w.narrow(work), nil
}

func (w *Workspace) matches(glob string, file File) bool {
	return Match(glob, w.FromWorkDir(file.Path)) || Match(glob, w.ResultPath(file.Path))
}

// narrow returns the files that a Keep glob matches, with all that the links among them lead to.
func (w *Workspace) narrow(work Files) Files {
	if len(w.Keep) == 0 {
		return work
	}
	wanted := map[string]bool{}
	links := map[string]File{}
	isWanted := func(name string) bool { return selfOrAbove(name, func(name string) bool { return wanted[name] }) }
	for _, file := range work {
		if slices.ContainsFunc(w.Keep, func(glob string) bool { return w.matches(glob, file) }) {
			wanted[file.Path] = true
		}
		if file.Link != "" {
			links[file.Path] = file
		}
	}
	for followed := true; followed; {
		followed = false
		for name, link := range links {
			if !isWanted(name) {
				continue
			}
			delete(links, name)
			target, _ := w.LinkTarget(link)
			wanted[target] = true
			followed = true
			// The way there may lead through another link, as in last/model.pt.
			for dir := path.Dir(target); dir != path.Dir(dir); dir = path.Dir(dir) {
				if _, isLink := links[dir]; isLink {
					wanted[dir] = true
				}
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(work), func(file File) bool { return !isWanted(file.Path) })
}
