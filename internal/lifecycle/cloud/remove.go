package cloud

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// Erase removes the secrets of a job or sweep.
func Erase(ctx context.Context, store storage.Store, id string) error {
	return store.Remove(ctx, path.Join(SecretsDir, id))
}

// Remove deletes all that the tree holds for one job, or for a sweep and its trials.
func Remove(ctx context.Context, store storage.Store, id string, trials int) error {
	if err := Erase(ctx, store, id); err != nil {
		return err
	}
	err := parallel.Each(ctx, trialIDs(id, trials), func(ctx context.Context, trial string) error {
		return store.Remove(ctx, jobdir.Job(trial))
	})
	if err != nil {
		return err
	}
	return store.Remove(ctx, jobdir.Job(id))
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
