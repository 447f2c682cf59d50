package kinds

import (
	"cmp"
	"context"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/job"
)

// What the operators' kinds share. Unless a kind says otherwise, its operator
// makes the pods, and the agents in them meet and run the job as they do in a batch Job.

// custom is an operator's object, to be created.
type custom[Spec any] struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     Spec              `json:"spec"`
}

// replicaSpec is a number of pods that share a template. A kind sets only the fields that its operator has.
type replicaSpec struct {
	Name        string `json:"name,omitempty"`
	Replicas    int    `json:"replicas"`
	MinReplicas int    `json:"minReplicas,omitempty"`
	MaxReplicas int    `json:"maxReplicas,omitempty"`
	Spares      int    `json:"spares,omitempty"`
	// RestartPolicy is Never or ExitCode. The others would run again a job whose agents have ended it.
	RestartPolicy corev1.RestartPolicy   `json:"restartPolicy,omitempty"`
	Template      corev1.PodTemplateSpec `json:"template"`
}

// needLauncherFramework refuses a job that has no use for a launcher and its workers.
func needLauncherFramework(r *render.Job) error {
	if !r.Spec.Framework.Traits().RemoteShell {
		return r.Refuse("needs --framework mpi, horovod or deepspeed")
	}
	return nil
}

// nameIndex returns the number that ends a pod's name, or 0.
func nameIndex(pod *corev1.Pod) int {
	index, _ := strconv.Atoi(pod.Name[strings.LastIndexByte(pod.Name, '-')+1:])
	return index
}

// placeByRole places a pod of a numbered role. A launcher is alone, and its name may end in random digits.
func placeByRole(pod *corev1.Pod, role string) Placement {
	p := Placement{Role: strings.ToLower(role), Index: nameIndex(pod), Order: 2}
	switch p.Role {
	case job.RoleLauncher:
		p.Index = 0
		p.Order = 0
	case "master", "chief", "driver":
		p.Order = 0
	case job.RoleWorker:
		p.Order = 1
	}
	return p
}

// podsAfterChief turns a number of workers into that of the pods in the second template of
// [render.Job.ChiefAndRest]. In a job that stint did not make the two are the same.
func podsAfterChief(o *Object, workers int) (int, error) {
	d, err := layout.ReadJobRecord(&o.ObjectMeta)
	if d == nil {
		return workers, err
	}
	return d.ReplicasWith(workers) - 1, nil
}

// setSpec patches an object's spec. An older operator's CRD would silently drop a field that it does not have.
func setSpec(ctx context.Context, api *kube.Client, o *Object, spec kube.Fields) error {
	err := api.Do(ctx, kube.Request{
		Method: http.MethodPatch, Path: o.Path(), Body: kube.Fields{"spec": spec},
		ContentType: "application/merge-patch+json", Query: url.Values{"fieldValidation": {"Strict"}},
	}, nil)
	if err != nil && strings.Contains(err.Error(), "unknown field") {
		return job.Errorf(job.ErrUnsupported, "this cluster's version of %s cannot do that (%w): `stint rm` ends the job", o.Resource.Kind, err)
	}
	return err
}

func cannotScale(o *Object, why string) error {
	return job.Errorf(job.ErrUnsupported, "%s %s cannot be scaled: %s", o.Resource.Kind, o.Name, why)
}

func checkRange(o *Object, workers, least, most int) error {
	tooMany := most > 0 && workers > most
	if workers < least || tooMany {
		return job.Errorf(job.ErrInvalid, "%s %s allows %d to %d workers, not %d", o.Resource.Kind, o.Name, least, most, workers)
	}
	return nil
}

// replicaSize is the part of an operator's replica spec that a list needs. It is cheap to decode.
type replicaSize struct {
	Name     string
	Replicas *int
	Template struct {
		Spec struct {
			Containers []struct {
				Resources struct{ Limits corev1.ResourceList }
			}
		}
	}
}

func (s replicaSize) count() int { return *cmp.Or(s.Replicas, new(1)) }

func (s replicaSize) gpus() (n int) {
	for _, container := range s.Template.Spec.Containers {
		n += s.count() * kube.CountGPUs(container.Resources.Limits)
	}
	return n
}

// operatorStatus is the status that most operators keep.
type operatorStatus struct {
	StartTime, CompletionTime *metav1.Time
	Conditions                []metav1.Condition
}

// progress reads the conditions. Earlier ones may stay true, so a final one wins whatever its position.
func (s operatorStatus) progress() Progress {
	p := Progress{State: job.Starting, Started: kube.TimeOf(s.StartTime)}
	for _, condition := range s.Conditions {
		if condition.Status != metav1.ConditionTrue || p.State.Final() {
			continue
		}
		finished := cmp.Or(s.CompletionTime, &condition.LastTransitionTime)
		switch condition.Type {
		case "Running":
			p.State = job.Running
		case "Restarting", "Faulted":
			p.Message = condition.Message
		case "Succeeded", "Complete", "Completed":
			p.setState(job.Succeeded, finished)
			p.Message = ""
		case "Failed":
			p.setState(job.Failed, finished)
			p.Message = condition.Message
			if strings.Contains(condition.Reason, "DeadlineExceeded") || strings.Contains(condition.Message, "deadline") {
				p.Reason = job.ReasonTimedOut
			}
		}
	}
	return p
}

// seconds rounds up, so that a short time does not become none.
func seconds(d job.Duration) int64 { return int64(math.Ceil(time.Duration(d).Seconds())) }
