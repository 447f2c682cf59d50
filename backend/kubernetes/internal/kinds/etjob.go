package kinds

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/job"
)

const etGroup = "kai.alibabacloud.com"

// etJob is the elastic training operator's TrainingJob, with rank 0 as its launcher.
type etJob struct{}

type etSpec struct {
	CleanPodPolicy string                 `json:"cleanPodPolicy"`
	SlotsPerWorker int                    `json:"slotsPerWorker"`
	ETReplicaSpecs map[string]replicaSpec `json:"etReplicaSpecs"`
}

func (etJob) Info() Info {
	return Info{Name: "etjob", group: etGroup, plural: "trainingjobs", versions: []string{"v1alpha1"}, NeverResumes: true}
}

func (etJob) Render(r *render.Job) (any, error) {
	if err := needLauncherFramework(r); err != nil {
		return nil, err
	}
	chief, rest, err := r.ChiefAndRest()
	switch {
	case err != nil:
		return nil, err
	case rest.Count == 0:
		return nil, r.Refuse("needs a worker beside the launcher: use --nodes 2 or more, or add --role launcher=1")
	case r.Spec.Hold || r.Queue != "":
		return nil, r.Refuse("cannot be held or wait in a queue: its operator starts every job at once")
	case r.Options.TTL != nil:
		return nil, r.Refuse("has no time to live: remove kubernetes.ttl, and use --rm or stint prune")
	case r.Options.ServiceAccount != "":
		return nil, r.Refuse("gives the launcher a service account of its own: remove kubernetes.serviceAccount")
	}
	launcher, err := r.LeaderPod(chief)
	if err != nil {
		return nil, err
	}
	worker, err := r.NumberedPods(rest, "")
	return custom[etSpec]{r.ObjectMeta(), etSpec{
		CleanPodPolicy: "None", SlotsPerWorker: r.ProcsPerNode(rest.Role),
		ETReplicaSpecs: map[string]replicaSpec{
			"launcher": {Replicas: 1, RestartPolicy: corev1.RestartPolicyNever, Template: launcher},
			"worker": {
				Replicas: rest.Count, MinReplicas: rest.Count, MaxReplicas: rest.Count + max(r.Spec.Nodes.Max-r.Spec.Nodes.Min, 0),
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

func (etJob) Read(o *Object) (Progress, error) {
	var e etObject
	err := o.decode(&e)
	p := e.Status.progress()
	workers := e.Spec.ETReplicaSpecs.Worker
	if n := len(e.Status.TargetWorkers); n > 0 {
		workers.Replicas = &n
	}
	p.GPUs = e.Spec.ETReplicaSpecs.Launcher.gpus() + workers.gpus()
	switch e.Status.Phase {
	case "Running", "Scaling":
		p.State = job.Running
	case "Suspended":
		// The operator never resumes a job.
		p.setState(job.Cancelled, nil)
		if n := len(e.Status.Conditions); n > 0 {
			p.Finished = kube.TimeOf(&e.Status.Conditions[n-1].LastTransitionTime)
		}
	}
	return p, err
}

func (etJob) PodSelector(o *Object) string { return "training-job-name=" + o.Name }

func (etJob) Place(_ *Object, pod *corev1.Pod) Placement {
	return placeByRole(pod, pod.Labels["training-job-role"])
}

func (etJob) Suspend(ctx context.Context, api *kube.Client, o *Object, _ bool) error {
	return api.Patch(ctx, o.Path(), kube.Fields{"metadata": kube.Fields{"annotations": kube.Fields{"job-supervisor.kube-ai.io/job-suspended": "true"}}})
}

func (etJob) Scale(ctx context.Context, api *kube.Client, o *Object, workers int) error {
	var e etObject
	if err := o.decode(&e); err != nil {
		return err
	}
	if e.Status.Phase != "Running" {
		return job.Errorf(job.ErrState, "TrainingJob %s can be scaled only in the phase Running, and is in %q: try again shortly", o.Name, e.Status.Phase)
	}
	workers, err := podsAfterChief(o, workers)
	if err != nil {
		return err
	}
	limits := e.Spec.ETReplicaSpecs.Worker
	if err := checkRange(o, workers, max(limits.MinReplicas, 1), limits.MaxReplicas); err != nil {
		return err
	}
	change := workers - len(e.Status.TargetWorkers)
	scaler := kube.Resource{Group: etGroup, Version: o.Resource.Version, Plural: "scaleouts", Kind: "ScaleOut"}
	field := "toAdd"
	if change == 0 {
		return nil
	} else if change < 0 {
		scaler.Plural = "scaleins"
		scaler.Kind = "ScaleIn"
		field = "toDelete"
		change = -change
	}
	// The operator takes up only a scaler that its job controls.
	owner := o.controllerReference()
	return api.Create(ctx, scaler.Path(o.Namespace), kube.Fields{
		"apiVersion": scaler.APIVersion(), "kind": scaler.Kind,
		"metadata": metav1.ObjectMeta{Name: o.Name + "-" + naming.NewID()[:5], OwnerReferences: []metav1.OwnerReference{owner}},
		"spec":     kube.Fields{"selector": kube.Fields{"name": o.Name}, field: kube.Fields{"count": change}},
	}, nil)
}
