// Package cloud holds what the drivers of managed training services share. They
// keep a jobdir tree in a bucket, and read a running job's output from a log service.
package cloud

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/jobdir"
	"github.com/stintml/stint/internal/plan"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// Parallel is how many small requests a driver has under way at once.
const Parallel = 16

// Operation is one request of a dry run.
type Operation struct {
	Operation string `json:"operation"`
	Body      any    `json:"body"`
	// Uploads are made before the request.
	Uploads []Upload `json:"uploads,omitempty"`
}

// Upload is one object of a dry run.
type Upload struct {
	URI string `json:"uri"`
	// Content is the object itself, or a few words on what it is.
	Content any `json:"content"`
}

// PlanFile returns the name of a job's plan in the tree.
func PlanFile(id string) string { return path.Join(jobdir.Job(id), jobdir.PlanFile) }

// PrivateFile returns the name of a job's secrets. They have a folder of their
// own, so that a bucket's policy can guard them and expire them.
func PrivateFile(id string) string { return path.Join("secrets", id+".json") }

// Uploads describes what [Stage] writes, with the secrets' values hidden. uri locates a name in the tree.
func Uploads(req *driver.Request, p *plan.Plan, uri func(name string) string) []Upload {
	shown := *p
	shown.Version = plan.Version
	uploads := []Upload{{uri(PlanFile(req.Spec.ID)), &shown}}
	for _, bundle := range req.Bundles {
		uploads = append(uploads, Upload{uri(jobdir.Bundle(bundle.Digest)), fmt.Sprintf("an archive of %d bytes of files, unless it is there", bundle.Size)})
	}
	if len(req.Secrets) > 0 {
		hidden := map[string]string{}
		for name := range req.Secrets {
			hidden[name] = "(hidden)"
		}
		uploads = append(uploads, Upload{uri(PrivateFile(req.Spec.ID)), plan.Private{Secrets: hidden}})
	}
	return uploads
}

// Stage uploads a job's plan, the bundles that the tree lacks, and its secrets if
// it has any. The driver has made sure that the ID is free. [Remove] undoes it.
func Stage(ctx context.Context, store storage.Store, req *driver.Request, p *plan.Plan) error {
	encoded, err := p.Encode()
	if err != nil {
		return err
	}
	// The plan goes first, because it is what keeps Collect from the bundles.
	if err := store.Put(ctx, PlanFile(req.Spec.ID), bytes.NewReader(encoded)); err != nil {
		return err
	}
	for _, bundle := range req.Bundles {
		pack := bundle.Pack
		if pack == nil {
			pack = func(context.Context, io.Writer) error {
				return job.Errorf(job.ErrNotFound, "the code or an input of %s is no longer in storage: submit the job again", req.RetryOf)
			}
		}
		if err := PutOnce(ctx, store, jobdir.Bundle(bundle.Digest), pack); err != nil {
			return err
		}
	}
	if len(req.Secrets) == 0 {
		return nil
	}
	private, err := json.Marshal(plan.Private{Secrets: req.Secrets})
	if err != nil {
		return err
	}
	return store.Put(ctx, PrivateFile(req.Spec.ID), bytes.NewReader(private))
}

// PutOnce stores what write makes under a name that identifies it, unless that is there already.
func PutOnce(ctx context.Context, store storage.Store, name string, write func(context.Context, io.Writer) error) error {
	if exists, err := storage.Exists(ctx, store, name); exists || err != nil {
		return err
	}
	r, w := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := write(ctx, w)
		w.CloseWithError(err)
		written <- err
	}()
	putErr := store.Put(ctx, name, r)
	r.Close()
	if err := <-written; err != nil && !errors.Is(err, io.ErrClosedPipe) {
		return err
	}
	return putErr
}

// Erase removes the secrets of a job or sweep.
func Erase(ctx context.Context, store storage.Store, id string) error {
	return store.Remove(ctx, PrivateFile(id))
}

// Remove deletes all that the tree holds for one job, or for a sweep and its trials.
func Remove(ctx context.Context, store storage.Store, id string, trials int) error {
	if err := Erase(ctx, store, id); err != nil {
		return err
	}
	group, removing := errgroup.WithContext(ctx)
	group.SetLimit(Parallel)
	for i := range trials {
		group.Go(func() error { return store.Remove(removing, jobdir.Job(job.TrialID(id, i))) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return store.Remove(ctx, jobdir.Job(id))
}

// Collect removes the bundles that no plan names.
func Collect(ctx context.Context, store storage.Store) error {
	bundles, err := store.List(ctx, jobdir.BundlesDir)
	if err != nil || len(bundles) == 0 {
		return err
	}
	used, read := map[string]bool{}, map[string]bool{}
	// The second pass is short, and finds the jobs that were submitted during the first.
	for range 2 {
		if err := noteBundles(ctx, store, used, read); err != nil {
			return err
		}
	}
	for _, bundle := range bundles {
		if !used[bundle.Name] && strings.HasSuffix(bundle.Name, ".tar.zst") {
			if err := store.Remove(ctx, bundle.Name); err != nil {
				return err
			}
		}
	}
	return nil
}

func noteBundles(ctx context.Context, store storage.Store, used, read map[string]bool) error {
	ids, err := store.Children(ctx, jobdir.JobsDir)
	if err != nil {
		return err
	}
	plans := make([]*plan.Plan, len(ids))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(Parallel)
	for i, id := range ids {
		if _, _, isTrial := job.SplitTrialID(id); isTrial || read[id] {
			continue
		}
		group.Go(func() error {
			data, err := storage.ReadFile(ctx, store, PlanFile(id))
			if errors.Is(err, fs.ErrNotExist) {
				return nil
			} else if err == nil {
				plans[i], err = plan.Decode(data)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("cannot tell which bundles are in use: %w", err)
	}
	for i, p := range plans {
		if p != nil {
			read[ids[i]], used[jobdir.Bundle(p.Code.Digest)] = true, true
			for _, digest := range p.Code.Inputs {
				used[jobdir.Bundle(digest)] = true
			}
		}
	}
	return nil
}
