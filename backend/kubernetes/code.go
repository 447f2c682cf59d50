package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"path"

	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/job"
)

// maxInline is the most packed code that travels in Secrets.
const maxInline = 4 * job.MiB

var errTooLarge = errors.New("too large")

type boundedBuffer struct {
	data []byte
	room int
	full bool
}

func (b *boundedBuffer) Write(p []byte) (int, error) {
	b.full = b.full || len(b.data)+len(p) > b.room
	if b.full {
		return 0, errTooLarge
	}
	b.data = append(b.data, p...)
	return len(p), nil
}

// packCode puts small bundles in Secrets, and leaves the rest to be uploaded.
func (c *cluster) packCode(ctx context.Context, r *render.Job) error {
	room := int(maxInline)
	for _, bundle := range r.Request.Bundles {
		if _, done := r.Plan.Site.Bundles[bundle.Digest]; done {
			continue
		}
		packed := &boundedBuffer{room: room}
		var err error
		switch {
		case bundle.Pack == nil:
			packed.data, err = c.inlineBundleOf(ctx, r.Request.RetryOf, bundle.Digest)
			packed.full = packed.data == nil
		case c.storage.URI != "" && !mayTravelInline(r, bundle.Digest):
			packed.full = true
		default:
			if err = bundle.Pack(ctx, packed); packed.full {
				err = nil
			}
		}
		switch {
		case err != nil:
			return err
		case !packed.full:
			room -= len(packed.data)
			r.AddInline(bundle.Digest, packed.data)
		case c.storage.URI == "":
			return job.Errorf(job.ErrInvalid,
				"the job's code and inputs pack to more than %sB, the most that travels without storage: list large files in .stintignore, or give the target a storage (pvc://CLAIM/PATH or s3://BUCKET/PREFIX)", maxInline)
		default:
			r.Uploads = append(r.Uploads, bundle)
		}
	}
	return nil
}

// mayTravelInline is false for an input, which other jobs may share. The files' times,
// which come last, go where the rest went, so that they last as long.
func mayTravelInline(r *render.Job, digest string) bool {
	return digest == r.Request.Code.Digest || digest == r.Request.Code.Times && len(r.Uploads) == 0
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
