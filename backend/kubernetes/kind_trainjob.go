package kubernetes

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

	"github.com/stintml/stint/job"
)

const (
	trainerGroup = "trainer.kubeflow.org"
	jobSetLabels = "jobset.sigs.k8s.io/"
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
	Suspend        bool     `json:"suspend,omitempty"`
	Trainer        trainer  `json:"trainer"`
	RuntimePatches []fields `json:"runtimePatches,omitempty"`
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

func (trainJob) info() kindInfo {
	return kindInfo{name: "trainjob", group: trainerGroup, plural: "trainjobs", versions: []string{"v1alpha1"}}
}

func (trainJob) render(r *rendering) (any, error) {
	switch {
	case r.spec.Nodes.Elastic():
		return nil, r.refuse("cannot be elastic: give one number of nodes, or use --kind pytorchjob or job")
	case r.options.TTL != nil:
		return nil, r.refuse("has no time to live: remove kubernetes.ttl, and use --rm or stint prune")
	}
	group, err := r.oneGroup()
	if err != nil {
		return nil, err
	}
	pod, err := r.podTemplate(group.role, podOptions{
		container: trainerNode, indexField: "metadata.annotations['" + batchv1.JobCompletionIndexAnnotation + "']",
	})
	if err != nil {
		return nil, err
	}
	r.meetAt(r.name + "-" + trainerNode + "-0-0." + r.name)
	spec := trainJobSpec{Suspend: r.suspended, Trainer: trainer{
		NumNodes: group.count, NumProcPerNode: r.procsPerNode(group.role), ResourcesPerNode: pod.Spec.Containers[0].Resources,
	}}
	spec.RuntimeRef.Kind = "TrainingRuntime"
	if shared := cmp.Or(r.options.TrainJob, &job.TrainJob{}); shared.Runtime != "" {
		if spec.RuntimeRef.Name = shared.Runtime; !shared.Namespaced {
			spec.RuntimeRef.Kind = "ClusterTrainingRuntime"
		}
		err = patchRuntime(r, &spec, pod)
	} else {
		spec.RuntimeRef.Name = r.stem
		addRuntime(r, pod, group.count)
	}
	return custom[trainJobSpec]{r.objectMeta(), spec}, err
}

func addRuntime(r *rendering, pod corev1.PodTemplateSpec, nodes int) {
	spec := indexedJob(r, pod, nodes).Spec
	spec.Suspend = nil
	for _, rule := range spec.PodFailurePolicy.Rules {
		if rule.OnExitCodes != nil {
			rule.OnExitCodes.ContainerName = new(trainerNode)
		}
	}
	r.addChild(resource{Group: trainerGroup, Version: r.resource.Version, Plural: "trainingruntimes", Kind: "TrainingRuntime"},
		custom[fields]{r.childMeta(""), fields{
			"mlPolicy": fields{"numNodes": nodes, "torch": fields{}},
			"template": nodeJob(fields{"metadata": fields{"labels": fields{trainerGroup + "/trainjob-ancestor-step": "trainer"}}, "spec": spec}),
		}})
}

func nodeJob(template fields) fields {
	return fields{"spec": fields{"replicatedJobs": []fields{{"name": trainerNode, "template": template}}}}
}

// patchRuntime carries a pod template into a shared runtime, as far as Trainer 2.2 and later allow.
func patchRuntime(r *rendering, spec *trainJobSpec, pod corev1.PodTemplateSpec) error {
	if len(pod.Spec.Containers) > 1 {
		return r.refuse("cannot add containers to the runtime %s: remove kubernetes.trainJob.runtime", spec.RuntimeRef.Name)
	}
	main := pod.Spec.Containers[0]
	// A runtime's own arguments would otherwise follow the command.
	last := len(main.Command) - 1
	spec.Trainer.Image, spec.Trainer.Command, spec.Trainer.Args, spec.Trainer.Env = main.Image, main.Command[:last], main.Command[last:], main.Env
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
	podSpec["containers"] = []fields{container}
	spec.RuntimePatches = []fields{{"manager": domain + "stint", "trainingRuntimeSpec": fields{
		"template": nodeJob(fields{"spec": fields{"template": fields{"metadata": pod.ObjectMeta, "spec": podSpec}}}),
	}}}
	return nil
}

// patchable returns the allowed fields of part. It refuses any other, except those that are dealt with elsewhere.
func patchable(r *rendering, part any, allowed []string, elsewhere ...string) (fields, error) {
	var all fields
	text, _ := json.Marshal(part) // plain data
	if err := json.Unmarshal(text, &all); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if slices.Contains(elsewhere, name) {
			delete(all, name)
		} else if !slices.Contains(allowed, name) {
			return nil, r.refuse("cannot set %s on the pods of the runtime %s: do without it, or remove kubernetes.trainJob.runtime", name, r.options.TrainJob.Runtime)
		}
	}
	return all, nil
}

func (trainJob) read(o *object) (progress, error) {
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
	p.suspended, p.gpus = t.Spec.Suspend, max(t.Spec.Trainer.NumNodes, 1)*countGPUs(t.Spec.Trainer.ResourcesPerNode.Limits)
	for _, status := range t.Status.JobsStatus {
		if status.Ready > 0 && p.state == job.Starting {
			p.state = job.Running
		}
	}
	return p, err
}

func (trainJob) podSelector(o *object) string { return jobSetLabels + "jobset-name=" + o.Name }

func (trainJob) place(_ *object, pod *corev1.Pod) placement {
	p := placement{role: pod.Labels[jobSetLabels+"replicatedjob-name"], order: 1}
	p.index, _ = strconv.Atoi(pod.Annotations[batchv1.JobCompletionIndexAnnotation])
	if p.role == job.RoleLauncher {
		p.order = 0
	} else if strings.HasSuffix(p.role, "-initializer") {
		p.order = 2
	}
	return p
}

func (trainJob) suspend(ctx context.Context, c *cluster, o *object, suspended bool) error {
	return c.setSpec(ctx, o, fields{"suspend": suspended})
}

func (trainJob) scale(_ context.Context, _ *cluster, o *object, _ int) error {
	return cannotScale(o, "Trainer does not let its number of nodes change")
}
