package slurm

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/ssh"
	"github.com/stintml/stint/job"
)

// Prune implements [driver.Pruner]. It removes unused agents and bundles, and what interrupted uploads and removals left.
func (c *cluster) Prune(ctx context.Context, options driver.PruneOptions) (deleted, spared []string, err error) {
	if options.DryRun {
		return nil, nil, nil
	}
	return nil, nil, lifecycle.Collection{List: listOwnFiles, Unused: c.unused, MinAge: time.Hour}.Run(ctx, c.store)
}

// listOwnFiles leaves out what a user keeps in folders that happen to have the same names as stint's.
func listOwnFiles(ctx context.Context, store storage.Store) ([]string, error) {
	var own []string
	for _, dir := range ssh.Folders {
		children, err := store.Children(ctx, dir)
		if err != nil {
			return nil, err
		}
		for _, child := range children {
			name := path.Join(dir, child)
			digest, _, _ := strings.Cut(child, ".")
			isBundle := len(digest) >= 32 && name == jobdir.Bundle(digest)
			isJob := dir == jobdir.JobsDir && job.ValidID(child)
			if isBundle || isJob || strings.HasPrefix(name, ssh.AgentPrefix) || strings.HasPrefix(name, ssh.UploadPrefix) {
				own = append(own, name)
			}
		}
	}
	return own, nil
}

func (c *cluster) unused(ctx context.Context, store storage.Store, names []string) ([]string, error) {
	used, err := c.inUse(ctx)
	if err != nil {
		return nil, err
	}
	var unused []string
	for _, name := range names {
		isJob := path.Dir(name) == jobdir.JobsDir
		switch {
		case used[name], isJob && used[jobdir.Job(parentID(path.Base(name)))]:
		case !isJob || isLeftOver(ctx, store, name):
			unused = append(unused, name)
		}
	}
	return unused, nil
}

// isLeftOver reports whether dir is known to be a job's folder that has lost its job record.
func isLeftOver(ctx context.Context, store storage.Store, dir string) bool {
	children, _ := store.Children(ctx, dir) // what cannot be listed is kept
	wasJob := slices.Contains(children, jobdir.PlanFile) || slices.Contains(children, jobdir.AttemptsDir)
	return wasJob && !slices.Contains(children, slurmjob.EntryFile)
}

// inUse returns the jobs' folders, the files that their records name, and this stint's own agent.
func (c *cluster) inUse(ctx context.Context) (map[string]bool, error) {
	login, err := c.store.Login(ctx)
	if err != nil {
		return nil, err
	}
	used := map[string]bool{}
	if agent, err := c.store.FindAgent(login.Arch); err == nil {
		used[agent.Name] = true
	}
	folders, err := slurmjob.Read(ctx, c.store, entryFile("*"))
	for id, folder := range folders {
		if errors.Is(folder.Err, job.ErrUnsupported) {
			return nil, folder.Err // only a later stint knows what this job needs
		}
		used[jobdir.Job(id)] = true
		if folder.Entry != nil {
			for _, name := range append(folder.Entry.Bundles, folder.Entry.Agent) {
				used[name] = true
			}
		}
	}
	return used, err
}
