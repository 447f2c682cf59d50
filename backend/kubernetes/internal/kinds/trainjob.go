package kinds

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/job"
)

const (
	trainerGroup    = "trainer.kubeflow.org"
	trainerRuntimes = "trainingruntimes"
	jobSetLabels    = "jobset.sigs.k8s.io/"
	// trainerNode is the name of the replicated job, and of the container, that trains.
	trainerNode = "node"
)

// trainJob is Kubeflow Trainer's kind. Its pods come from a runtime: by default one made
// for the job, since a TrainJob can change only a part of a shared runtime's pods.
type trainJob struct{}

type trainJobSpec struct {
	RuntimeRef struct {
		Kind string `json:"kind"`
		Name string `json:"name"`
	} `json:"runtimeRef"`
	Suspend        bool          `json:"suspend,omitempty"`
	Trainer        trainer       `json:"trainer"`
	RuntimePatches []kube.Fields `json:"runtimePatches,omitempty"`
}

type trainer struct {
	NumNodes         int                         `json:"numNodes"`
	NumProcPerNode   int                         `json:"numProcPerNode,omitempty"`
	ResourcesPerNode corev1.ResourceRequirements `json:"resourcesPerNode,omitzero"`
	Image            string                      `json:"image,omitempty"`
	Command          []string                    `json:"command,omitempty"`
	Args             []string                    `json:"args,omitempty"`
	Env              []corev1.EnvVar             `json:"env,omitempty"`
}

func (trainJob) Info() Info {
	return Info{Name: "trainjob", group: trainerGroup, plural: "trainjobs", versions: []string{"v1alpha1"}}
}

func (trainJob) Render(r *render.Job) (any, error) {
	groups := render.PodGroups(r.Spec)
	switch {
	case r.Spec.Nodes.Elastic():
		return nil, r.Refuse("cannot be elastic: give one number of nodes, or use --kind pytorchjob or job")
	case r.Options.TTL != nil:
		return nil, r.Refuse("has no time to live: remove kubernetes.ttl, and use --rm or stint prune")
	case len(groups) > 1:
		return nil, r.Refuse("has one pod template, and roles %s and %s differ in image or resources: make them alike, or use --kind volcano or job",
			groups[0].Role.Name, groups[1].Role.Name)
	}
	group := groups[0]
	pod, err := r.PodTemplate(group.Role, render.PodOptions{Container: trainerNode, IndexField: completionIndex})
	if err != nil {
		return nil, err
	}
	r.SetLeader(r.Name + "-" + trainerNode + "-0-0." + r.Name)
	spec := trainJobSpec{Suspend: r.Suspended, Trainer: trainer{
		NumNodes: group.Count, NumProcPerNode: r.ProcsPerNode(group.Role), ResourcesPerNode: pod.Spec.Containers[0].Resources,
	}}
	spec.RuntimeRef.Kind = "TrainingRuntime"
	if shared := cmp.Or(r.Options.TrainJob, &job.TrainJob{}); shared.Runtime != "" {
		spec.RuntimeRef.Name = shared.Runtime
		if !shared.Namespaced {
			spec.RuntimeRef.Kind = "ClusterTrainingRuntime"
		}
		err = patchRuntime(r, &spec, pod)
	} else {
		spec.RuntimeRef.Name = r.Prefix
		addRuntime(r, pod, group.Count)
	}
	return custom[trainJobSpec]{r.ObjectMeta(), spec}, err
}

func addRuntime(r *render.Job, pod corev1.PodTemplateSpec, nodes int) {
	spec := indexedJob(r, pod, nodes).Spec
	spec.Suspend = nil
	for _, rule := range spec.PodFailurePolicy.Rules {
		if rule.OnExitCodes != nil && rule.OnExitCodes.ContainerName != nil {
			rule.OnExitCodes.ContainerName = new(trainerNode)
		}
	}
	r.AddChild(kube.Resource{Group: trainerGroup, Version: r.Resource.Version, Plural: trainerRuntimes, Kind: "TrainingRuntime"},
		custom[kube.Fields]{r.ChildMeta(""), kube.Fields{
			"mlPolicy": kube.Fields{"numNodes": nodes, "torch": kube.Fields{}},
			"template": nodeJob(kube.Fields{"metadata": kube.Fields{"labels": kube.Fields{trainerGroup + "/trainjob-ancestor-step": "trainer"}}, "spec": spec}),
		}})
}

func nodeJob(template kube.Fields) kube.Fields {
	return kube.Fields{"spec": kube.Fields{"replicatedJobs": []kube.Fields{{"name": trainerNode, "template": template}}}}
}

// patchRuntime carries a pod template into a shared runtime, as far as Trainer 2.2 and later allow.
func patchRuntime(r *render.Job, spec *trainJobSpec, pod corev1.PodTemplateSpec) error {
	if len(pod.Spec.Containers) > 1 {
		return r.Refuse("cannot add containers to the runtime %s: remove kubernetes.trainJob.runtime", spec.RuntimeRef.Name)
	}
	main := pod.Spec.Containers[0]
	// A runtime's own arguments would otherwise follow the command.
	last := len(main.Command) - 1
	spec.Trainer.Command = main.Command[:last]
	spec.Trainer.Args = main.Command[last:]
	spec.Trainer.Image = main.Image
	spec.Trainer.Env = main.Env
	container, err := patchable(r, main, []string{"name", "volumeMounts", "securityContext"},
		"image", "command", "env", "resources", "terminationMessagePolicy")
	if err != nil {
		return err
	}
	podSpec, err := patchable(r, pod.Spec, []string{
		"volumes", "serviceAccountName", "imagePullSecrets", "securityContext", "nodeSelector", "affinity", "tolerations",
		"schedulingGates", "schedulerName", "terminationGracePeriodSeconds",
	}, "containers", "restartPolicy", "enableServiceLinks")
	if err != nil {
		return err
	}
	podSpec["containers"] = []kube.Fields{container}
	spec.RuntimePatches = []kube.Fields{{"manager": layout.Domain + "stint", "trainingRuntimeSpec": kube.Fields{
		"template": nodeJob(kube.Fields{"spec": kube.Fields{"template": kube.Fields{"metadata": pod.ObjectMeta, "spec": podSpec}}}),
	}}}
	return nil
}

// patchable returns the allowed fields of part. It refuses any other, except those that are dealt with elsewhere.
func patchable(r *render.Job, part any, allowed []string, elsewhere ...string) (kube.Fields, error) {
	var all kube.Fields
	text, _ := json.Marshal(part) // plain data
	_ = json.Unmarshal(text, &all)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if slices.Contains(elsewhere, name) {
			delete(all, name)
		} else if !slices.Contains(allowed, name) {
			return nil, r.Refuse("cannot set %s on the pods of the runtime %s: do without it, or remove kubernetes.trainJob.runtime", name, r.Options.TrainJob.Runtime)
		}
	}
	return all, nil
}

func (trainJob) Read(o *Object) (Progress, error) {
	var t struct {
		Spec struct {
			Suspend bool
			Trainer struct {
				NumNodes         int
				ResourcesPerNode struct{ Limits corev1.ResourceList }
			}
		}
		Status struct {
			operatorStatus
			JobsStatus []struct{ Ready int }
		}
	}
	err := o.decode(&t)
	p := t.Status.progress()
	p.Suspended = t.Spec.Suspend
	p.GPUs = max(t.Spec.Trainer.NumNodes, 1) * kube.CountGPUs(t.Spec.Trainer.ResourcesPerNode.Limits)
	for _, status := range t.Status.JobsStatus {
		if status.Ready > 0 && p.State == job.Starting {
			p.State = job.Running
		}
	}
	return p, err
}

func (trainJob) PodSelector(o *Object) string { return jobSetLabels + "jobset-name=" + o.Name }

func (trainJob) Place(_ *Object, pod *corev1.Pod) Placement {
	p := Placement{Role: pod.Labels[jobSetLabels+"replicatedjob-name"], Order: 1}
	p.Index, _ = strconv.Atoi(pod.Annotations[batchv1.JobCompletionIndexAnnotation])
	if p.Role == job.RoleLauncher {
		p.Order = 0
	} else if strings.HasSuffix(p.Role, "-initializer") {
		p.Order = 2
	}
	return p
}

func (trainJob) Suspend(ctx context.Context, api *kube.Client, o *Object, suspended bool) error {
	return setSpec(ctx, api, o, kube.Fields{"suspend": suspended})
}

func (trainJob) Scale(_ context.Context, _ *kube.Client, o *Object, _ int) error {
	return cannotScale(o, "Trainer does not let its number of nodes change")
}
