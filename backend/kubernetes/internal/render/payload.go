package render

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/internal/base/merge"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// AddInline carries a packed bundle in Secrets.
func (r *Job) AddInline(digest string, packed []byte) {
	if r.Plan.Site.Bundles == nil {
		r.Plan.Site.Bundles = map[string][]string{}
	}
	r.InlineSize += len(packed)
	for part := range slices.Chunk(packed, kube.PartSize) {
		key := "code-" + strconv.Itoa(len(r.codeSecrets))
		r.addSecret("-"+key, map[string][]byte{key: part})
		r.codeSecrets = append(r.codeSecrets, r.Prefix+"-"+key)
		r.Plan.Site.Bundles[digest] = append(r.Plan.Site.Bundles[digest], path.Join(layout.InputDir, key))
	}
}

func (r *Job) addSecret(suffix string, data map[string][]byte) {
	r.AddChild(kube.Secrets, corev1.Secret{ObjectMeta: r.ChildMeta(suffix), Immutable: new(true), Data: data})
}

// AddPayload adds the plan, the receipt, the secrets and the mounted files.
func (r *Job) AddPayload() error {
	encoded, err := r.Plan.Encode()
	if err != nil {
		return err
	}
	if len(encoded) > kube.PartSize {
		return job.Errorf(job.ErrInvalid, "the job's command, environment and trials take %d bytes, and Kubernetes holds %d: move the bulk into a file", len(encoded), kube.PartSize)
	}
	config := corev1.ConfigMap{ObjectMeta: r.ChildMeta(""), Data: map[string]string{layout.KeyPlan: string(encoded)}}
	if r.Plan.Spec.Output != r.Spec.Output {
		config.Data[layout.KeyOutput] = r.Spec.Output
	}
	r.AddChild(kube.ConfigMaps, config)
	if r.NeedsReceipt {
		r.addReceipt(config.Data)
	}

	if len(r.Request.Secrets) > 0 {
		private, _ := json.Marshal(plan.Private{Secrets: r.Request.Secrets}) // plain data
		r.addSecret(layout.PrivateSuffix, map[string][]byte{layout.KeyPrivate: private})
	}

	files := map[string][]byte{}
	room := kube.PartSize
	for i, m := range r.Options.Mounts {
		if m.File == "" {
			continue
		}
		name := m.File
		if !filepath.IsAbs(name) {
			name = filepath.Join(cmp.Or(r.Spec.Workdir, r.Request.Code.Folder), name)
		}
		content, err := readAtMost(name, room)
		if err != nil {
			return job.Errorf(job.ErrInvalid, "kubernetes.mounts: %w", err)
		}
		files[fileKey(i)] = content
		room -= len(content)
	}
	if len(files) > 0 {
		r.addSecret(layout.FilesSuffix, files)
	}
	return nil
}

func (r *Job) addReceipt(planData map[string]string) {
	receipt := layout.Receipt{Version: layout.Version, ID: r.Spec.ID, Kind: r.KindName, Trials: r.Spec.Sweep.Len(), Storage: r.target.Storage.URI}
	if r.target.Storage.Claim != "" {
		receipt.Pod = job.Spec{Image: r.Spec.ResolvedRoles()[0].Image, Kubernetes: helperOptions(r.Options)}
	}
	text, _ := json.Marshal(receipt) // plain data
	meta := r.ChildMeta(layout.ReceiptSuffix)
	meta.Labels[layout.LabelPart] = layout.PartReceipt
	meta.Annotations = map[string]string{layout.AnnotationJob: r.jobRecord(), layout.AnnotationSubmitting: "true"}
	data := merge.Maps(planData, map[string]string{layout.KeyReceipt: string(text)})
	r.Children = append(r.Children, Manifest{Resource: kube.ConfigMaps, Body: corev1.ConfigMap{ObjectMeta: meta, Data: data}, Unowned: true})
}

func readAtMost(name string, limit int) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	if len(content) > limit {
		return nil, fmt.Errorf("with %s the mounted files pass %d bytes: use --input for it", name, kube.PartSize)
	}
	return content, err
}
