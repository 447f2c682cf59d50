package kubernetes

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/internal/naming"
	"github.com/stintml/stint/job"
)

const etGroup = "kai.alibabacloud.com"

// etJob is the elastic training operator's TrainingJob, with rank 0 as its launcher.
type etJob struct{}

type etSpec struct {
	CleanPodPolicy string                `json:"cleanPodPolicy"`
	SlotsPerWorker int                   `json:"slotsPerWorker"`
	ETReplicaSpecs map[string]etReplicas `json:"etReplicaSpecs"`
}

type etReplicas struct {
	Replicas      int                    `json:"replicas"`
	MinReplicas   int                    `json:"minReplicas,omitempty"`
	MaxReplicas   int                    `json:"maxReplicas,omitempty"`
	RestartPolicy corev1.RestartPolicy   `json:"restartPolicy"`
	Template      corev1.PodTemplateSpec `json:"template"`
}

func (etJob) info() kindInfo {
	return kindInfo{name: "etjob", group: etGroup, plural: "trainingjobs", versions: []string{"v1alpha1"}, neverResumes: true}
}

func (etJob) render(r *rendering) (any, error) {
	if err := r.needLauncherFramework(); err != nil {
		return nil, err
	}
	chief, rest, err := r.chiefAndRest()
	switch {
	case err != nil:
		return nil, err
	case rest.count == 0:
		return nil, r.refuse("needs a worker beside the launcher: use --nodes 2 or more, or add --role launcher=1")
	case r.spec.Hold || r.queue != "":
		return nil, r.refuse("cannot be held or wait in a queue: its operator starts every job at once")
	case r.options.TTL != nil:
		return nil, r.refuse("has no time to live: remove kubernetes.ttl, and use --rm or stint prune")
	case r.options.ServiceAccount != "":
		return nil, r.refuse("gives the launcher a service account of its own: remove kubernetes.serviceAccount")
	}
	launcher, err := r.leaderPod(chief)
	if err != nil {
		return nil, err
	}
	worker, err := r.numberedPods(rest, "")
	return custom[etSpec]{r.objectMeta(), etSpec{
		CleanPodPolicy: "None", SlotsPerWorker: r.procsPerNode(rest.role),
		ETReplicaSpecs: map[string]etReplicas{
			"launcher": {Replicas: 1, RestartPolicy: corev1.RestartPolicyNever, Template: launcher},
			"worker": {
				Replicas: rest.count, MinReplicas: rest.count, MaxReplicas: rest.count + max(r.spec.Nodes.Max-r.spec.Nodes.Min, 0),
				RestartPolicy: corev1.RestartPolicyNever, Template: worker,
			},
		},
	}}, err
}

type etObject struct {
	Spec struct {
		ETReplicaSpecs struct {
			Launcher replicaSize
			Worker   struct {
				replicaSize
				MinReplicas, MaxReplicas int
			}
		}
	}
	Status struct {
		operatorStatus
		Phase         string
		TargetWorkers []string
	}
}

func (etJob) read(o *object) (progress, error) {
	var e etObject
	err := o.decode(&e)
	p, workers := e.Status.progress(), e.Spec.ETReplicaSpecs.Worker
	if n := len(e.Status.TargetWorkers); n > 0 {
		workers.Replicas = &n
	}
	p.gpus = e.Spec.ETReplicaSpecs.Launcher.gpus() + workers.gpus()
	switch e.Status.Phase {
	case "Running", "Scaling":
		p.state = job.Running
	case "Suspended":
		// The operator never resumes a job.
		p.state, p.reason = job.Cancelled, job.ReasonCancelled
		if n := len(e.Status.Conditions); n > 0 {
			p.finished = timeOf(e.Status.Conditions[n-1].LastTransitionTime)
		}
	}
	return p, err
}

func (etJob) podSelector(o *object) string { return "training-job-name=" + o.Name }

func (etJob) place(_ *object, pod *corev1.Pod) placement {
	return placeByRole(pod, pod.Labels["training-job-role"])
}

func (etJob) suspend(ctx context.Context, c *cluster, o *object, _ bool) error {
	return c.api.patch(ctx, o.path(), fields{"metadata": fields{"annotations": fields{"job-supervisor.kube-ai.io/job-suspended": "true"}}})
}

func (etJob) scale(ctx context.Context, c *cluster, o *object, workers int) error {
	var e etObject
	if err := o.decode(&e); err != nil {
		return err
	}
	if e.Status.Phase != "Running" {
		return job.Errorf(job.ErrState, "TrainingJob %s can be scaled only in the phase Running, and is in %q: try again shortly", o.Name, e.Status.Phase)
	}
	workers, err := besideChief(o, workers)
	if err != nil {
		return err
	}
	limits := e.Spec.ETReplicaSpecs.Worker
	if err := checkRange(o, workers, max(limits.MinReplicas, 1), limits.MaxReplicas); err != nil {
		return err
	}
	change := workers - len(e.Status.TargetWorkers)
	scaler, field := resource{Group: etGroup, Version: o.resource.Version, Plural: "scaleouts", Kind: "ScaleOut"}, "toAdd"
	if change == 0 {
		return nil
	} else if change < 0 {
		scaler.Plural, scaler.Kind, field, change = "scaleins", "ScaleIn", "toDelete", -change
	}
	// The operator takes up only a scaler that its job controls.
	owner := o.ownerReference()
	owner.Controller = new(true)
	return c.api.create(ctx, scaler.path(o.Namespace), fields{
		"apiVersion": scaler.apiVersion(), "kind": scaler.Kind,
		"metadata": metav1.ObjectMeta{Name: o.Name + "-" + naming.NewID()[:5], OwnerReferences: []metav1.OwnerReference{owner}},
		"spec":     fields{"selector": fields{"name": o.Name}, field: fields{"count": change}},
	}, nil)
}
