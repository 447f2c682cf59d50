package kinds

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

const (
	volcanoLabels = "volcano.sh/"
	// volcanoChief is the task of rank 0, under the name that Volcano's plugins look for.
	volcanoChief = "master"
)

var volcanoCommandResource = kube.Resource{Group: "bus.volcano.sh", Version: "v1alpha1", Plural: "commands", Kind: "Command"}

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
	Policies                []kube.Fields       `json:"policies,omitempty"`
	Tasks                   []replicaSpec       `json:"tasks"`
}

func (volcanoJob) Info() Info {
	return Info{Name: "volcano", group: "batch.volcano.sh", plural: "jobs", versions: []string{"v1alpha1"}, OwnQueues: true}
}

func (volcanoJob) Render(r *render.Job) (any, error) {
	options := cmp.Or(r.Options.Volcano, &job.Volcano{})
	size := len(r.Spec.Slots())
	switch {
	case r.Spec.Hold:
		return nil, r.Refuse("cannot be created on hold: submit it, then use stint hold")
	case r.Spec.Priority != nil || r.Options.WorkloadPriorityClass != "":
		return nil, r.Refuse("is ordered by Volcano and not by Kueue: set kubernetes.priorityClass in place of a priority")
	case options.MinAvailable < 0 || options.MinAvailable > size:
		return nil, job.Errorf(job.ErrInvalid, "kubernetes.volcano.minAvailable is %d, and the job has %d pods", options.MinAvailable, size)
	}
	spec := volcanoSpec{
		SchedulerName: cmp.Or(r.Options.SchedulerName, "volcano"), Queue: r.Queue, PriorityClassName: r.Options.PriorityClass,
		MinAvailable: cmp.Or(options.MinAvailable, size), TTLSecondsAfterFinished: r.TTLSeconds(),
		// Volcano fails a job when its restarts reach this number.
		MaxRetry: *cmp.Or(r.Spec.Retry.Disruptions, new(100)) + 1,
		Plugins:  map[string][]string{},
	}
	r.Queue = ""
	for name, args := range options.Plugins {
		spec.Plugins[name] = append([]string{}, args...) // null would be refused
	}
	if !r.Spec.Nodes.Elastic() {
		spec.Policies = []kube.Fields{{"event": "PodEvicted", "action": "RestartJob"}, {"exitCode": plan.ExitDisrupted, "action": "RestartJob"}}
		r.ReplacesPods(0)
	}
	var err error
	spec.Tasks, err = volcanoTasks(r)
	return custom[volcanoSpec]{r.ObjectMeta(), spec}, err
}

func volcanoTasks(r *render.Job) ([]replicaSpec, error) {
	roles := r.Spec.ResolvedRoles()
	chief, err := r.LeaderPod(render.PodGroup{Role: roles[0], Count: 1})
	if err != nil {
		return nil, err
	}
	tasks := []replicaSpec{{Name: volcanoChief, Replicas: 1, Template: chief}}
	rank := 1
	roles[0].Count--
	for _, role := range roles {
		mayGrow := role.Name == job.RoleWorker && r.Spec.Nodes.Elastic()
		if role.Count == 0 && !mayGrow {
			continue
		}
		if role.Name == volcanoChief {
			return nil, r.Refuse("keeps the name %s for rank 0: give that role another", volcanoChief)
		}
		pod, err := r.NumberedPods(render.PodGroup{Role: role, FirstRank: rank, Count: role.Count}, "")
		if err != nil {
			return nil, err
		}
		tasks = append(tasks, replicaSpec{Name: naming.Label(role.Name, 20), Replicas: role.Count, Template: pod})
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

var volcanoStates = map[string]job.State{
	"": job.Queued, "Pending": job.Queued,
	"Running": job.Running, "Completing": job.Running, "Terminating": job.Running,
	"Completed": job.Succeeded, "Failed": job.Failed, "Terminated": job.Cancelled,
}

func (volcanoJob) Read(o *Object) (Progress, error) {
	var v volcanoObject
	err := o.decode(&v)
	state := v.Status.State
	p := Progress{Queue: v.Spec.Queue, Message: state.Message}
	for _, task := range v.Spec.Tasks {
		p.GPUs += task.gpus()
	}
	p.setState(cmp.Or(volcanoStates[state.Phase], job.Starting), state.LastTransitionTime)
	p.Suspended = state.Phase == "Aborting" || state.Phase == "Aborted"
	return p, err
}

func (volcanoJob) PodSelector(o *Object) string { return volcanoLabels + "job-name=" + o.Name }

func (volcanoJob) Place(_ *Object, pod *corev1.Pod) Placement {
	// Older versions have only the annotation.
	return placeByRole(pod, cmp.Or(pod.Labels[volcanoLabels+"task-spec"], pod.Annotations[volcanoLabels+"task-spec"]))
}

// Suspend sends a Command, since the kind has no field for it.
func (volcanoJob) Suspend(ctx context.Context, api *kube.Client, o *Object, suspended bool) error {
	action := "ResumeJob"
	if suspended {
		action = "AbortJob"
	}
	owner := o.controllerReference()
	return api.Create(ctx, volcanoCommandResource.Path(o.Namespace), kube.Fields{
		"apiVersion": volcanoCommandResource.APIVersion(), "kind": volcanoCommandResource.Kind,
		"metadata": metav1.ObjectMeta{GenerateName: o.Name + "-", OwnerReferences: []metav1.OwnerReference{owner}},
		"action":   action, "target": owner,
	}, nil)
}

func (volcanoJob) Scale(ctx context.Context, api *kube.Client, o *Object, workers int) error {
	var v volcanoObject
	if err := o.decode(&v); err != nil {
		return err
	}
	task := slices.IndexFunc(v.Spec.Tasks, func(t replicaSize) bool { return t.Name == job.RoleWorker })
	if task < 0 && len(v.Spec.Tasks) != 1 {
		return cannotScale(o, "it has several tasks and none is named worker")
	}
	d, err := layout.ReadJobRecord(&o.ObjectMeta)
	if err != nil {
		return err
	}
	if d != nil && len(d.Roles) > 0 && d.Roles[0].Name == job.RoleWorker {
		workers-- // the first worker is in the task of rank 0
	}
	// A merge patch would replace the whole list.
	return api.Do(ctx, kube.Request{Method: http.MethodPatch, Path: o.Path(), ContentType: "application/json-patch+json", Body: []kube.Fields{
		{"op": "add", "path": "/spec/tasks/" + strconv.Itoa(max(task, 0)) + "/replicas", "value": workers},
	}}, nil)
}
