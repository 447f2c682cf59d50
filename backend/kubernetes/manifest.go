package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/stintml/stint/backend/kubernetes/internal/kinds"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/kueue"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/native"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/merge"
	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/internal/lifecycle/checks"
	"github.com/stintml/stint/job"
)

// coreResources are those of the core group that may come with a job. Discovery gives the other groups.
var coreResources = []kube.Resource{
	kube.ConfigMaps, kube.Secrets, kube.Services, kube.Claims,
	{Version: "v1", Plural: "serviceaccounts", Kind: "ServiceAccount"},
}

// renderNative returns a user's manifest as it is, but for the labels that tie its objects
// together. Its job has no agent, and is known by its object's name.
func (c *cluster) renderNative(ctx context.Context, req *driver.Request) (driver.Submission, error) {
	file := req.Spec.Native
	objects, err := native.Read(file)
	if err != nil {
		return nil, err
	}
	// This comes before any word on missing operators, since installing one would not help.
	if !slices.ContainsFunc(objects, isKnownJob) {
		return nil, holdsNoJob(file)
	}
	s := &submission{cluster: c}
	resources := make([]kube.Resource, len(objects))
	var main *native.Object
	var kind kinds.Kind
	for i, o := range objects {
		resources[i], err = c.resourceOf(ctx, o)
		switch {
		case err != nil:
			return nil, err
		case kinds.Of(resources[i]) == nil:
		case main != nil:
			return nil, o.Errorf(job.ErrInvalid, "this is a second job, after that at %s: give each a file of its own", main.Where)
		default:
			main = o
			kind = kinds.Of(resources[i])
		}
	}
	if main == nil {
		return nil, holdsNoJob(file)
	}
	if err := applyToNative(req.Spec, main, kind); err != nil {
		return nil, err
	}
	s.namespace = cmp.Or(c.target.Namespace, main.GetNamespace(), c.api.Namespace())
	prefix := naming.NewID()
	for i, o := range objects {
		m, err := nativeManifest(o, resources[i], s.namespace, prefix)
		if err != nil {
			return nil, err
		}
		if o == main {
			s.main = m
			continue
		}
		// A claim holds what the job wrote, so it outlives the job, and serves the next run of the file.
		m.Unowned = m.Resource == kube.Claims
		if m.Unowned {
			if c.madeClaim(ctx, s.namespace, o.GetName()) {
				c.target.Notify("the claim " + o.GetName() + " is there from an earlier job, and is used as it is")
				continue
			}
			c.target.Notify(fmt.Sprintf("the claim %s stays when the job is deleted: `kubectl delete -n %s pvc %[1]s` removes it", o.GetName(), s.namespace))
		}
		s.children = append(s.children, m)
	}
	return s, c.dryRunNative(ctx, s, main)
}

func isKnownJob(o *native.Object) bool {
	typed := o.GroupVersionKind()
	return kinds.Of(kube.Resource{Group: typed.Group, Plural: strings.ToLower(typed.Kind) + "s"}) != nil
}

func holdsNoJob(file *job.Native) error {
	return job.Errorf(job.ErrUnsupported, "%s holds no job that stint knows: a batch/v1 Job, PyTorchJob, TFJob, MPIJob, TrainJob, "+
		"Volcano Job, TrainingJob, SparkApplication or HyperPodPyTorchJob; describe it in a stint job file, or create it with kubectl", file.Source)
}

// madeClaim reports whether a claim exists that came with an earlier manifest. Any other problem is reported when it is created.
func (c *cluster) madeClaim(ctx context.Context, namespace, name string) bool {
	var claim corev1.PersistentVolumeClaim
	err := c.api.Get(ctx, kube.Claims.Path(namespace, name), &claim)
	return err == nil && claim.Labels[layout.LabelSubmission] != "" && claim.DeletionTimestamp == nil
}

// resourceOf returns the resource that serves an object, or says why it cannot come with a job.
func (c *cluster) resourceOf(ctx context.Context, o *native.Object) (kube.Resource, error) {
	typed := o.GroupVersionKind()
	matches := func(r kube.Resource) bool { return r.Group == typed.Group && r.Kind == typed.Kind }
	exact := func(r kube.Resource) bool { return matches(r) && r.Version == typed.Version }
	served := slices.Concat(coreResources, []kube.Resource{kube.Jobs})
	// The second look is for a CRD that was installed a moment ago.
	for _, age := range []time.Duration{kube.DiscoveryLifetime, time.Second} {
		if typed.Group != "" && !slices.ContainsFunc(served, exact) {
			var err error
			served, err = c.api.Resources(ctx, age)
			if err != nil {
				return kube.Resource{}, err
			}
		}
	}
	if i := slices.IndexFunc(served, exact); i >= 0 {
		r := served[i]
		if r.ClusterWide {
			return r, o.Errorf(job.ErrUnsupported, "a %s is in no namespace, so it cannot belong to a job: create it with kubectl", r.Kind)
		}
		return r, nil
	}
	if i := slices.IndexFunc(served, matches); i >= 0 {
		return kube.Resource{}, o.Errorf(job.ErrUnsupported, "this cluster serves %s as %s, not %s: port the manifest to that version",
			typed.Kind, served[i].APIVersion(), o.GetAPIVersion())
	}
	if typed.Group == "" {
		return kube.Resource{}, o.Errorf(job.ErrUnsupported, "a %s cannot come with a job: create it with kubectl", typed.Kind)
	}
	return kube.Resource{}, o.Errorf(job.ErrUnsupported, "a %s needs the CRD %ss.%s, which this cluster does not have: install its operator, "+
		"or describe the job in a stint job file, which needs none", typed.Kind, strings.ToLower(typed.Kind), typed.Group)
}

// applyToNative sets the name, labels and queue that were given beside the manifest, and refuses anything else.
func applyToNative(spec job.Spec, main *native.Object, k kinds.Kind) error {
	if spec.ID != "" && spec.Name != "" && spec.ID != spec.Name {
		return job.Errorf(job.ErrInvalid, "a manifest's name is also its ID: give --name or --id, not both")
	}
	if name := cmp.Or(spec.ID, spec.Name); name != "" {
		main.SetName(name)
	}
	labels := merge.Maps(main.GetLabels(), spec.Labels)
	if k.Info().OwnQueues && spec.Queue != "" {
		if err := unstructured.SetNestedField(main.Object, spec.Queue, "spec", "queue"); err != nil {
			return main.Errorf(job.ErrInvalid, "%w", err)
		}
	} else if spec.Queue != "" {
		labels[kueue.LabelQueue] = spec.Queue
	}
	main.SetLabels(labels)

	if others := checks.FieldsBesides(spec, "", "id", "name", "labels", "queue"); len(others) > 0 {
		return job.Errorf(job.ErrUnsupported, "%s is submitted as it is, so %s cannot apply: change the file instead",
			spec.Native.Source, strings.Join(others, " and "))
	}
	return nil
}

func nativeManifest(o *native.Object, r kube.Resource, namespace, prefix string) (render.Manifest, error) {
	if own := o.GetNamespace(); own != "" && own != namespace {
		return render.Manifest{}, o.Errorf(job.ErrInvalid, "this %s is for namespace %s, and the job goes to %s: make them agree", r.Kind, own, namespace)
	}
	if !kube.IsLabel(namespace) {
		return render.Manifest{}, o.Errorf(job.ErrInvalid, "%q is not the name of a namespace", namespace)
	}
	// A name made here, and not by the server, keeps a create that is sent again from making two.
	if base := o.GetGenerateName(); o.GetName() == "" && base != "" {
		o.SetName(base[:min(len(base), 58)] + prefix[:5])
	}
	if o.GetName() == "" {
		return render.Manifest{}, o.Errorf(job.ErrInvalid, "this %s needs metadata.name or metadata.generateName", r.Kind)
	}
	o.SetNamespace(namespace)
	o.SetLabels(merge.Maps(map[string]string{layout.LabelManagedBy: layout.ManagedBy}, o.GetLabels(), map[string]string{layout.LabelSubmission: prefix}))
	if r != kube.Secrets {
		return render.Manifest{Resource: r, Body: o.Object}, nil
	}
	// A dry run hides the data of a typed Secret.
	var secret corev1.Secret
	if err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(o.Object, &secret, true); err != nil {
		return render.Manifest{}, o.Errorf(job.ErrInvalid, "this is not a valid Secret: %w", err)
	}
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	for key, value := range secret.StringData {
		secret.Data[key] = []byte(value)
	}
	secret.StringData = nil
	return render.Manifest{Resource: r, Body: secret}, nil
}

// dryRunNative has the server validate every object before any is created.
func (c *cluster) dryRunNative(ctx context.Context, s *submission, main *native.Object) error {
	for _, child := range s.children {
		if err := c.api.DryRun(ctx, child.Resource.Path(s.namespace), child, nil); err != nil {
			return fmt.Errorf("the %s that comes with the job: %w", child.Resource.Kind, err)
		}
	}
	queue := main.GetLabels()[kueue.LabelQueue]
	bringsQueue := slices.ContainsFunc(s.children, func(child render.Manifest) bool { return child.Resource.Kind == "LocalQueue" })
	if queue != "" && !bringsQueue {
		if _, err := c.kueue.Choose(ctx, s.namespace, queue); err != nil {
			return err
		}
	}
	if err := s.dryRun(ctx, queue); err != nil {
		return fmt.Errorf("%s: %w", main.Where, err)
	}
	return nil
}
