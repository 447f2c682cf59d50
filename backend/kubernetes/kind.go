package kubernetes

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/job"
)

// kind adapts one type of Kubernetes object that runs a job. Everything else,
// from submitting to logs and Kueue, is written once over it. All but render
// must also work on objects that others made.
type kind interface {
	info() kindInfo
	// render returns the job's object, as a value that encodes to JSON, from
	// r.objectMeta and r.podTemplate. It may change r.plan and add objects with
	// r.addChild. It refuses what the kind cannot honour, and suspends the object
	// only if r.suspended: Kueue does that by itself.
	render(r *rendering) (any, error)
	// read says what the object alone tells.
	read(o *object) (progress, error)
	// podSelector returns a label selector for the object's pods.
	podSelector(o *object) string
	// place says which replica one of those pods is.
	place(o *object, pod *corev1.Pod) placement
	// suspend stops the object's pods, or lets them start. It is not used under Kueue.
	suspend(ctx context.Context, c *cluster, o *object, suspended bool) error
	// scale sets the number of workers, or refuses.
	scale(ctx context.Context, c *cluster, o *object, workers int) error
}

type kindInfo struct {
	// name is the word for --kind.
	name          string
	group, plural string
	// versions holds those that the adapter knows, the best first.
	versions []string
	// neverResumes says that a suspend is for good, so that it serves a cancel but not a hold.
	neverResumes bool
	// operatorDecides says that the outcome is the operator's to tell, and not rank 0's.
	operatorDecides bool
}

// progress is an object's own account of itself.
type progress struct {
	// state is Starting until the controller says Running, Succeeded, Failed or
	// Cancelled, or Queued where it has a queue of its own. Pods, Kueue and
	// the agents' records refine it.
	state             job.State
	reason            job.Reason
	message           string
	suspended         bool
	started, finished *time.Time
	// gpus is how many all the replicas ask for. See [podGPUs].
	gpus int
	// queue is the operator's own queue, if it has one.
	queue string
}

// placement is a pod's part in a job.
type placement struct {
	// role is in lower case. With index it names the replica, unless the pod came from podTemplate.
	role string
	// index is the value of podOptions.indexField. It is -1 if the kind numbers no pods.
	index int
	// order sorts the roles. The first pod of the lowest is the chief.
	order int
	// container holds the job's command. The default is the first.
	container string
}

// object is a job's object, of any kind.
type object struct {
	metav1.ObjectMeta
	kind     kind
	resource resource
	// raw is its JSON. A batch Job has batch instead.
	raw   json.RawMessage
	batch *batchv1.Job
}

func newObject(k kind, r resource, raw json.RawMessage) (*object, error) {
	if r == jobResource {
		var batch batchv1.Job
		err := decodeBody(raw, &batch)
		return batchObject(&batch), err
	}
	var head struct{ Metadata metav1.ObjectMeta }
	err := decodeBody(raw, &head)
	return &object{ObjectMeta: head.Metadata, kind: k, resource: r, raw: raw}, err
}

func batchObject(batch *batchv1.Job) *object {
	return &object{ObjectMeta: batch.ObjectMeta, kind: batchJob{}, resource: jobResource, batch: batch}
}

func (o *object) decode(into any) error { return json.Unmarshal(o.raw, into) }

func (o *object) path() string { return o.resource.path(o.Namespace, o.Name) }

func (o *object) ownerReference() metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: o.resource.apiVersion(), Kind: o.resource.Kind, Name: o.Name, UID: o.UID}
}

func kindNamed(name string) (kind, error) {
	var names []string
	for _, k := range kinds {
		if name == "" || strings.EqualFold(k.info().name, name) {
			return k, nil
		}
		names = append(names, k.info().name)
	}
	return nil, job.Errorf(job.ErrInvalid, "unknown kind %q: use one of %s", name, strings.Join(names, ", "))
}

// resourceOf returns the resource that serves a kind, or says what is missing.
func (c *cluster) resourceOf(ctx context.Context, k kind) (resource, error) {
	if k == (batchJob{}) {
		return jobResource, nil
	}
	info := k.info()
	r, ok, err := c.catalog.require(ctx, info.group, info.plural, info.versions...)
	if !ok && err == nil {
		err = job.Errorf(job.ErrUnsupported,
			"kind %s needs the CRD %s.%s (%s), which this cluster does not have: install its operator, or use --kind job, which needs none",
			info.name, info.plural, info.group, strings.Join(info.versions, " or "))
	}
	return r, err
}

func timeOf(t *metav1.Time) *time.Time {
	if t.IsZero() {
		return nil
	}
	return new(t.UTC())
}
