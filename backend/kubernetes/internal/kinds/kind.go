// Package kinds has an adapter for each type of object that runs a job: the batch/v1 Job and
// those of the operators.
package kinds

import (
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/job"
)

// Kind adapts one type of Kubernetes object that runs a job. Everything else,
// from submitting to logs and Kueue, is written once over it. All but Render
// must also work on objects that stint did not make.
type Kind interface {
	Info() Info
	// Render returns the job's object, as a value that encodes to JSON, from
	// r.ObjectMeta and r.PodTemplate. It may change r.Plan and add objects with
	// r.AddChild. It refuses what the kind cannot honour, and suspends the object
	// only if r.Suspended: Kueue does that by itself.
	Render(r *render.Job) (any, error)
	// Read returns the status that the object itself reports.
	Read(o *Object) (Progress, error)
	// PodSelector returns a label selector for the object's pods.
	PodSelector(o *Object) string
	// Place says which replica one of those pods is.
	Place(o *Object, pod *corev1.Pod) Placement
	// Suspend stops the object's pods, or lets them start. It is not used under Kueue.
	Suspend(ctx context.Context, api *kube.Client, o *Object, suspended bool) error
	// Scale sets the number of workers, or refuses.
	Scale(ctx context.Context, api *kube.Client, o *Object, workers int) error
}

// Info is what sets a kind apart, as data.
type Info struct {
	// Name is the word for --kind.
	Name          string
	group, plural string
	// versions holds those that the adapter knows, the best first.
	versions []string
	// NeverResumes says that a suspend cannot be undone, so it can cancel a job but not hold one.
	NeverResumes bool
	// OperatorDecides says that the operator, and not rank 0, decides how the job has ended.
	OperatorDecides bool
	// OwnQueues says that the operator, and not Kueue, is given the job's queue.
	OwnQueues bool
	// asksKueue says that the operator deals with Kueue itself, and need not suspend a job as it is admitted.
	asksKueue bool
}

// Progress is the status that a job's object reports.
type Progress struct {
	// State is Starting until the controller says Running, Succeeded, Failed or
	// Cancelled, or Queued where it has a queue of its own. Pods, Kueue and
	// the agents' records refine it.
	State             job.State
	Reason            job.Reason
	Message           string
	Suspended         bool
	Started, Finished *time.Time
	// GPUs is how many all the replicas ask for. See [kube.PodGPUs].
	GPUs int
	// Queue is the operator's own queue, if it has one.
	Queue string
}

// setState also sets the reason that goes with a failed or cancelled job.
func (p *Progress) setState(state job.State, finished *metav1.Time) {
	p.State = state
	switch state {
	case job.Failed:
		p.Reason = job.ReasonError
	case job.Cancelled:
		p.Reason = job.ReasonCancelled
	}
	if state.Final() {
		p.Finished = kube.TimeOf(finished)
	}
}

// Placement is a pod's part in a job.
type Placement struct {
	// Role is in lower case. With Index it names the replica, unless the pod came from PodTemplate.
	Role string
	// Index is the value of render.PodOptions.IndexField. It is -1 if the kind numbers no pods.
	Index int
	// Order sorts the roles. The first pod of the lowest is rank 0.
	Order int
	// Container holds the job's command. The default is the first.
	Container string
}

// Default is the batch/v1 Job, which needs no operator.
var Default Kind = batchJob{}

// all lists every kind, the default one first.
var all = []Kind{
	Default,
	pytorchJob{},
	tfJob{},
	mpiJob{},
	trainJob{},
	volcanoJob{},
	etJob{},
	sparkApplication{},
	hyperPodJob{},
}

// Of returns the kind that a resource serves, or nil.
func Of(r kube.Resource) Kind {
	for _, k := range all {
		if info := k.Info(); info.group == r.Group && info.plural == r.Plural {
			return k
		}
	}
	return nil
}

func Named(name string) (Kind, error) {
	var names []string
	for _, k := range all {
		if name == "" || strings.EqualFold(k.Info().Name, name) {
			return k, nil
		}
		names = append(names, k.Info().Name)
	}
	return nil, job.Errorf(job.ErrInvalid, "unknown kind %q: use one of %s", name, strings.Join(names, ", "))
}

// Check refuses what is meant for another kind.
func Check(r *render.Job) error {
	name := r.KindName
	for _, section := range []struct {
		field, kind string
		given       bool
	}{
		{"trainJob", "trainjob", r.Options.TrainJob != nil},
		{"volcano", "volcano", r.Options.Volcano != nil},
		{"spark", "spark", r.Options.Spark != nil},
		{"hyperPod", "hyperpod", r.Options.HyperPod != nil},
	} {
		if section.given && section.kind != name {
			return r.Refuse("does not read kubernetes.%s: remove that, or use --kind %s", section.field, section.kind)
		}
	}
	if r.Spec.Sweep != nil && name != Default.Info().Name {
		return r.Refuse("cannot run a sweep: use --kind job")
	}
	return nil
}
