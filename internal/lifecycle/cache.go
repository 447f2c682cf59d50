package lifecycle

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// PruneCache implements [driver.CachePruner].
func (js *Jobs[R]) PruneCache(ctx context.Context, options driver.CachePruneOptions) (int, error) {
	store, err := js.OpenStore(ctx)
	if err != nil {
		return 0, err
	}
	return PruneCache(ctx, store, options)
}

// PruneCache removes each build whose jobs have all been deleted, and the installers' downloads once no job can need them.
// It also removes the spare copies of code.
// It returns the number of finished environments that it removed. It never lists the files inside one.
// [jobdir.EnvsDir] says why it is safe while jobs start.
func PruneCache(ctx context.Context, store storage.Store, options driver.CachePruneOptions) (environments int, err error) {
	c := cache{store: store, needs: map[string]bool{}}
	for _, status := range options.Unfinished {
		if status.Spec != nil && status.Code != nil {
			c.needs[jobdir.EnvNeed(status.Spec, status.Code)] = true
		}
	}
	if options.DryRun {
		c.deleted = options.Deleted
	}
	found, err := c.list(ctx)
	if err != nil {
		return 0, fmt.Errorf("listing the cached environments: %w", err)
	}
	unused, err := c.unused(ctx, found.builds)
	if err == nil && !options.DryRun {
		unused, err = c.withdraw(ctx, unused)
	}
	if err != nil {
		return 0, fmt.Errorf("cannot tell which environments are in use: %w", err)
	}
	if options.DryRun {
		return countReady(unused), nil
	}
	environments, err = c.remove(ctx, unused)
	err = errors.Join(err, c.removeLocks(ctx, found, unused), c.removeDownloads(ctx, found), RemoveCopies(ctx, store, ""))
	if err != nil {
		return environments, fmt.Errorf("cleaning the cache of environments: %w", err)
	}
	return environments, nil
}

// cache is the cache of environments in a store.
type cache struct {
	store storage.Store
	// deleted names jobs that count as deleted though the store still holds them.
	deleted []string
	// needs holds the [jobdir.EnvNeed] of each job that has not ended.
	needs map[string]bool
}

// folderStore is a store that is a real folder, and not a bucket. Only such a store holds downloads.
type folderStore interface {
	Rename(ctx context.Context, from, to string) error
}

// envBuild is one build of an environment, which may be unfinished or partly removed.
type envBuild struct {
	key, name string
	ready     bool
}

// cacheListing is what [jobdir.EnvsDir] held at one moment.
type cacheListing struct {
	builds []envBuild
	// names holds each file and folder, from the store's root.
	names []string
}

func (l cacheListing) has(name string) bool { return slices.Contains(l.names, name) }

func countReady(builds []envBuild) (n int) {
	for _, b := range builds {
		if b.ready {
			n++
		}
	}
	return n
}

// isLinked reports whether the cache is a link. A store follows none that leads out of it, so no job has cached anything there.
func isLinked(ctx context.Context, store storage.Store) bool {
	entry, err := store.Stat(ctx, jobdir.CacheDir)
	return err == nil && entry.Link != ""
}

func (c cache) list(ctx context.Context) (found cacheListing, err error) {
	if isLinked(ctx, c.store) {
		return found, nil
	}
	children, err := c.store.Children(ctx, jobdir.EnvsDir)
	if err != nil {
		return found, err
	}
	builds := map[string]envBuild{}
	var readyKeys []string
	for _, child := range children {
		name := path.Join(jobdir.EnvsDir, child)
		found.names = append(found.names, name)
		switch key, build := jobdir.ParseEnvName(child); {
		case build != "":
			builds[build] = envBuild{key: key, name: build}
		case key != "" && name == jobdir.EnvReady(key):
			readyKeys = append(readyKeys, key)
		}
	}
	ready, err := parallel.Map(ctx, readyKeys, func(ctx context.Context, key string) (string, error) {
		return jobdir.ReadyEnv(ctx, c.store, key)
	})
	for i, build := range ready {
		if build != "" {
			builds[build] = envBuild{key: readyKeys[i], name: build, ready: true}
		}
	}
	found.builds = slices.Collect(maps.Values(builds))
	return found, err
}

// inUse reports, for each folder of users, whether it names a job that still exists, or the need of one that has not ended.
func (c cache) inUse(ctx context.Context, folders ...string) ([]bool, error) {
	// The jobs are listed last, since a job exists before it becomes a user.
	users, err := parallel.Map(ctx, folders, c.store.Children)
	if err != nil || len(folders) == 0 {
		return nil, err
	}
	ids, err := c.store.Children(ctx, jobdir.JobsDir)
	if err != nil {
		return nil, err
	}
	// A sweep has a folder for each trial, and may have none of its own.
	jobFolders := map[string][]string{}
	for _, id := range ids {
		if user, _, _ := job.SplitTrialID(id); !slices.Contains(c.deleted, user) {
			jobFolders[user] = append(jobFolders[user], jobdir.Job(id))
		}
	}
	return parallel.Map(ctx, users, func(ctx context.Context, users []string) (bool, error) {
		if slices.ContainsFunc(users, func(user string) bool { return c.needs[user] }) {
			return true, nil
		}
		for _, user := range users {
			for _, folder := range jobFolders[user] {
				if exists, err := c.exists(ctx, folder); exists || err != nil {
					return true, err
				}
			}
		}
		return false, nil
	})
}

// exists checks a folder that the store has listed. Some S3 servers go on listing one whose objects were all deleted.
func (c cache) exists(ctx context.Context, folder string) (bool, error) {
	if _, isFolder := c.store.(folderStore); isFolder {
		return true, nil
	}
	objects, err := c.store.List(ctx, folder)
	return len(objects) > 0, err
}

// unused returns those of the builds that no job uses.
func (c cache) unused(ctx context.Context, builds []envBuild) (unused []envBuild, err error) {
	folders := make([]string, len(builds))
	for i, b := range builds {
		folders[i] = jobdir.EnvUsers(b.name)
	}
	used, err := c.inUse(ctx, folders...)
	if err != nil {
		return nil, err
	}
	for i, b := range builds {
		if !used[i] {
			unused = append(unused, b)
		}
	}
	return unused, nil
}

// withdraw keeps jobs from adopting the builds, and returns those that are still unused. It offers the others again.
func (c cache) withdraw(ctx context.Context, builds []envBuild) ([]envBuild, error) {
	// An interrupt must not leave a build withdrawn that a job has just adopted.
	ctx = context.WithoutCancel(ctx)
	err := parallel.Each(ctx, builds, func(ctx context.Context, b envBuild) error {
		if !b.ready {
			return nil
		}
		return c.store.Remove(ctx, jobdir.EnvReady(b.key))
	})
	var unused []envBuild
	if err == nil {
		unused, err = c.unused(ctx, builds)
	}
	for _, b := range builds {
		if b.ready && !slices.Contains(unused, b) {
			err = errors.Join(err, c.store.Put(ctx, jobdir.EnvReady(b.key), strings.NewReader(b.name)))
		}
	}
	return unused, err
}

// remove returns how many finished builds it removed. It goes on after a failure, since another user may own one of them.
func (c cache) remove(ctx context.Context, builds []envBuild) (environments int, err error) {
	failures, err := parallel.Map(ctx, builds, func(ctx context.Context, b envBuild) (failure, _ error) {
		// The users go first. A job that is still building then knows that files may be missing.
		if err := c.store.Remove(ctx, jobdir.EnvUsers(b.name)); err != nil {
			return err, nil
		}
		return c.store.Remove(ctx, jobdir.Env(b.name)), nil
	})
	for i, failure := range failures {
		if failure == nil && builds[i].ready {
			environments++
		}
	}
	return environments, errors.Join(append(failures, err)...)
}

// removeLocks removes the locks of the keys that have no build left. If one is held after all, two jobs may build at once.
func (c cache) removeLocks(ctx context.Context, found cacheListing, removed []envBuild) error {
	kept := map[string]bool{}
	for _, b := range found.builds {
		kept[b.key] = kept[b.key] || !slices.Contains(removed, b)
	}
	return parallel.Each(ctx, found.names, func(ctx context.Context, name string) error {
		if key, _ := jobdir.ParseEnvName(path.Base(name)); key == "" || kept[key] || name != jobdir.EnvLock(key) {
			return nil
		}
		return c.store.Remove(ctx, name)
	})
}

// removeDownloads moves the downloads aside before it deletes them, since an installer would trust a half-deleted Python.
func (c cache) removeDownloads(ctx context.Context, found cacheListing) error {
	folder, ok := c.store.(folderStore)
	// Without these names, a folder such as cache/tools was not made by stint.
	if !ok || !found.has(jobdir.DownloadsUsers) && !found.has(jobdir.DownloadsRemoved) {
		return nil
	}
	needed, err := c.needsDownloads(ctx)
	if err == nil && !needed {
		err = c.moveDownloadsAside(context.WithoutCancel(ctx), folder)
	}
	return errors.Join(err, c.store.Remove(ctx, jobdir.DownloadsRemoved))
}

func (c cache) needsDownloads(ctx context.Context) (bool, error) {
	found, err := c.list(ctx)
	if err != nil || len(found.builds) > 0 {
		return true, err
	}
	used, err := c.inUse(ctx, jobdir.DownloadsUsers)
	return slices.Contains(used, true), err
}

func (c cache) moveDownloadsAside(ctx context.Context, folder folderStore) (err error) {
	if err := c.store.Put(ctx, jobdir.DownloadsPruning, strings.NewReader("")); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.store.Remove(ctx, jobdir.DownloadsPruning)) }()
	if needed, err := c.needsDownloads(ctx); err != nil || needed {
		return err
	}
	aside := path.Join(jobdir.DownloadsRemoved, rand.Text())
	for _, name := range jobdir.Downloads {
		from := path.Join(jobdir.CacheDir, name)
		entry, err := c.store.Stat(ctx, from)
		if err == nil && entry.Link == "" { // A link is the user's.
			err = folder.Rename(ctx, from, path.Join(aside, name))
		}
		if ignore.Missing(err) != nil {
			return err
		}
	}
	return c.store.Remove(ctx, jobdir.DownloadsUsers)
}
