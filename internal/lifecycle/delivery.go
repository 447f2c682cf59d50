package lifecycle

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// PlanFile returns the name of a job's plan in the tree.
func PlanFile(id string) string { return path.Join(jobdir.Job(id), jobdir.PlanFile) }

// Delivery is what an agent needs to find in the store.
type Delivery struct {
	Request *driver.Request
	Plan    *plan.Plan
	Agents  []Agent
}

// Upload stores the bundles and agents that the store lacks.
func (d *Delivery) Upload(ctx context.Context, store storage.Store) error {
	for _, bundle := range d.Request.Bundles {
		pack := bundle.Pack
		if pack == nil {
			pack = func(context.Context, io.Writer) error {
				return job.Errorf(job.ErrNotFound, "the code or an input of %s is no longer in storage: submit the job again", d.Request.RetryOf)
			}
		}
		if err := putOnce(ctx, store, jobdir.Bundle(bundle.Digest), pack); err != nil {
			return err
		}
	}
	for _, agent := range d.Agents {
		if err := agent.upload(ctx, store); err != nil {
			return err
		}
	}
	return nil
}

// Stage stores the plan and any secrets. The plan is what keeps [Collect] from removing the job's shared files.
func (d *Delivery) Stage(ctx context.Context, store storage.Store) error {
	encoded, err := d.storedPlan().Encode()
	if err != nil {
		return err
	}
	if err := store.Put(ctx, PlanFile(d.Request.Spec.ID), bytes.NewReader(encoded)); err != nil {
		return err
	}
	if len(d.Request.Secrets) == 0 {
		return nil
	}
	return parallel.Each(ctx, secretsFiles(d.Plan), func(ctx context.Context, name string) error {
		return jobdir.WriteJSON(ctx, store, name, plan.Private{Secrets: d.Request.Secrets})
	})
}

func (d *Delivery) storedPlan() *plan.Plan {
	stored := *d.Plan
	stored.Version = plan.Version
	for _, agent := range d.Agents {
		stored.Agents = append(stored.Agents, agent.Name)
	}
	return &stored
}

// putOnce stores what write makes under a name that identifies it, unless that is there already.
func putOnce(ctx context.Context, store storage.Store, name string, write func(context.Context, io.Writer) error) error {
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

// Preview describes what Upload and Stage write, with the secrets' values hidden. uri locates a name in the store.
func (d *Delivery) Preview(uri func(name string) string) []Upload {
	req := d.Request
	uploads := []Upload{{uri(PlanFile(req.Spec.ID)), d.storedPlan()}}
	for _, agent := range d.Agents {
		uploads = append(uploads, Upload{uri(agent.Name), "stint's agent, unless it is there"})
	}
	for _, bundle := range req.Bundles {
		uploads = append(uploads, Upload{uri(jobdir.Bundle(bundle.Digest)), fmt.Sprintf("an archive of %d bytes of files, unless it is there", bundle.Size)})
	}
	if len(req.Secrets) > 0 {
		hidden := map[string]string{}
		for name := range req.Secrets {
			hidden[name] = "(hidden)"
		}
		for _, name := range secretsFiles(d.Plan) {
			uploads = append(uploads, Upload{uri(name), plan.Private{Secrets: hidden}})
		}
	}
	return uploads
}
