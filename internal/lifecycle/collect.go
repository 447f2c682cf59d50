package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// Prune implements [driver.Pruner]. It erases the secrets of jobs that have ended, and removes unused shared files.
func (js *Jobs[R]) Prune(ctx context.Context, options driver.PruneOptions) (deleted, spared []string, err error) {
	if options.DryRun {
		return nil, nil, nil
	}
	store, err := js.OpenStore(ctx)
	if err != nil {
		return nil, nil, err
	}
	withSecrets, err := store.Children(ctx, secretsDir)
	if err != nil {
		return nil, nil, err
	}
	err = parallel.Each(ctx, withSecrets, func(ctx context.Context, id string) error {
		// Looking at a job that has ended erases its secrets.
		_, err := js.Listed(ctx, id, time.Time{}, job.Filter{})
		return err
	})
	return nil, nil, errors.Join(err, Collect(ctx, store))
}

// Collection is a way to find the shared files that can be removed.
type Collection struct {
	// List returns the files that stint made for jobs to share.
	List func(context.Context, storage.Store) ([]string, error)
	// Unused returns those of the names that no job needs.
	Unused func(context.Context, storage.Store, []string) ([]string, error)
	// MinAge spares younger files, such as an upload that is under way. It does not apply to a bundle, which may hold a secret
	// that was sent by mistake, and which a submit can send again.
	MinAge time.Duration
}

// Run removes the unused files. It is safe beside a submit that uses [Deliver].
func (c Collection) Run(ctx context.Context, store storage.Store) error {
	if err := removeDeadAnnouncements(ctx, store); err != nil {
		return err
	}
	names, err := c.List(ctx, store)
	if err != nil {
		return err
	}
	// The first look keeps the files that are in use out of the announcement, so that few submits have to wait.
	unused, err := c.removable(ctx, store, names)
	if err != nil || len(unused) == 0 {
		return err
	}
	return whileAnnounced(ctx, store, unused, func(ctx context.Context) error {
		stillUnused, err := c.removable(ctx, store, slices.Clone(unused))
		if err != nil {
			return err
		}
		return parallel.Each(ctx, stillUnused, store.Remove)
	})
}

// removable returns those of the names that are unused and old enough.
func (c Collection) removable(ctx context.Context, store storage.Store, names []string) ([]string, error) {
	if len(names) == 0 {
		return nil, nil
	}
	unused, err := c.Unused(ctx, store, names)
	if err != nil {
		return nil, fmt.Errorf("cannot tell which code is in use: %w", err)
	}
	if c.MinAge == 0 {
		return unused, nil
	}
	old, err := parallel.Map(ctx, unused, func(ctx context.Context, name string) (string, error) {
		if path.Dir(name) == jobdir.BundlesDir {
			return name, nil
		}
		entry, err := store.Stat(ctx, name)
		if err != nil || time.Since(entry.ModTime) < c.MinAge {
			return "", ignore.Missing(err)
		}
		return name, nil
	})
	return slices.DeleteFunc(old, func(name string) bool { return name == "" }), err
}

// Collect removes the bundles and agents that no plan names.
func Collect(ctx context.Context, store storage.Store) error {
	return Collection{List: bundlesAndAgents, Unused: inNoPlan}.Run(ctx, store)
}

func bundlesAndAgents(ctx context.Context, store storage.Store) ([]string, error) {
	var names []string
	for _, dir := range []string{jobdir.BundlesDir, agentsDir} {
		entries, err := store.List(ctx, dir)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			isBundle := dir == jobdir.BundlesDir && strings.HasSuffix(entry.Name, ".tar.zst")
			if isBundle || isAgent(entry.Name) {
				names = append(names, entry.Name)
			}
		}
	}
	return names, nil
}

func inNoPlan(ctx context.Context, store storage.Store, names []string) ([]string, error) {
	used, err := inUse(ctx, store)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(names, func(name string) bool { return used[name] }), nil
}

// inUse returns the shared files that jobs need.
func inUse(ctx context.Context, store storage.Store) (map[string]bool, error) {
	ids, err := store.Children(ctx, jobdir.JobsDir)
	if err != nil {
		return nil, err
	}
	ids = slices.DeleteFunc(ids, func(id string) bool {
		_, _, isTrial := job.SplitTrialID(id)
		return isTrial
	})
	plans, err := parallel.Map(ctx, ids, func(ctx context.Context, id string) (*plan.Plan, error) {
		data, err := storage.ReadFile(ctx, store, PlanFile(id))
		if err != nil {
			return nil, ignore.Missing(err)
		}
		p, err := plan.Decode(data)
		if err != nil {
			return nil, fmt.Errorf("job %s: %w", id, err)
		}
		return p, nil
	})
	used := map[string]bool{}
	for _, p := range plans {
		if p == nil {
			continue
		}
		for _, digest := range p.Code.Digests() {
			used[jobdir.Bundle(digest)] = true
		}
		for _, agent := range p.Agents {
			used[agent] = true
		}
	}
	return used, err
}
