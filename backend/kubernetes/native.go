package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/naming"
	"github.com/stintml/stint/job"
)

// coreResources are those of the core group that may come with a job. The catalog has the other groups.
var coreResources = []resource{
	configMapResource, secretResource, serviceResource, claimResource,
	{Version: "v1", Plural: "serviceaccounts", Kind: "ServiceAccount"},
}

// renderNative returns a user's manifest as it is, but for the labels that tie its objects
// together. Its job has no agent, and is known by its object's name.
func (c *cluster) renderNative(ctx context.Context, req *driver.Request) (driver.Submission, error) {
	file := req.Spec.Native
	objects, err := readNative(file)
	if err != nil {
		return nil, err
	}
	s := &submission{cluster: c}
	resources := make([]resource, len(objects))
	var main *nativeObject
	for i, o := range objects {
		var k kind
		if resources[i], k, err = c.identify(ctx, o); err != nil {
			return nil, err
		} else if k != nil && main != nil {
			return nil, o.errorf(job.ErrInvalid, "this is a second job, after that at %s: give each a file of its own", main.where)
		} else if k != nil {
			main, s.kind = o, k
		}
	}
	if main == nil {
		return nil, job.Errorf(job.ErrUnsupported, "%s holds no job that stint knows: a batch/v1 Job, PyTorchJob, TFJob, MPIJob, TrainJob, "+
			"Volcano Job, TrainingJob, SparkApplication or HyperPodPyTorchJob", file.Source)
	}
	if err := applyToNative(req.Spec, main, s.kind); err != nil {
		return nil, err
	}
	s.namespace = cmp.Or(c.target.Namespace, main.GetNamespace(), c.api.namespace())
	stem := naming.NewID()
	for i, o := range objects {
		m, err := nativeManifest(o, resources[i], s.namespace, stem)
		if err != nil {
			return nil, err
		}
		if o == main {
			s.main = m
			continue
		}
		if m.resource == claimResource {
			c.target.Notify("the claim " + o.GetName() + " belongs to this job, and is deleted with it")
		}
		s.children = append(s.children, m)
	}
	return s, c.rehearseNative(ctx, s, main)
}

// identify returns an object's resource and, if it is a job, its kind.
func (c *cluster) identify(ctx context.Context, o *nativeObject) (resource, kind, error) {
	typed := o.GroupVersionKind()
	matches := func(r resource) bool { return r.Group == typed.Group && r.Kind == typed.Kind }
	exact := func(r resource) bool { return matches(r) && r.Version == typed.Version }
	served := slices.Concat(coreResources, []resource{jobResource})
	// The second look is for a CRD that was installed a moment ago.
	for _, age := range []time.Duration{catalogLifetime, time.Second} {
		if typed.Group != "" && !slices.ContainsFunc(served, exact) {
			var err error
			if served, err = c.catalog.resources(ctx, age); err != nil {
				return resource{}, nil, err
			}
		}
	}
	if i := slices.IndexFunc(served, exact); i >= 0 {
		r := served[i]
		if r.ClusterWide {
			return r, nil, o.errorf(job.ErrUnsupported, "a %s is in no namespace, so it cannot belong to a job: create it with kubectl", r.Kind)
		}
		for _, k := range kinds {
			if info := k.info(); info.group == r.Group && info.plural == r.Plural {
				return r, k, nil
			}
		}
		return r, nil, nil
	}
	if i := slices.IndexFunc(served, matches); i >= 0 {
		return resource{}, nil, o.errorf(job.ErrUnsupported, "this cluster serves %s as %s, not %s: port the manifest to that version",
			typed.Kind, served[i].apiVersion(), o.GetAPIVersion())
	}
	if typed.Group == "" {
		return resource{}, nil, o.errorf(job.ErrUnsupported, "a %s cannot come with a job: create it with kubectl", typed.Kind)
	}
	return resource{}, nil, o.errorf(job.ErrUnsupported, "a %s needs the CRD %ss.%s, which this cluster does not have: install its operator, "+
		"or describe the job in a stint job file, which needs none", typed.Kind, strings.ToLower(typed.Kind), typed.Group)
}

// applyToNative sets the name, labels and queue that were given beside the manifest, and refuses anything else.
func applyToNative(spec job.Spec, main *nativeObject, k kind) error {
	if spec.ID != "" && spec.Name != "" && spec.ID != spec.Name {
		return job.Errorf(job.ErrInvalid, "a manifest's name is also its ID: give --name or --id, not both")
	}
	if name := cmp.Or(spec.ID, spec.Name); name != "" {
		main.SetName(name)
	}
	labels := merged(main.GetLabels(), spec.Labels)
	if _, own := k.(ownQueues); own && spec.Queue != "" {
		if err := unstructured.SetNestedField(main.Object, spec.Queue, "spec", "queue"); err != nil {
			return main.errorf(job.ErrInvalid, "%w", err)
		}
	} else if spec.Queue != "" {
		labels[labelQueue] = spec.Queue
	}
	main.SetLabels(labels)

	source := spec.Native.Source
	spec.ID, spec.Name, spec.Labels, spec.Queue = "", "", nil, ""
	var others map[string]json.RawMessage
	text, _ := json.Marshal(spec) // plain data
	if err := json.Unmarshal(text, &others); err != nil || len(others) == 0 {
		return err
	}
	return job.Errorf(job.ErrUnsupported, "%s is submitted as it is, so %s cannot apply: change the file instead",
		source, strings.Join(slices.Sorted(maps.Keys(others)), " and "))
}

func nativeManifest(o *nativeObject, r resource, namespace, stem string) (manifest, error) {
	if own := o.GetNamespace(); own != "" && own != namespace {
		return manifest{}, o.errorf(job.ErrInvalid, "this %s is for namespace %s, and the job goes to %s: make them agree", r.Kind, own, namespace)
	}
	if !isLabel(namespace) {
		return manifest{}, o.errorf(job.ErrInvalid, "%q is not the name of a namespace", namespace)
	}
	// A name made here, and not by the server, keeps a create that is sent again from making two.
	if prefix := o.GetGenerateName(); o.GetName() == "" && prefix != "" {
		o.SetName(prefix[:min(len(prefix), 58)] + stem[:5])
	}
	if o.GetName() == "" {
		return manifest{}, o.errorf(job.ErrInvalid, "this %s needs metadata.name or metadata.generateName", r.Kind)
	}
	o.SetNamespace(namespace)
	o.SetLabels(merged(map[string]string{labelManagedBy: managedBy}, o.GetLabels(), map[string]string{labelSubmission: stem}))
	if r != secretResource {
		return manifest{r, o.Object}, nil
	}
	// A dry run hides the data of a typed Secret.
	var secret corev1.Secret
	if err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(o.Object, &secret, true); err != nil {
		return manifest{}, o.errorf(job.ErrInvalid, "this is not a valid Secret: %w", err)
	}
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	for key, value := range secret.StringData {
		secret.Data[key] = []byte(value)
	}
	secret.StringData = nil
	return manifest{r, secret}, nil
}

// rehearseNative has the server judge every object before any is created.
func (c *cluster) rehearseNative(ctx context.Context, s *submission, main *nativeObject) error {
	for _, child := range s.children {
		if err := c.api.rehearse(ctx, child.resource.path(s.namespace), child, nil); err != nil {
			return fmt.Errorf("the %s that comes with the job: %w", child.resource.Kind, err)
		}
	}
	r := &rendering{kind: s.kind, resource: s.main.resource, namespace: s.namespace, queue: main.GetLabels()[labelQueue]}
	bringsQueue := slices.ContainsFunc(s.children, func(child manifest) bool { return child.resource.Kind == "LocalQueue" })
	if r.queue != "" && !bringsQueue {
		if err := c.getKueue(ctx, "localqueues", r.namespace, r.queue, nil); errors.Is(err, job.ErrNotFound) {
			return c.noSuchQueue(ctx, r)
		}
	}
	if err := c.rehearse(ctx, s, r); err != nil {
		return fmt.Errorf("%s: %w", main.where, err)
	}
	return nil
}
