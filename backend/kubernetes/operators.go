package kubernetes

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/job"
)

// What the operators' kinds share. Unless a kind says otherwise, its operator
// makes the pods, and the agents in them meet and run the job as they do in a batch Job.

// labelLeader marks the pod of rank 0, where the operator gives it no address.
const labelLeader = domain + "leader"

// custom is an operator's object, to be created.
type custom[Spec any] struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     Spec              `json:"spec"`
}

// refuse says what a kind cannot do.
func (r *rendering) refuse(format string, args ...any) error {
	return job.Errorf(job.ErrUnsupported, "kind %s %s", r.kind.info().name, fmt.Sprintf(format, args...))
}

// checkKind refuses what is meant for another kind.
func (r *rendering) checkKind() error {
	name := r.kind.info().name
	for _, section := range []struct {
		field, kind string
		given       bool
	}{
		{"trainJob", "trainjob", r.options.TrainJob != nil},
		{"volcano", "volcano", r.options.Volcano != nil},
		{"spark", "spark", r.options.Spark != nil},
		{"hyperPod", "hyperpod", r.options.HyperPod != nil},
	} {
		if section.given && section.kind != name {
			return r.refuse("does not read kubernetes.%s: remove that, or use --kind %s", section.field, section.kind)
		}
	}
	if r.spec.Sweep != nil && r.kind != (batchJob{}) {
		return r.refuse("cannot run a sweep: use --kind job")
	}
	return nil
}

// needLauncherFramework refuses a job that has no use for a launcher and its workers.
func (r *rendering) needLauncherFramework() error {
	if !slices.Contains([]job.Framework{job.MPI, job.Horovod, job.DeepSpeed}, r.spec.Framework) {
		return r.refuse("needs --framework mpi, horovod or deepspeed")
	}
	return nil
}

// oneGroup returns the job's replicas, for a kind that has one pod template.
func (r *rendering) oneGroup() (podGroup, error) {
	groups := podGroups(r.spec)
	if len(groups) > 1 {
		return podGroup{}, r.refuse("has one pod template, and roles %s and %s differ in image or resources: make them alike, or use --kind volcano or job",
			groups[0].role.Name, groups[1].role.Name)
	}
	return groups[0], nil
}

// chiefAndRest splits the job's replicas into rank 0 and the others, which may be none.
func (r *rendering) chiefAndRest() (chief, rest podGroup, err error) {
	groups := podGroups(r.spec)
	chief = podGroup{role: groups[0].role, count: 1}
	if groups[0].count--; groups[0].count == 0 && len(groups) > 1 {
		groups = groups[1:]
	}
	if len(groups) > 1 {
		return chief, rest, r.refuse("has one pod template for rank 0 and one for all others, and roles %s and %s differ in image or resources: make them alike, or use --kind volcano or job",
			groups[0].role.Name, groups[1].role.Name)
	}
	return chief, podGroup{role: groups[0].role, firstRank: 1, count: groups[0].count}, nil
}

// hasPeers reports whether the job has, or may come to have, several replicas.
func (r *rendering) hasPeers() bool { return len(r.spec.Slots()) > 1 || r.spec.Nodes.Elastic() }

// numberedPods returns the template of pods whose names end in their index. The
// operators' index labels differ, and mpi-operator's changes with its version.
func (r *rendering) numberedPods(group podGroup, container string) (corev1.PodTemplateSpec, error) {
	return r.podTemplate(group.role, podOptions{container: container, firstRank: group.firstRank, indexField: "metadata.name"})
}

// leaderPod returns the template of rank 0 alone, and gives it an address of its own.
func (r *rendering) leaderPod(chief podGroup) (corev1.PodTemplateSpec, error) {
	pod, err := r.podTemplate(chief.role, podOptions{})
	if err != nil || !r.hasPeers() {
		return pod, err
	}
	pod.Labels[labelLeader] = r.stem
	r.addChild(serviceResource, corev1.Service{ObjectMeta: r.childMeta(""), Spec: corev1.ServiceSpec{
		ClusterIP: corev1.ClusterIPNone, PublishNotReadyAddresses: true, Selector: map[string]string{labelLeader: r.stem},
	}})
	r.meetAt(r.stem)
	return pod, nil
}

func (r *rendering) meetAt(host string) {
	if r.hasPeers() {
		r.plan.Site.Leader = host + ":" + strconv.Itoa(leaderPort)
	}
}

// procsPerNode returns how many processes the framework starts on a node of a role.
func (r *rendering) procsPerNode(role job.Role) int {
	if r.spec.ProcsPerNode > 0 {
		return r.spec.ProcsPerNode
	}
	return max(role.Resources.GPUs, 1)
}

// nameIndex returns the number that ends a pod's name, or 0.
func nameIndex(pod *corev1.Pod) int {
	index, _ := strconv.Atoi(pod.Name[strings.LastIndexByte(pod.Name, '-')+1:])
	return index
}

// placeByRole places a pod of a numbered role. A launcher is alone, and its name may end in random digits.
func placeByRole(pod *corev1.Pod, role string) placement {
	p := placement{role: strings.ToLower(role), index: nameIndex(pod), order: 2}
	switch p.role {
	case job.RoleLauncher:
		p.index, p.order = 0, 0
	case "master", "chief", "driver":
		p.order = 0
	case job.RoleWorker:
		p.order = 1
	}
	return p
}

// besideChief turns a number of workers into that of the pods in the second template of
// [rendering.chiefAndRest]. In a job that others made the two are the same.
func besideChief(o *object, workers int) (int, error) {
	d, err := describe(o)
	if d == nil {
		return workers, err
	}
	for _, role := range d.Roles {
		if role.Name != job.RoleWorker {
			workers += role.Count
		}
	}
	return workers - 1, nil
}

// setSpec patches an object's spec. An older operator's CRD would silently drop a field that it does not have.
func (c *cluster) setSpec(ctx context.Context, o *object, spec fields) error {
	err := c.api.do(ctx, request{
		method: http.MethodPatch, path: o.path(), body: fields{"spec": spec},
		contentType: "application/merge-patch+json", query: url.Values{"fieldValidation": {"Strict"}},
	}, nil)
	if err != nil && strings.Contains(err.Error(), "unknown field") {
		return job.Errorf(job.ErrUnsupported, "this cluster's version of %s cannot do that (%w): `stint rm` ends the job", o.resource.Kind, err)
	}
	return err
}

func cannotScale(o *object, why string) error {
	return job.Errorf(job.ErrUnsupported, "%s %s cannot be scaled: %s", o.resource.Kind, o.Name, why)
}

func checkRange(o *object, workers, least, most int) error {
	if workers < least || most > 0 && workers > most {
		return job.Errorf(job.ErrInvalid, "%s %s allows %d to %d workers, not %d", o.resource.Kind, o.Name, least, most, workers)
	}
	return nil
}

// replicaSize is as much of an operator's group of replicas as a list needs, which is cheap to decode.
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

func (s replicaSize) count() int {
	if s.Replicas == nil {
		return 1
	}
	return *s.Replicas
}

func (s replicaSize) gpus() (n int) {
	for _, container := range s.Template.Spec.Containers {
		n += s.count() * countGPUs(container.Resources.Limits)
	}
	return n
}

// operatorStatus is the status that most operators keep.
type operatorStatus struct {
	StartTime, CompletionTime *metav1.Time
	Conditions                []struct {
		Type, Status, Reason, Message string
		LastTransitionTime            *metav1.Time
	}
}

// progress reads the conditions. Earlier ones may stay true, so a final one wins wherever it stands.
func (s operatorStatus) progress() progress {
	p := progress{state: job.Starting, started: timeOf(s.StartTime)}
	for _, condition := range s.Conditions {
		if condition.Status != string(metav1.ConditionTrue) || p.state.Final() {
			continue
		}
		switch condition.Type {
		case "Running":
			p.state = job.Running
		case "Restarting", "Faulted":
			p.message = condition.Message
		case "Succeeded", "Complete", "Completed":
			p.state, p.message = job.Succeeded, ""
		case "Failed":
			p.state, p.reason, p.message = job.Failed, job.ReasonError, condition.Message
			if strings.Contains(condition.Reason, "DeadlineExceeded") || strings.Contains(condition.Message, "deadline") {
				p.reason = job.ReasonTimedOut
			}
		}
		if p.state.Final() {
			if p.finished = timeOf(s.CompletionTime); p.finished == nil {
				p.finished = timeOf(condition.LastTransitionTime)
			}
		}
	}
	return p
}

// seconds rounds up, so that a short time does not become none.
func seconds(d job.Duration) int64 { return int64(math.Ceil(time.Duration(d).Seconds())) }
