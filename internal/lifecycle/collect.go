package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/driver"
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

// Collect removes the bundles and agents that no plan names.
func Collect(ctx context.Context, store storage.Store) error {
	// Listed before the plans are read, so that whatever a submit adds meanwhile is not among them.
	var unused []string
	for _, dir := range []string{jobdir.BundlesDir, agentsDir} {
		entries, err := store.List(ctx, dir)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if isAgent(entry.Name) || dir == jobdir.BundlesDir && strings.HasSuffix(entry.Name, ".tar.zst") {
				unused = append(unused, entry.Name)
			}
		}
	}
	// The second pass is short, and finds the jobs that were submitted during the first.
	read := map[string]bool{}
	for pass := 0; pass < 2 && len(unused) > 0; pass++ {
		used, err := inUse(ctx, store, read)
		if err != nil {
			return fmt.Errorf("cannot tell which code is in use: %w", err)
		}
		unused = slices.DeleteFunc(unused, func(name string) bool { return used[name] })
	}
	return parallel.Each(ctx, unused, store.Remove)
}

// inUse returns the shared files that the jobs not yet in read need, and adds those jobs to it.
func inUse(ctx context.Context, store storage.Store, read map[string]bool) (map[string]bool, error) {
	ids, err := store.Children(ctx, jobdir.JobsDir)
	if err != nil {
		return nil, err
	}
	ids = slices.DeleteFunc(ids, func(id string) bool {
		_, _, isTrial := job.SplitTrialID(id)
		return isTrial || read[id]
	})
	plans, err := parallel.Map(ctx, ids, func(ctx context.Context, id string) (*plan.Plan, error) {
		data, err := storage.ReadFile(ctx, store, PlanFile(id))
		if errors.Is(err, fs.ErrNotExist) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		p, err := plan.Decode(data)
		if err != nil {
			return nil, fmt.Errorf("job %s: %w", id, err)
		}
		return p, nil
	})
	used := map[string]bool{}
	for i, p := range plans {
		if p == nil {
			continue
		}
		read[ids[i]] = true
		for _, digest := range p.Code.Digests() {
			used[jobdir.Bundle(digest)] = true
		}
		for _, agent := range p.Agents {
			used[agent] = true
		}
	}
	return used, err
}
