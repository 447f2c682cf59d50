package slurm

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/job"
)

// Delete implements [driver.Driver].
func (c *cluster) Delete(ctx context.Context, id string) error {
	f, err := c.afresh(ctx, id)
	if err != nil {
		return err
	}
	// No cluster can ever confirm the end of a job that recorded none, so the caller's word is taken for it.
	if doubt := f.doubt(); doubt != nil && doubt.Reason != job.ReasonUnknownCluster {
		return refuseInDoubt(id, doubt)
	}
	if len(f.live()) > 0 {
		if err := c.cancelCopies(ctx, id, ""); err != nil {
			return err
		}
	}
	return c.link.persist(ctx, func(at *login) error {
		// The entry goes first, so that a batch step that is still ending writes nothing more.
		if err := errors.Join(at.Remove(ctx, slurmjob.File(id, slurmjob.PrivateFile)), at.Remove(ctx, slurmjob.File(id, slurmjob.EntryFile))); err != nil {
			return err
		}
		names, err := at.Children(ctx, jobdir.JobsDir)
		for _, name := range names {
			if err == nil && (name == id || strings.HasPrefix(name, id+".")) {
				err = at.Remove(ctx, jobdir.Job(name))
			}
		}
		return err
	})
}

// Collect implements [driver.Driver].
func (c *cluster) Collect(ctx context.Context) error {
	return c.link.persist(ctx, func(at *login) error {
		// Listed before the entries are read, so that whatever a submit adds meanwhile is not among them.
		var candidates []string
		for _, dir := range privateFolders {
			names, err := at.Children(ctx, dir)
			if err != nil {
				return err
			}
			for _, name := range names {
				candidates = append(candidates, path.Join(dir, name))
			}
		}
		used, err := c.inUse(ctx, at)
		if err != nil {
			return err
		}
		for _, name := range slices.DeleteFunc(candidates, func(name string) bool { return used[name] || !isOurs(name) }) {
			if top, _, isTrial := job.SplitTrialID(name); isTrial && used[top] {
				continue
			}
			if err := removeIfStale(ctx, at, name); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c *cluster) inUse(ctx context.Context, at *login) (map[string]bool, error) {
	folders, err := slurmjob.ReadEntries(ctx, at, "")
	if err != nil {
		return nil, err
	}
	used := map[string]bool{}
	for id, folder := range folders {
		if errors.Is(folder.Err, job.ErrUnsupported) {
			return nil, folder.Err // what a later stint's job needs cannot be told
		}
		used[jobdir.Job(id)] = true
		if folder.Entry != nil {
			for _, name := range append(folder.Entry.Bundles, folder.Entry.Agent) {
				used[name] = true
			}
		}
	}
	if _, agent, err := c.agentFor(at.arch); err == nil {
		used[agent] = true
	}
	return used, nil
}

// isOurs spares what a user keeps in folders that happen to have the same names as stint's.
func isOurs(name string) bool {
	switch dir, base := path.Split(name); path.Clean(dir) {
	case slurmjob.AgentsDir:
		return strings.HasPrefix(base, "stint-agent-")
	case slurmjob.UploadsDir:
		return strings.HasPrefix(base, uploadPrefix)
	case jobdir.BundlesDir:
		digest, _, _ := strings.Cut(base, ".")
		return len(digest) >= 32 && name == jobdir.Bundle(digest)
	}
	return job.ValidID(path.Base(name))
}

// removeIfStale spares what a submit that is under way may be about to use.
func removeIfStale(ctx context.Context, at *login, name string) error {
	const youth = time.Hour
	entry, err := at.Stat(ctx, name)
	if err != nil || time.Since(entry.ModTime) < youth {
		return unlessMissing(err)
	}
	if entry.Mode.IsDir() {
		inside, err := at.Children(ctx, name)
		if err != nil || !slices.Contains(inside, jobdir.PlanFile) && !slices.Contains(inside, jobdir.AttemptsDir) || slices.Contains(inside, slurmjob.EntryFile) {
			return err
		}
	} else if path.Dir(name) == jobdir.JobsDir {
		return nil
	}
	return at.Remove(ctx, name)
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
