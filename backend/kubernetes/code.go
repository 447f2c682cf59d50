package kubernetes

import (
	"context"
	"fmt"
	"io"
	"path"

	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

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
