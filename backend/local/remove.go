package local

import (
	"context"
	"errors"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/backend/local/internal/jobdb"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// draftLife is how long a bundle that is being packed may go unwritten before it counts as abandoned.
const draftLife = time.Hour

func (d *localDriver) Delete(ctx context.Context, id string) error {
	trials := 0
	err := d.withJob(ctx, id, readOnly, func(tx *jobdb.Tx, j *jobdb.JobRecord) error {
		if j.Sweep != nil {
			trials = j.Sweep.Total
		}
		return checkRemovable(tx, j)
	})
	if err != nil {
		return err
	}
	// The files go first, which frees space on a full disk. If this is cut short, the job can be removed again.
	if err := lifecycle.Remove(ctx, d.tree, id, trials); err != nil {
		return err
	}
	var bundles []string
	err = d.withJob(ctx, id, write, func(tx *jobdb.Tx, j *jobdb.JobRecord) error {
		err := checkRemovable(tx, j)
		if err == nil {
			bundles = tx.Remove(id)
		}
		return err
	})
	if err != nil || len(bundles) == 0 {
		return err
	}
	return d.collect(ctx, bundles, nil)
}

func checkRemovable(tx *jobdb.Tx, j *jobdb.JobRecord) error {
	if !j.State.Final() {
		return job.Errorf(job.ErrState, "job %s is %s: cancel it first", j.ID, j.State)
	}
	for _, user := range tx.Users(jobdb.UsesCheckpoints, j.ID) {
		if !user.State.Final() {
			return job.Errorf(job.ErrState, "job %s resumes from the checkpoints of %s: wait for it to end, or cancel it", user.ID, j.ID)
		}
	}
	return nil
}

func (d *localDriver) Prune(ctx context.Context, options driver.PruneOptions) (deleted, spared []string, err error) {
	if options.DryRun {
		return nil, nil, nil
	}
	if db, err := d.database(ctx); db == nil {
		return nil, nil, err
	}
	digests, errBundles := d.listBundles()
	ids, errPrivate := d.tree.Children(ctx, jobdb.PrivateDir)
	return nil, nil, errors.Join(errBundles, errPrivate, d.collect(ctx, digests, ids), d.collectAgentFiles(ctx))
}

func (d *localDriver) PruneCache(ctx context.Context, options driver.CachePruneOptions) (int, error) {
	return lifecycle.PruneCache(ctx, d.tree, options)
}

// listBundles returns the digests of the stored bundles. It removes abandoned drafts on the way.
func (d *localDriver) listBundles() (digests []string, _ error) {
	files, err := os.ReadDir(d.folder.Path(jobdir.BundlesDir))
	for _, file := range files {
		digest, _, _ := strings.Cut(file.Name(), ".")
		if file.Name() == path.Base(jobdir.Bundle(digest)) {
			digests = append(digests, digest)
		} else if info, err := file.Info(); err == nil && strings.HasPrefix(file.Name(), draftPrefix) && time.Since(info.ModTime()) > draftLife {
			_ = d.folder.Remove(jobdir.BundlesDir, file.Name()) // the next prune tries again
		}
	}
	return digests, err
}

// collect removes those of the bundles and private files that no job needs. It holds the database's
// write lock, as a submit does while it claims them, so it removes nothing that a submit counts on.
func (d *localDriver) collect(ctx context.Context, digests, ids []string) error {
	db, err := d.database(ctx)
	if db == nil {
		return err
	}
	var removed []string
	err = db.UpdateUnlessFull(ctx, func(tx *jobdb.Tx) (failed error) {
		for _, digest := range digests {
			if tx.Unused(jobdb.UsesBundle, digest) {
				removed = append(removed, digest)
				failed = errors.Join(failed, d.folder.Remove(jobdir.Bundle(digest)))
			}
		}
		for _, id := range ids {
			j, err := tx.Get(id)
			ended := err == nil && j.State.Final()
			if ended || errors.Is(err, job.ErrNotFound) {
				failed = errors.Join(failed, d.folder.Remove(jobdb.PrivateDir, id))
			}
		}
		return failed
	})
	for _, digest := range removed {
		err = errors.Join(err, lifecycle.RemoveCopies(ctx, d.tree, digest))
	}
	return err
}

// collectAgentFiles removes the files of agents whose scheduler was killed before it could.
func (d *localDriver) collectAgentFiles(ctx context.Context) error {
	// A file is made only after its token is in the database, so the files must be listed first.
	unused, err := d.tree.Children(ctx, jobdb.AgentsDir)
	if err != nil || len(unused) == 0 {
		return err
	}
	q, err := d.readQueue(ctx)
	if err != nil {
		return err
	}
	for _, j := range q.Jobs {
		unused = slices.DeleteFunc(unused, func(token string) bool {
			return j.Current != nil && slices.ContainsFunc(j.Current.Allocations, func(a jobdb.Allocation) bool { return a.Token == token })
		})
	}
	for _, token := range unused {
		err = errors.Join(err, d.folder.Remove(jobdb.AgentsDir, token))
	}
	return err
}
