package kubernetes

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/internal/plan"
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
	if b.full = b.full || len(b.data)+len(p) > b.room; b.full {
		return 0, errTooLarge
	}
	b.data = append(b.data, p...)
	return len(p), nil
}

// packCode puts small bundles in Secrets, and leaves the rest to be uploaded.
func (c *cluster) packCode(ctx context.Context, r *rendering) error {
	room := int(maxInline)
	for _, bundle := range r.request.Bundles {
		if _, done := r.plan.Site.Bundles[bundle.Digest]; done {
			continue
		}
		packed := &boundedBuffer{room: room}
		var err error
		switch {
		case bundle.Pack == nil:
			packed.data, err = c.inlineBundleOf(ctx, r.request.RetryOf, bundle.Digest)
			packed.full = packed.data == nil
		case r.storage.uri != "" && bundle.Digest != r.request.Code.Digest:
			packed.full = true // an input, which other jobs may share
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
			r.addInline(bundle.Digest, packed.data)
		case r.storage.uri == "":
			return job.Errorf(job.ErrInvalid,
				"the job's code and inputs pack to more than %sB, the most that travels without storage: list large files in .stintignore, or give the target a storage (pvc://CLAIM/PATH or s3://BUCKET/PREFIX)", maxInline)
		default:
			r.uploads = append(r.uploads, bundle)
		}
	}
	return nil
}

func (r *rendering) addInline(digest string, packed []byte) {
	if r.plan.Site.Bundles == nil {
		r.plan.Site.Bundles = map[string][]string{}
	}
	for part := range slices.Chunk(packed, partSize) {
		key := "code-" + strconv.Itoa(len(r.codeSecrets))
		r.addSecret("-"+key, map[string][]byte{key: part})
		r.codeSecrets = append(r.codeSecrets, r.stem+"-"+key)
		r.plan.Site.Bundles[digest] = append(r.plan.Site.Bundles[digest], path.Join(inputDir, key))
	}
}

func (r *rendering) addSecret(suffix string, data map[string][]byte) {
	r.addChild(secretResource, corev1.Secret{ObjectMeta: r.childMeta(suffix), Immutable: new(true), Data: data})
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
	if old.Site.Bundles[digest] == nil && v.made.Storage != c.settings.Storage {
		return nil, job.Errorf(job.ErrState, "the code of job %s is in %s, which is no longer this target's storage: submit it anew", id, v.made.Storage)
	}
	for _, file := range old.Site.Bundles[digest] {
		var secret corev1.Secret
		if err := c.api.get(ctx, secretResource.path(v.Namespace, v.stem()+"-"+path.Base(file)), &secret); err != nil {
			return nil, fmt.Errorf("reading the code of job %s: %w", id, err)
		}
		packed = append(packed, secret.Data[path.Base(file)]...)
	}
	return packed, nil
}

// addPayload adds the plan, the secrets and the mounted files.
func (r *rendering) addPayload() error {
	encoded, err := r.plan.Encode()
	if err != nil {
		return err
	}
	if len(encoded) > partSize {
		return job.Errorf(job.ErrInvalid, "the job's command, environment and trials take %d bytes, and Kubernetes holds %d: move the bulk into a file", len(encoded), partSize)
	}
	config := corev1.ConfigMap{ObjectMeta: r.childMeta(""), Data: map[string]string{keyPlan: string(encoded)}}
	if r.plan.Spec.Output != r.spec.Output {
		config.Data[keyOutput] = r.spec.Output
	}
	r.addChild(configMapResource, config)

	if len(r.request.Secrets) > 0 {
		private, err := json.Marshal(plan.Private{Secrets: r.request.Secrets})
		if err != nil {
			return err
		}
		r.addSecret(privateSuffix, map[string][]byte{keyPrivate: private})
	}

	files, room := map[string][]byte{}, partSize
	for i, m := range r.options.Mounts {
		if m.File == "" {
			continue
		}
		name := m.File
		if !filepath.IsAbs(name) {
			name = filepath.Join(cmp.Or(r.spec.Workdir, r.request.Code.Folder), name)
		}
		content, err := readAtMost(name, room)
		if err != nil {
			return job.Errorf(job.ErrInvalid, "kubernetes.mounts: %w", err)
		}
		files[fileKey(i)], room = content, room-len(content)
	}
	if len(files) > 0 {
		r.addSecret(filesSuffix, files)
	}
	return nil
}

func readAtMost(name string, limit int) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var content bytes.Buffer
	if n, err := content.ReadFrom(io.LimitReader(file, int64(limit)+1)); err != nil {
		return nil, err
	} else if n > int64(limit) {
		return nil, fmt.Errorf("with %s the mounted files pass %d bytes: use --input for it", name, partSize)
	}
	return content.Bytes(), nil
}

// readPlan returns the plan of a job that stint made, with its Spec as it was submitted.
func (c *cluster) readPlan(ctx context.Context, v *view) (*plan.Plan, error) {
	if v.made == nil {
		return nil, job.Errorf(job.ErrUnsupported, "%s was not made from a stint spec", v.id())
	}
	var config corev1.ConfigMap
	if err := c.api.get(ctx, configMapResource.path(v.Namespace, v.stem()), &config); err != nil {
		return nil, fmt.Errorf("reading the plan of job %s: %w", v.id(), err)
	}
	p, err := plan.Decode([]byte(config.Data[keyPlan]))
	if err == nil {
		p.Spec.Output = cmp.Or(config.Data[keyOutput], p.Spec.Output)
	}
	return p, err
}
