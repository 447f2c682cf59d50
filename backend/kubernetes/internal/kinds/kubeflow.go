package kinds

import (
	"cmp"
	"context"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/job"
)

// kubeflow is what PyTorchJob, TFJob and MPIJob have in common.
type kubeflow struct{}

const (
	kubeflowGroup  = "kubeflow.org"
	kubeflowLabels = "training.kubeflow.org/"
)

type kubeflowRunPolicy struct {
	CleanPodPolicy          string `json:"cleanPodPolicy"`
	Suspend                 bool   `json:"suspend,omitempty"`
	BackoffLimit            *int   `json:"backoffLimit,omitempty"`
	TTLSecondsAfterFinished *int32 `json:"ttlSecondsAfterFinished,omitempty"`
}

// runPolicy keeps the pods, which hold the logs.
func (kubeflow) runPolicy(r *render.Job) kubeflowRunPolicy {
	return kubeflowRunPolicy{CleanPodPolicy: "None", Suspend: r.Suspended, TTLSecondsAfterFinished: r.TTLSeconds()}
}

func (kubeflow) replicas(r *render.Job, group render.PodGroup, container string) (replicaSpec, error) {
	pod, err := r.NumberedPods(group, container)
	return replicaSpec{Replicas: group.Count, RestartPolicy: corev1.RestartPolicyNever, Template: pod}, err
}

// replaceable is like [kubeflow.replicas], but lets the operator replace a pod that exits with 128 or more.
// Apart from rank 0, only a disrupted or killed pod does that. The operator deletes the old
// pod, with its log and the cause of its end, so this is only for a job that has retries.
func (k kubeflow) replaceable(r *render.Job, group render.PodGroup, container string) (replicaSpec, error) {
	replicas, err := k.replicas(r, group, container)
	if group.FirstRank > 0 && r.Spec.Retries > 0 {
		replicas.RestartPolicy = "ExitCode"
		r.ReplacesPods(group.FirstRank)
	}
	return replicas, err
}

// kubeflowObject reads any of the three kinds.
type kubeflowObject struct {
	Spec struct {
		RunPolicy                                            struct{ Suspend bool }
		PytorchReplicaSpecs, TFReplicaSpecs, MPIReplicaSpecs map[string]replicaSize
		ElasticPolicy                                        *struct{ MinReplicas, MaxReplicas int }
		EnableDynamicWorker                                  bool
	}
	Status operatorStatus
}

func (kubeflow) Read(o *Object) (Progress, error) {
	var k kubeflowObject
	err := o.decode(&k)
	p := k.Status.progress()
	p.Suspended = k.Spec.RunPolicy.Suspend
	for _, roles := range []map[string]replicaSize{k.Spec.PytorchReplicaSpecs, k.Spec.TFReplicaSpecs, k.Spec.MPIReplicaSpecs} {
		for _, role := range roles {
			p.GPUs += role.gpus()
		}
	}
	return p, err
}

func (kubeflow) PodSelector(o *Object) string {
	// Arena installs forks of the operators, whose pods have only its labels in common.
	if o.Labels["createdBy"] != "" && o.Labels["release"] == o.Name {
		return "release=" + o.Name + ",createdBy=" + o.Labels["createdBy"]
	}
	return kubeflowLabels + "job-name=" + o.Name + "," + kubeflowLabels + "operator-name in (" + o.Kind.Info().Name + "-controller,mpi-operator)"
}

func (kubeflow) Place(o *Object, pod *corev1.Pod) Placement {
	labels := pod.Labels
	p := placeByRole(pod, cmp.Or(labels[kubeflowLabels+"replica-type"], labels[kubeflowLabels+"job-role"],
		labels["replica-type"], labels["pytorch-replica-type"], labels["tf-replica-type"], labels["mpi_role_type"], job.RoleWorker))
	p.Container = map[string]string{"pytorchjob": "pytorch", "tfjob": "tensorflow"}[o.Kind.Info().Name]
	return p
}

func (kubeflow) Suspend(ctx context.Context, api *kube.Client, o *Object, suspended bool) error {
	return setSpec(ctx, api, o, kube.Fields{"runPolicy": kube.Fields{"suspend": suspended}})
}

func (kubeflow) setWorkers(ctx context.Context, api *kube.Client, o *Object, field string, workers int) error {
	replicas, err := podsAfterChief(o, workers)
	if err != nil {
		return err
	}
	return setSpec(ctx, api, o, kube.Fields{field: kube.Fields{"Worker": kube.Fields{"replicas": replicas}}})
}

// pytorchJob has rank 0 as its Master, even when it is elastic. Without a Master, the first worker to leave would end the job.
type pytorchJob struct{ kubeflow }

type pytorchJobSpec struct {
	RunPolicy           kubeflowRunPolicy      `json:"runPolicy"`
	NprocPerNode        string                 `json:"nprocPerNode,omitempty"`
	ElasticPolicy       *pytorchElasticPolicy  `json:"elasticPolicy,omitempty"`
	PytorchReplicaSpecs map[string]replicaSpec `json:"pytorchReplicaSpecs"`
}

type pytorchElasticPolicy struct {
	MinReplicas int    `json:"minReplicas"`
	MaxReplicas int    `json:"maxReplicas"`
	RdzvBackend string `json:"rdzvBackend"`
	RdzvHost    string `json:"rdzvHost"`
}

func (pytorchJob) Info() Info {
	return Info{Name: "pytorchjob", group: kubeflowGroup, plural: "pytorchjobs", versions: []string{"v1"}}
}

func (k pytorchJob) Render(r *render.Job) (any, error) {
	chief, rest, err := r.ChiefAndRest()
	if err != nil {
		return nil, err
	}
	master := r.Name + "-master-0"
	r.SetLeader(master)
	spec := pytorchJobSpec{RunPolicy: k.runPolicy(r), PytorchReplicaSpecs: map[string]replicaSpec{}}
	if r.Spec.Framework != "" || r.Spec.ProcsPerNode > 0 {
		spec.NprocPerNode = strconv.Itoa(r.ProcsPerNode(rest.Role))
	}
	if nodes := r.Spec.Nodes; nodes.Elastic() {
		size := 1 + rest.Count
		spec.ElasticPolicy = &pytorchElasticPolicy{size, size + nodes.Max - nodes.Min, "c10d", master}
	}
	spec.PytorchReplicaSpecs["Master"], err = k.replicas(r, chief, "pytorch")
	if err == nil && r.HasPeers() {
		spec.PytorchReplicaSpecs["Worker"], err = k.replaceable(r, rest, "pytorch")
	}
	return custom[pytorchJobSpec]{r.ObjectMeta(), spec}, err
}

func (k pytorchJob) Scale(ctx context.Context, api *kube.Client, o *Object, workers int) error {
	var current kubeflowObject
	if err := o.decode(&current); err != nil {
		return err
	}
	policy := current.Spec.ElasticPolicy
	if policy == nil {
		return cannotScale(o, "it has no elasticPolicy")
	}
	if _, ours := o.Annotations[layout.AnnotationJob]; !ours {
		// The policy's range counts the Master.
		masters := 0
		if _, ok := current.Spec.PytorchReplicaSpecs["Master"]; ok {
			masters = 1
		}
		if err := checkRange(o, workers, policy.MinReplicas-masters, policy.MaxReplicas-masters); err != nil {
			return err
		}
	}
	return k.setWorkers(ctx, api, o, "pytorchReplicaSpecs", workers)
}

type tfJob struct{ kubeflow }

type tfJobSpec struct {
	RunPolicy      kubeflowRunPolicy      `json:"runPolicy"`
	TFReplicaSpecs map[string]replicaSpec `json:"tfReplicaSpecs"`
}

func (tfJob) Info() Info {
	return Info{Name: "tfjob", group: kubeflowGroup, plural: "tfjobs", versions: []string{"v1"}}
}

func (k tfJob) Render(r *render.Job) (any, error) {
	if r.Spec.Nodes.Elastic() {
		return nil, r.Refuse("cannot be elastic: give one number of nodes")
	}
	types := map[string]string{job.RoleMain: "Chief", job.RoleWorker: "Worker", job.RolePS: "PS", job.RoleEvaluator: "Evaluator"}
	spec := tfJobSpec{RunPolicy: k.runPolicy(r), TFReplicaSpecs: map[string]replicaSpec{}}
	rank := 0
	for _, role := range r.Spec.ResolvedRoles() {
		name, ok := types[role.Name]
		if !ok {
			return nil, r.Refuse("has no role %q: use main, worker, ps or evaluator", role.Name)
		}
		if rank == 0 {
			r.SetLeader(r.Name + "-" + strings.ToLower(name) + "-0")
		}
		replicas, err := k.replaceable(r, render.PodGroup{Role: role, FirstRank: rank, Count: role.Count}, "tensorflow")
		if err != nil {
			return nil, err
		}
		spec.TFReplicaSpecs[name] = replicas
		rank += role.Count
	}
	return custom[tfJobSpec]{r.ObjectMeta(), spec}, nil
}

func (k tfJob) Scale(ctx context.Context, api *kube.Client, o *Object, workers int) error {
	var current kubeflowObject
	if err := o.decode(&current); err != nil {
		return err
	}
	if !current.Spec.EnableDynamicWorker {
		return cannotScale(o, "it does not set enableDynamicWorker")
	}
	return k.setWorkers(ctx, api, o, "tfReplicaSpecs", workers)
}

// mpiJob has rank 0 as its Launcher. The agents carry the remote launch, so the image needs no sshd or kubectl.
type mpiJob struct{ kubeflow }

// arenaMPIVersion is the version that Arena installs. Its jobs are read, but none is made.
const arenaMPIVersion = "v1alpha1"

type mpiJobSpec struct {
	RunPolicy           kubeflowRunPolicy      `json:"runPolicy"`
	SlotsPerWorker      int                    `json:"slotsPerWorker"`
	RunLauncherAsWorker bool                   `json:"runLauncherAsWorker,omitempty"`
	MPIReplicaSpecs     map[string]replicaSpec `json:"mpiReplicaSpecs"`
}

func (mpiJob) Info() Info {
	return Info{Name: "mpijob", group: kubeflowGroup, plural: "mpijobs", versions: []string{"v2beta1", "v1", arenaMPIVersion}}
}

func (k mpiJob) Render(r *render.Job) (any, error) {
	if r.Resource.Version == arenaMPIVersion {
		return nil, r.Refuse("needs MPIJob v1 or v2beta1, and this cluster has only %s: use --kind job, which runs MPI with no operator", arenaMPIVersion)
	}
	if err := needLauncherFramework(r); err != nil {
		return nil, err
	}
	chief, rest, err := r.ChiefAndRest()
	if err != nil {
		return nil, err
	}
	if rest.Count == 0 && r.Spec.Nodes.Elastic() {
		return nil, r.Refuse("needs a worker beside the launcher to be elastic: use --nodes 2:%d, or add --role launcher=1", r.Spec.Nodes.Max)
	}
	launcher, err := r.LeaderPod(chief)
	if err != nil {
		return nil, err
	}
	spec := mpiJobSpec{
		RunPolicy: k.runPolicy(r), SlotsPerWorker: r.ProcsPerNode(rest.Role),
		MPIReplicaSpecs: map[string]replicaSpec{"Launcher": {Replicas: 1, RestartPolicy: corev1.RestartPolicyNever, Template: launcher}},
	}
	if r.Resource.Version != "v1" {
		// Otherwise the operator hides the launcher's GPUs, and runs a failed launcher again.
		spec.RunLauncherAsWorker = chief.Role.Name != job.RoleLauncher
		spec.RunPolicy.BackoffLimit = new(0)
	}
	if rest.Count > 0 {
		spec.MPIReplicaSpecs["Worker"], err = k.replicas(r, rest, "")
	}
	return custom[mpiJobSpec]{r.ObjectMeta(), spec}, err
}

func (k mpiJob) Read(o *Object) (Progress, error) {
	if o.Resource.Version != arenaMPIVersion {
		return k.kubeflow.Read(o)
	}
	var old struct {
		Spec   replicaSize
		Status struct {
			operatorStatus
			LauncherStatus string
		}
	}
	err := o.decode(&old)
	p := Progress{GPUs: old.Spec.gpus(), Started: kube.TimeOf(old.Status.StartTime), Finished: kube.TimeOf(old.Status.CompletionTime)}
	states := map[string]job.State{"Active": job.Running, "Succeeded": job.Succeeded, "Failed": job.Failed}
	p.setState(cmp.Or(states[old.Status.LauncherStatus], job.Starting), old.Status.CompletionTime)
	return p, err
}

func (k mpiJob) PodSelector(o *Object) string {
	if o.Resource.Version == arenaMPIVersion {
		return "mpi_job_name=" + o.Name
	}
	return k.kubeflow.PodSelector(o)
}

func (k mpiJob) Suspend(ctx context.Context, api *kube.Client, o *Object, suspended bool) error {
	if o.Resource.Version == arenaMPIVersion {
		return job.Errorf(job.ErrUnsupported, "an MPIJob of version %s cannot be suspended: `stint rm` ends it", arenaMPIVersion)
	}
	return k.kubeflow.Suspend(ctx, api, o, suspended)
}

func (k mpiJob) Scale(ctx context.Context, api *kube.Client, o *Object, workers int) error {
	if o.Resource.Version == arenaMPIVersion {
		return cannotScale(o, "its version is "+arenaMPIVersion)
	}
	return k.setWorkers(ctx, api, o, "mpiReplicaSpecs", workers)
}
