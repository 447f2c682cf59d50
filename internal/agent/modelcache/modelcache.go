// Package modelcache knows where Hugging Face's libraries and torch.hub keep their downloads.
package modelcache

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/protocol/jobdir"
)

// downloads are the caches, as paths in ~/.cache. Hugging Face's token lies beside them, and is in none of them.
var downloads = []string{"huggingface/hub", "huggingface/datasets", "huggingface/xet", "torch/hub"}

// Keep makes the job's downloads last, where its home folder does not. It links the libraries' default folders to the
// replica's CacheDir. temporary names folders that go with the replica, and inImage says that the root file system is a container's.
//
// It sets no variable, because HF_HUB_CACHE would override an HF_HOME that the job's script sets later.
// A cache that cannot be linked stays as it is, since the job can run without.
func Keep(replica *launch.Replica, env map[string]string, temporary []string, inImage bool) {
	cacheHome := cmp.Or(env["XDG_CACHE_HOME"], filepath.Join(env["HOME"], ".cache"))
	if !filepath.IsAbs(cacheHome) || replica.CacheDir == "" {
		return
	}
	// stint gives a job a temporary home if the real one cannot be written.
	isTemporary := slices.ContainsFunc(temporary, func(dir string) bool { return dir != "" && strings.HasPrefix(cacheHome, dir+"/") })
	isImagesOwn := inImage && env["XDG_CACHE_HOME"] == ""
	// Users who share a claim cannot write in each other's folders, and must not read each other's private models.
	kept := filepath.Join(replica.CacheDir, fmt.Sprintf("models-%d", os.Getuid()))
	for _, name := range downloads {
		place := filepath.Join(cacheHome, name)
		if isTemporary || (isImagesOwn && onRootFileSystem(place)) {
			link(place, kept, name)
		}
	}
}

// onRootFileSystem is false for a path on a volume or a mounted home, which is the user's and outlives the job.
func onRootFileSystem(path string) bool {
	resolved, err := filepath.EvalSymlinks(path)
	for err != nil && path != "/" {
		path = filepath.Dir(path)
		resolved, err = filepath.EvalSymlinks(path)
	}
	mounts, err := os.ReadFile("/proc/self/mounts")
	return err == nil && !isMounted(string(mounts), resolved)
}

// isMounted reports whether a table of mounts has one, other than the root, at or above a path.
func isMounted(mounts, path string) bool {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	for line := range strings.Lines(mounts) {
		if fields := strings.Fields(line); len(fields) > 1 && strings.HasPrefix(path+"/", unescape.Replace(fields[1])+"/") {
			return true
		}
	}
	return false
}

// link leaves alone a place that holds anything, such as the models that came with an image.
func link(place, kept, name string) {
	target := filepath.Join(kept, name)
	_ = syscall.Rmdir(place) // this removes only an empty folder
	if _, err := os.Lstat(place); err == nil || os.MkdirAll(filepath.Dir(kept), 0o777) != nil {
		return
	}
	if os.MkdirAll(target, 0o700) == nil && os.MkdirAll(filepath.Dir(place), 0o777) == nil {
		_ = os.Symlink(target, place)
	}
}

// InWorkspace returns the caches that env points into a replica's workspace. The hub's
// own cache is not among them, because package jobdir knows that one by its layout.
func InWorkspace(replica *launch.Replica, env map[string]string) []jobdir.ModelCache {
	place := func(variable, parent, name string) string {
		if value := env[variable]; value != "" {
			return replica.Abs(value)
		}
		return filepath.Join(parent, name)
	}
	cacheHome := place("XDG_CACHE_HOME", env["HOME"], ".cache")
	hfHome := place("HF_HOME", cacheHome, "huggingface")
	token := place("HF_TOKEN_PATH", hfHome, "token")
	var inside []jobdir.ModelCache
	for _, cache := range []jobdir.ModelCache{
		// A dataset is in NAME/CONFIG/VERSION.
		{Dir: place("HF_DATASETS_CACHE", hfHome, "datasets"), Parts: []string{"downloads", "_*.lock", "*/*/[0-9]*.[0-9]*.[0-9]*"}},
		{Dir: place("HF_XET_CACHE", hfHome, "xet"), Parts: []string{"http*___*", "logs/xet_*"}},
		{Dir: hfHome, Parts: []string{"modules/__init__.py", "modules/*_modules", ".agent_harnesses.json", ".check_for_*_done"}},
		{Dir: filepath.Dir(token), Parts: []string{filepath.Base(token), "stored_tokens"}},
		{Dir: place("TORCH_HOME", cacheHome, "torch"), Parts: []string{"hub"}},
	} {
		if name, ok := nameIn(replica.Workspace, cache.Dir); ok {
			inside = append(inside, jobdir.ModelCache{Dir: name, Parts: cache.Parts})
		}
	}
	return inside
}

// nameIn returns the path from the workspace to a folder in it. Python names its working directory with links resolved.
func nameIn(workspace, dir string) (string, bool) {
	// The end of the path, jobs/ID/work/REPLICA, is the same either way.
	elements := strings.Split(workspace, "/")
	end := strings.Join(elements[max(0, len(elements)-4):], "/")
	_, name, inside := strings.Cut(filepath.Clean(dir), "/"+end+"/")
	return name, inside
}
