package lifecycle

import (
	"context"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
)

// cacheTree is a job tree that calls afterChange with each name that is written or removed. Listing a whole folder fails.
type cacheTree struct {
	*storage.Dir
	t           *testing.T
	afterChange func(name string)
}

func newCacheTree(t *testing.T, files ...string) *cacheTree {
	tree := &cacheTree{Dir: storage.NewOwnDir(t.TempDir()), t: t, afterChange: func(string) {}}
	tree.touch(files...)
	return tree
}

func (c *cacheTree) Put(ctx context.Context, name string, content io.Reader) error {
	defer c.afterChange(name)
	return c.Dir.Put(ctx, name, content)
}

func (c *cacheTree) Remove(ctx context.Context, name string) error {
	defer c.afterChange(name)
	return c.Dir.Remove(ctx, name)
}

func (c *cacheTree) List(context.Context, string) ([]storage.Entry, error) {
	return nil, errors.New("an environment has too many files to list")
}

func (c *cacheTree) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Error(err)
	}
}

func (c *cacheTree) touch(names ...string) {
	for _, name := range names {
		c.check(c.Dir.Put(c.t.Context(), name, strings.NewReader("")))
	}
}

// addBuild adds a build whose key repeats the digit, and returns its name.
func (c *cacheTree) addBuild(digit string, ready bool, users ...string) string {
	key := strings.Repeat(digit, 20)
	build := jobdir.NewEnvBuild(key)
	c.touch(jobdir.Env(build)+"/bin/python", jobdir.EnvLock(key))
	for _, user := range users {
		c.touch(path.Join(jobdir.EnvUsers(build), user), path.Join(jobdir.DownloadsUsers, user))
	}
	if ready {
		c.check(c.Dir.Put(c.t.Context(), jobdir.EnvReady(key), strings.NewReader(build)))
	}
	return build
}

func (c *cacheTree) files() (names []string) {
	entries, err := c.Dir.List(c.t.Context(), jobdir.CacheDir)
	c.check(err)
	for _, entry := range entries {
		names = append(names, entry.Name)
	}
	return names
}

// prune checks how many environments a prune removes, and which files it leaves in the cache.
func (c *cacheTree) prune(options driver.CachePruneOptions, want int, left ...string) {
	c.t.Helper()
	removed, err := PruneCache(c.t.Context(), c, options)
	if got := c.files(); err != nil || removed != want || !slices.Equal(got, slices.Sorted(slices.Values(left))) {
		c.t.Errorf("removed %d (%v), want %d\nleft %q\nwant %q", removed, err, want, got, left)
	}
}

func TestPruneCacheKeepsWhatAJobThatStillExistsHasUsed(t *testing.T) {
	tree := newCacheTree(t, "jobs/held/plan.json", "jobs/sweep.3/plan.json", "cache/uv/wheel", "cache/envs/my-own/file")
	tree.addBuild("1", true, "gone", "held")
	tree.addBuild("2", true, "sweep")
	tree.addBuild("3", false, "held")
	tree.touch(jobdir.DownloadsUsers + "/gone")
	kept := tree.files()

	tree.addBuild("1", false, "gone")
	unused := filepath.Join(tree.Root(), jobdir.Env(tree.addBuild("4", true, "gone")))
	tree.check(os.Symlink(filepath.Join(tree.Root(), "cache/uv"), filepath.Join(unused, "link")))
	tree.check(os.Chmod(filepath.Join(unused, "bin"), 0o500))
	tree.touch(jobdir.EnvLock(strings.Repeat("5", 20)))

	tree.prune(driver.CachePruneOptions{DryRun: true}, 1, tree.files()...)
	tree.prune(driver.CachePruneOptions{DryRun: true, Deleted: []string{"sweep"}}, 2, tree.files()...)
	tree.prune(driver.CachePruneOptions{}, 1, kept...)
}

func TestPruneCacheRemovesTheDownloadsWithTheLastEnvironment(t *testing.T) {
	tree := newCacheTree(t, "cache/uv/wheel", "cache/tools/uv", "cache/python/3.12/python", "cache/huggingface/model")
	tree.check(os.Symlink("/scratch/pixi", filepath.Join(tree.Root(), "cache/pixi")))
	// No job has used these folders, so they are not stint's.
	tree.prune(driver.CachePruneOptions{}, 0, tree.files()...)

	// This job has an environment of its own, outside the cache.
	tree.touch("jobs/running/plan.json", jobdir.DownloadsUsers+"/running", jobdir.DownloadsUsers+"/gone")
	downloads := tree.files()
	tree.addBuild("1", true, "gone")
	tree.prune(driver.CachePruneOptions{}, 1, downloads...)

	tree.check(tree.Remove(t.Context(), "jobs/running"))
	tree.addBuild("1", true, "gone")
	tree.prune(driver.CachePruneOptions{}, 1, "cache/huggingface/model", "cache/pixi")
}

func TestPruneCacheSparesWhatAJobAdoptsAtTheLastMoment(t *testing.T) {
	tree := newCacheTree(t)
	build := tree.addBuild("1", true, "gone")
	user := path.Join(jobdir.EnvUsers(build), "new")
	tree.afterChange = func(string) { tree.touch("jobs/new/plan.json", user) }
	tree.prune(driver.CachePruneOptions{}, 0, append(tree.files(), user)...)
	if ready, err := jobdir.ReadyEnv(t.Context(), tree, strings.Repeat("1", 20)); ready != build {
		t.Errorf("%q is ready (%v), want %s", ready, err, build)
	}
}

func TestPruneCacheSparesDownloadsThatAJobWantsAtTheLastMoment(t *testing.T) {
	tree := newCacheTree(t, "cache/python/3.12/python", jobdir.DownloadsUsers+"/gone")
	user := path.Join(jobdir.DownloadsUsers, "new")
	tree.afterChange = func(string) { tree.touch("jobs/new/plan.json", user) }
	tree.prune(driver.CachePruneOptions{}, 0, append(tree.files(), user)...)
}
