// Package installers finds uv and pixi on a node. Where the node has no recent
// one, it fetches a pinned release from the package that the tool's makers publish.
package installers

import (
	"context"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/agent/launch"
)

// Mirrors names the servers that stand in for the public registries. Each URL may hold credentials, or be empty.
type Mirrors struct {
	// PackageIndex stands in for https://pypi.org/simple.
	PackageIndex string
	// Conda stands in for https://conda.anaconda.org.
	Conda string
}

// UV returns the path of uv. A pinned copy has uvx beside it.
func UV(ctx context.Context, replica *launch.Replica, env map[string]string, mirrors Mirrors) (path string, err error) {
	return uv().find(ctx, replica, env, packageIndex(mirrors.PackageIndex, env))
}

// Pixi returns the path of pixi.
func Pixi(ctx context.Context, replica *launch.Replica, env map[string]string, mirrors Mirrors) (path string, err error) {
	return pixi().find(ctx, replica, env, condaServer(mirrors.Conda))
}

// platform is this node's, as [tool.packages] names it.
const platform = runtime.GOOS + "-" + runtime.GOARCH

// find returns the node's own program if it is recent enough, and otherwise the pinned one.
func (t tool) find(ctx context.Context, replica *launch.Replica, env map[string]string, from registry) (string, error) {
	for _, path := range t.candidates(replica, env) {
		if slices.Compare(t.versionOf(ctx, replica, env, path), t.oldest) >= 0 {
			return path, nil
		}
	}
	if ctx.Err() != nil {
		return "", context.Cause(ctx)
	}
	if t.packages[platform] == nil {
		return "", fmt.Errorf("this node has no %s, and stint cannot fetch one for %s: install it on the node (%s)", t.wanted(), platform, t.website)
	}
	return t.pinned(ctx, replica, env, from)
}

// candidates lists the node's own copies, in the order of PATH. The installer's
// folder comes last, because a batch job's PATH often lacks it.
func (t tool) candidates(replica *launch.Replica, env map[string]string) []string {
	dirs := filepath.SplitList(env["PATH"])
	if home := env["HOME"]; home != "" {
		dirs = append(dirs, filepath.Join(home, t.homeDir))
	}
	var paths []string
	for _, dir := range dirs {
		path := replica.LookPath(nil, replica.Abs(filepath.Join(dir, t.name)))
		if path != "" && !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	return paths
}

// versionOf returns a program's major and minor version, or nil if it does not run.
func (t tool) versionOf(ctx context.Context, replica *launch.Replica, env map[string]string, path string) []int {
	var out strings.Builder
	code, err := replica.Run(ctx, launch.Process{Argv: []string{path, "--version"}, Env: env, Stdout: &out})
	if err != nil || code != 0 {
		return nil
	}
	var major, minor int
	if _, err := fmt.Sscanf(out.String(), t.name+" %d.%d", &major, &minor); err != nil {
		return nil
	}
	return []int{major, minor}
}

// wanted names the versions that will do.
func (t tool) wanted() string {
	return fmt.Sprintf("%s %d.%d or later", t.name, t.oldest[0], t.oldest[1])
}
