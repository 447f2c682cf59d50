package kubernetes

import (
	"context"
	"fmt"
	"io"
	"path"

	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// strategy is all that depends on where a job's files are kept. [withStorage] keeps
// them on a claim or in a bucket, and [noStorage] leaves them in the job's pods.
type strategy interface {
	// prepare tells a new job's plan where its files go, or refuses the job.
	prepare(r *render.Job) error
	// addBundle decides how a bundle of code or input reaches the pods.
	addBundle(ctx context.Context, r *render.Job, bundle driver.Bundle) error
	// layersFrom is [driver.LayerKeeper.LayersFrom].
	layersFrom() int64
	// checkID fails if an earlier job's files are stored under the new job's ID.
	checkID(ctx context.Context, r *render.Job) error
	// stage runs before the job's object is created. If the submit fails, undo is called unless it is nil.
	stage(ctx context.Context, r *render.Job) (undo func(context.Context) error, err error)
	// commit runs after the job's object was created.
	commit(ctx context.Context, r *render.Job) error

	// outlivesPods reports whether a job's logs and files can be read once its pods and its object are gone.
	outlivesPods() bool
	// readTree calls read with the job tree that outlives the pods. It does nothing if there is none.
	readTree(ctx context.Context, v *view.Job, read func(jobdir.Reader) error) error
	// listFiles lists a job's results or checkpoints from wherever they are newest.
	listFiles(ctx context.Context, v *view.Job, set driver.FileSet) ([]job.File, error)
	// annotate writes annotations to each object that stands for the job.
	annotate(ctx context.Context, v *view.Job, annotations kube.Fields) error
	// afterPull runs when the user has all of a job's files.
	afterPull(ctx context.Context, v *view.Job) error

	// remove deletes what is kept for a job, apart from its object and what that owns.
	remove(ctx context.Context, v *view.Job) error
	// prune calls clean with the target's store. It does nothing if there is none, or no way to reach it.
	prune(ctx context.Context, clean func(storage.Store) error) error
	// doctor checks that new jobs can keep their files.
	doctor(ctx context.Context) job.Check
}

func (c *cluster) strategyFor(l layout.Location) strategy {
	switch {
	case l.URI == "":
		return noStorage{c}
	case l.Claim != "":
		return withStorage{c, l, claim{c, l}}
	}
	return withStorage{c, l, bucket{c, l}}
}

// strategyOf returns the strategy that a job was submitted with, which the target may since have changed.
func (c *cluster) strategyOf(v *view.Job) strategy {
	if v.Record == nil {
		return noStorage{c}
	}
	l, _ := layout.ParseStorage(v.Record.Storage) // it was checked at submit
	return c.strategyFor(l)
}

// LayersFrom implements [driver.LayerKeeper].
func (c *cluster) LayersFrom() int64 { return c.strategy.layersFrom() }

// maxInline is the most packed code that travels in Secrets.
const maxInline = 4 * job.MiB

// boundedBuffer stops the packing of a bundle as soon as it is too large.
type boundedBuffer struct {
	data []byte
	room int
	full bool
}

func (b *boundedBuffer) Write(p []byte) (int, error) {
	b.full = b.full || len(b.data)+len(p) > b.room
	if b.full {
		return 0, io.ErrShortWrite
	}
	b.data = append(b.data, p...)
	return len(p), nil
}

// addInline puts a bundle in Secrets, unless it is too large or the job that is retried had it in storage.
func (c *cluster) addInline(ctx context.Context, r *render.Job, bundle driver.Bundle) (added bool, err error) {
	packed := &boundedBuffer{room: int(maxInline) - r.InlineSize}
	if bundle.Pack == nil {
		packed.data, err = c.inlineBundleOf(ctx, r.Request.RetryOf, bundle.Digest)
	} else {
		err = bundle.Pack(ctx, packed)
	}
	if packed.full {
		return false, nil
	} else if err != nil || packed.data == nil {
		return false, err
	}
	r.AddInline(bundle.Digest, packed.data)
	return true, nil
}

// inlineBundleOf returns a bundle from another job's Secrets, or nil if that job had it in storage.
func (c *cluster) inlineBundleOf(ctx context.Context, id, digest string) (packed []byte, err error) {
	v, err := c.find(ctx, id)
	if err != nil {
		return nil, err
	}
	old, err := c.readPlan(ctx, v)
	if err != nil {
		return nil, err
	}
	if old.Site.Bundles[digest] != nil && v.Deleted() {
		return nil, job.Errorf(job.ErrState, "the code of job %s went when the cluster deleted it: submit it anew, with --resume %[1]s to go on from its files", id)
	}
	if old.Site.Bundles[digest] == nil && v.Record.Storage != c.settings.Storage {
		return nil, job.Errorf(job.ErrState, "the code of job %s is in %s, which is no longer this target's storage: submit it anew", id, v.Record.Storage)
	}
	for _, file := range old.Site.Bundles[digest] {
		var secret corev1.Secret
		if err := c.api.Get(ctx, kube.Secrets.Path(v.Namespace, v.Prefix()+"-"+path.Base(file)), &secret); err != nil {
			return nil, fmt.Errorf("reading the code of job %s: %w", id, err)
		}
		packed = append(packed, secret.Data[path.Base(file)]...)
	}
	return packed, nil
}
