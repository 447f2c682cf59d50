package cloud

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"strconv"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// Stage uploads a job's plan, the bundles and agents that the tree lacks, and its secrets
// if it has any. The driver has made sure that the ID is free. [Remove] undoes it.
func Stage(ctx context.Context, store storage.Store, req *driver.Request, p *plan.Plan, agents ...Agent) error {
	encoded, err := storedPlan(p, agents).Encode()
	if err != nil {
		return err
	}
	// The plan goes first, because it is what keeps Collect from the bundles and agents.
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
		if err := putOnce(ctx, store, jobdir.Bundle(bundle.Digest), pack); err != nil {
			return err
		}
	}
	for _, agent := range agents {
		if err := agent.upload(ctx, store); err != nil {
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
	return parallel.Each(ctx, privateFiles(p), func(ctx context.Context, name string) error {
		return store.Put(ctx, name, bytes.NewReader(private))
	})
}

func privateFiles(p *plan.Plan) []string {
	if p.Spec.Sweep == nil || !p.Site.ErasePrivateEarly {
		return []string{PrivateFile(p.Spec.ID)}
	}
	names := make([]string, p.Spec.Sweep.Len())
	for i := range names {
		names[i] = TrialPrivateFile(p.Spec.ID, strconv.Itoa(i))
	}
	return names
}

func storedPlan(p *plan.Plan, agents []Agent) *plan.Plan {
	stored := *p
	stored.Version = plan.Version
	for _, agent := range agents {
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
