package kubernetes

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/internal/naming"
	"github.com/stintml/stint/internal/plan"
	"github.com/stintml/stint/job"
)

const (
	volcanoLabels = "volcano.sh/"
	// volcanoChief is the task of rank 0, under the name that Volcano's plugins look for.
	volcanoChief = "master"
)

var volcanoCommandResource = resource{Group: "bus.volcano.sh", Version: "v1alpha1", Plural: "commands", Kind: "Command"}

// volcanoJob has one task for rank 0, and one for the rest of each role.
type volcanoJob struct{}

type volcanoSpec struct {
	SchedulerName           string              `json:"schedulerName"`
	Queue                   string              `json:"queue,omitempty"`
	PriorityClassName       string              `json:"priorityClassName,omitempty"`
	MinAvailable            int                 `json:"minAvailable"`
	MaxRetry                int                 `json:"maxRetry"`
	TTLSecondsAfterFinished *int32              `json:"ttlSecondsAfterFinished,omitempty"`
	Plugins                 map[string][]string `json:"plugins,omitempty"`
	Policies                []fields            `json:"policies,omitempty"`
	Tasks                   []volcanoTask       `json:"tasks"`
}

type volcanoTask struct {
	Name     string                 `json:"name"`
	Replicas int                    `json:"replicas"`
	Template corev1.PodTemplateSpec `json:"template"`
}

func (volcanoJob) info() kindInfo {
	return kindInfo{name: "volcano", group: "batch.volcano.sh", plural: "jobs", versions: []string{"v1alpha1"}}
}

func (volcanoJob) hasOwnQueues() bool { return true }

func (volcanoJob) render(r *rendering) (any, error) {
	options, size := cmp.Or(r.options.Volcano, &job.Volcano{}), len(r.spec.Slots())
	switch {
	case r.spec.Hold:
		return nil, r.refuse("cannot be created on hold: submit it, then use stint hold")
	case r.spec.Priority != nil || r.options.WorkloadPriorityClass != "":
		return nil, r.refuse("is ordered by Volcano and not by Kueue: set kubernetes.priorityClass in place of a priority")
	case options.MinAvailable < 0 || options.MinAvailable > size:
		return nil, job.Errorf(job.ErrInvalid, "kubernetes.volcano.minAvailable is %d, and the job has %d pods", options.MinAvailable, size)
	}
	spec := volcanoSpec{
		SchedulerName: cmp.Or(r.options.SchedulerName, "volcano"), Queue: r.queue, PriorityClassName: r.options.PriorityClass,
		MinAvailable: cmp.Or(options.MinAvailable, size), TTLSecondsAfterFinished: r.ttlSeconds(),
		// Volcano fails a job when its restarts reach this number.
		MaxRetry: *cmp.Or(r.spec.Retry.Disruptions, new(100)) + 1,
		Plugins:  map[string][]string{},
	}
	r.queue = ""
	for name, args := range options.Plugins {
		spec.Plugins[name] = append([]string{}, args...) // null would be refused
	}
	if !r.spec.Nodes.Elastic() {
		spec.Policies = []fields{{"event": "PodEvicted", "action": "RestartJob"}, {"exitCode": plan.ExitDisrupted, "action": "RestartJob"}}
	}
	var err error
	spec.Tasks, err = volcanoTasks(r)
	return custom[volcanoSpec]{r.objectMeta(), spec}, err
}

func volcanoTasks(r *rendering) ([]volcanoTask, error) {
	roles := r.spec.ResolvedRoles()
	chief, err := r.leaderPod(podGroup{role: roles[0], count: 1})
	if err != nil {
		return nil, err
	}
	tasks, rank := []volcanoTask{{volcanoChief, 1, chief}}, 1
	roles[0].Count--
	for _, role := range roles {
		if role.Count == 0 && (role.Name != job.RoleWorker || !r.spec.Nodes.Elastic()) {
			continue
		}
		if role.Name == volcanoChief {
			return nil, r.refuse("keeps the name %s for rank 0: give that role another", volcanoChief)
		}
		pod, err := r.numberedPods(podGroup{role, rank, role.Count}, "")
		if err != nil {
			return nil, err
		}
		tasks = append(tasks, volcanoTask{naming.Label(role.Name, 20), role.Count, pod})
		rank += role.Count
	}
	return tasks, nil
}

type volcanoObject struct {
	Spec struct {
		Queue string
		Tasks []replicaSize
	}
	Status struct {
		State struct {
			Phase, Message     string
			LastTransitionTime *metav1.Time
		}
	}
}

func (volcanoJob) read(o *object) (progress, error) {
	var v volcanoObject
	err := o.decode(&v)
	state := v.Status.State
	p := progress{state: job.Starting, queue: v.Spec.Queue, message: state.Message}
	for _, task := range v.Spec.Tasks {
		p.gpus += task.gpus()
	}
	switch state.Phase {
	case "", "Pending":
		p.state = job.Queued
	case "Running", "Completing", "Terminating":
		p.state = job.Running
	case "Aborting", "Aborted":
		p.suspended = true
	case "Completed":
		p.state = job.Succeeded
	case "Failed":
		p.state, p.reason = job.Failed, job.ReasonError
	case "Terminated":
		p.state, p.reason = job.Cancelled, job.ReasonCancelled
	}
	if p.state.Final() {
		p.finished = timeOf(state.LastTransitionTime)
	}
	return p, err
}

func (volcanoJob) podSelector(o *object) string { return volcanoLabels + "job-name=" + o.Name }

func (volcanoJob) place(_ *object, pod *corev1.Pod) placement {
	// Older versions have only the annotation.
	return placeByRole(pod, cmp.Or(pod.Labels[volcanoLabels+"task-spec"], pod.Annotations[volcanoLabels+"task-spec"]))
}

// suspend sends a Command, since the kind has no field for it.
func (volcanoJob) suspend(ctx context.Context, c *cluster, o *object, suspended bool) error {
	action, owner := "ResumeJob", o.ownerReference()
	if suspended {
		action = "AbortJob"
	}
	owner.Controller = new(true)
	return c.api.create(ctx, volcanoCommandResource.path(o.Namespace), fields{
		"apiVersion": volcanoCommandResource.apiVersion(), "kind": volcanoCommandResource.Kind,
		"metadata": metav1.ObjectMeta{GenerateName: o.Name + "-", OwnerReferences: []metav1.OwnerReference{owner}},
		"action":   action, "target": owner,
	}, nil)
}

func (volcanoJob) scale(ctx context.Context, c *cluster, o *object, workers int) error {
	var v volcanoObject
	if err := o.decode(&v); err != nil {
		return err
	}
	task := slices.IndexFunc(v.Spec.Tasks, func(t replicaSize) bool { return t.Name == job.RoleWorker })
	if task < 0 && len(v.Spec.Tasks) != 1 {
		return cannotScale(o, "it has several tasks and none is named worker")
	}
	d, err := describe(o)
	if err != nil {
		return err
	}
	if d != nil && len(d.Roles) > 0 && d.Roles[0].Name == job.RoleWorker {
		workers-- // the first is the chief's task
	}
	// A merge patch would replace the whole list.
	return c.api.do(ctx, request{method: http.MethodPatch, path: o.path(), contentType: "application/json-patch+json", body: []fields{
		{"op": "add", "path": "/spec/tasks/" + strconv.Itoa(max(task, 0)) + "/replicas", "value": workers},
	}}, nil)
}
