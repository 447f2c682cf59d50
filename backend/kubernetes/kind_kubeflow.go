package kubernetes

import (
	"cmp"
	"context"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/job"
)

// kubeflow is what PyTorchJob, TFJob and MPIJob have in common.
type kubeflow struct{}

const (
	kubeflowGroup  = "kubeflow.org"
	kubeflowLabels = "training.kubeflow.org/"
)

type kubeflowReplicas struct {
	Replicas int `json:"replicas"`
	// RestartPolicy is always Never. The others would run again a job whose agents have ended it.
	RestartPolicy corev1.RestartPolicy   `json:"restartPolicy"`
	Template      corev1.PodTemplateSpec `json:"template"`
}

type kubeflowRunPolicy struct {
	CleanPodPolicy          string `json:"cleanPodPolicy"`
	Suspend                 bool   `json:"suspend,omitempty"`
	BackoffLimit            *int   `json:"backoffLimit,omitempty"`
	TTLSecondsAfterFinished *int32 `json:"ttlSecondsAfterFinished,omitempty"`
}

// runPolicy keeps the pods, which hold the logs.
func (kubeflow) runPolicy(r *rendering) kubeflowRunPolicy {
	return kubeflowRunPolicy{CleanPodPolicy: "None", Suspend: r.suspended, TTLSecondsAfterFinished: r.ttlSeconds()}
}

func (kubeflow) replicas(r *rendering, group podGroup, container string) (kubeflowReplicas, error) {
	pod, err := r.numberedPods(group, container)
	return kubeflowReplicas{group.count, corev1.RestartPolicyNever, pod}, err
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

func (kubeflow) read(o *object) (progress, error) {
	var k kubeflowObject
	err := o.decode(&k)
	p := k.Status.progress()
	p.suspended = k.Spec.RunPolicy.Suspend
	for _, roles := range []map[string]replicaSize{k.Spec.PytorchReplicaSpecs, k.Spec.TFReplicaSpecs, k.Spec.MPIReplicaSpecs} {
		for _, role := range roles {
			p.gpus += role.gpus()
		}
	}
	return p, err
}

func (kubeflow) podSelector(o *object) string {
	// Arena installs forks of the operators, whose pods have only its labels in common.
	if o.Labels["createdBy"] != "" && o.Labels["release"] == o.Name {
		return "release=" + o.Name + ",createdBy=" + o.Labels["createdBy"]
	}
	return kubeflowLabels + "job-name=" + o.Name + "," + kubeflowLabels + "operator-name in (" + o.kind.info().name + "-controller,mpi-operator)"
}

func (kubeflow) place(o *object, pod *corev1.Pod) placement {
	labels := pod.Labels
	p := placeByRole(pod, cmp.Or(labels[kubeflowLabels+"replica-type"], labels[kubeflowLabels+"job-role"],
		labels["replica-type"], labels["pytorch-replica-type"], labels["tf-replica-type"], labels["mpi_role_type"], job.RoleWorker))
	p.container = map[string]string{"pytorchjob": "pytorch", "tfjob": "tensorflow"}[o.kind.info().name]
	return p
}

func (kubeflow) suspend(ctx context.Context, c *cluster, o *object, suspended bool) error {
	return c.setSpec(ctx, o, fields{"runPolicy": fields{"suspend": suspended}})
}

func (kubeflow) setWorkers(ctx context.Context, c *cluster, o *object, field string, workers int) error {
	replicas, err := besideChief(o, workers)
	if err != nil {
		return err
	}
	return c.setSpec(ctx, o, fields{field: fields{"Worker": fields{"replicas": replicas}}})
}

// pytorchJob has rank 0 as its Master, also when it is elastic: without one the first worker to leave would end the job.
type pytorchJob struct{ kubeflow }

type pytorchJobSpec struct {
	RunPolicy           kubeflowRunPolicy           `json:"runPolicy"`
	NprocPerNode        string                      `json:"nprocPerNode,omitempty"`
	ElasticPolicy       *pytorchElasticPolicy       `json:"elasticPolicy,omitempty"`
	PytorchReplicaSpecs map[string]kubeflowReplicas `json:"pytorchReplicaSpecs"`
}

type pytorchElasticPolicy struct {
	MinReplicas int    `json:"minReplicas"`
	MaxReplicas int    `json:"maxReplicas"`
	RdzvBackend string `json:"rdzvBackend"`
	RdzvHost    string `json:"rdzvHost"`
}

func (pytorchJob) info() kindInfo {
	return kindInfo{name: "pytorchjob", group: kubeflowGroup, plural: "pytorchjobs", versions: []string{"v1"}}
}

func (k pytorchJob) render(r *rendering) (any, error) {
	chief, rest, err := r.chiefAndRest()
	if err != nil {
		return nil, err
	}
	master := r.name + "-master-0"
	r.meetAt(master)
	spec := pytorchJobSpec{RunPolicy: k.runPolicy(r), PytorchReplicaSpecs: map[string]kubeflowReplicas{}}
	if r.spec.Framework != "" || r.spec.ProcsPerNode > 0 {
		spec.NprocPerNode = strconv.Itoa(r.procsPerNode(rest.role))
	}
	if nodes := r.spec.Nodes; nodes.Elastic() {
		size := 1 + rest.count
		spec.ElasticPolicy = &pytorchElasticPolicy{size, size + nodes.Max - nodes.Min, "c10d", master}
	}
	spec.PytorchReplicaSpecs["Master"], err = k.replicas(r, chief, "pytorch")
	if err == nil && r.hasPeers() {
		spec.PytorchReplicaSpecs["Worker"], err = k.replicas(r, rest, "pytorch")
	}
	return custom[pytorchJobSpec]{r.objectMeta(), spec}, err
}

func (k pytorchJob) scale(ctx context.Context, c *cluster, o *object, workers int) error {
	var current kubeflowObject
	if err := o.decode(&current); err != nil {
		return err
	}
	policy := current.Spec.ElasticPolicy
	if policy == nil {
		return cannotScale(o, "it has no elasticPolicy")
	}
	if _, ours := o.Annotations[annotationJob]; !ours {
		// The policy's range counts the Master.
		masters := 0
		if _, ok := current.Spec.PytorchReplicaSpecs["Master"]; ok {
			masters = 1
		}
		if err := checkRange(o, workers, policy.MinReplicas-masters, policy.MaxReplicas-masters); err != nil {
			return err
		}
	}
	return k.setWorkers(ctx, c, o, "pytorchReplicaSpecs", workers)
}

type tfJob struct{ kubeflow }

type tfJobSpec struct {
	RunPolicy      kubeflowRunPolicy           `json:"runPolicy"`
	TFReplicaSpecs map[string]kubeflowReplicas `json:"tfReplicaSpecs"`
}

func (tfJob) info() kindInfo {
	return kindInfo{name: "tfjob", group: kubeflowGroup, plural: "tfjobs", versions: []string{"v1"}}
}

func (k tfJob) render(r *rendering) (any, error) {
	if r.spec.Nodes.Elastic() {
		return nil, r.refuse("cannot be elastic: give one number of nodes")
	}
	types := map[string]string{job.RoleMain: "Chief", job.RoleWorker: "Worker", job.RolePS: "PS", job.RoleEvaluator: "Evaluator"}
	spec := tfJobSpec{RunPolicy: k.runPolicy(r), TFReplicaSpecs: map[string]kubeflowReplicas{}}
	rank := 0
	for _, role := range r.spec.ResolvedRoles() {
		name, ok := types[role.Name]
		if !ok {
			return nil, r.refuse("has no role %q: use main, worker, ps or evaluator", role.Name)
		}
		if rank == 0 {
			r.meetAt(r.name + "-" + strings.ToLower(name) + "-0")
		}
		replicas, err := k.replicas(r, podGroup{role, rank, role.Count}, "tensorflow")
		if err != nil {
			return nil, err
		}
		spec.TFReplicaSpecs[name] = replicas
		rank += role.Count
	}
	return custom[tfJobSpec]{r.objectMeta(), spec}, nil
}

func (k tfJob) scale(ctx context.Context, c *cluster, o *object, workers int) error {
	var current kubeflowObject
	if err := o.decode(&current); err != nil {
		return err
	}
	if !current.Spec.EnableDynamicWorker {
		return cannotScale(o, "it does not set enableDynamicWorker")
	}
	return k.setWorkers(ctx, c, o, "tfReplicaSpecs", workers)
}

// mpiJob has rank 0 as its Launcher. The agents carry the remote launch, so the image needs no sshd or kubectl.
type mpiJob struct{ kubeflow }

// arenaMPIVersion is the version that Arena installs. Its jobs are read, but none is made.
const arenaMPIVersion = "v1alpha1"

type mpiJobSpec struct {
	RunPolicy           kubeflowRunPolicy           `json:"runPolicy"`
	SlotsPerWorker      int                         `json:"slotsPerWorker"`
	RunLauncherAsWorker bool                        `json:"runLauncherAsWorker,omitempty"`
	MPIReplicaSpecs     map[string]kubeflowReplicas `json:"mpiReplicaSpecs"`
}

func (mpiJob) info() kindInfo {
	return kindInfo{name: "mpijob", group: kubeflowGroup, plural: "mpijobs", versions: []string{"v2beta1", "v1", arenaMPIVersion}}
}

func (k mpiJob) render(r *rendering) (any, error) {
	if r.resource.Version == arenaMPIVersion {
		return nil, r.refuse("needs MPIJob v1 or v2beta1, and this cluster has only %s: use --kind job, which runs MPI with no operator", arenaMPIVersion)
	}
	if err := r.needLauncherFramework(); err != nil {
		return nil, err
	}
	chief, rest, err := r.chiefAndRest()
	if err != nil {
		return nil, err
	}
	if rest.count == 0 && r.spec.Nodes.Elastic() {
		return nil, r.refuse("needs a worker beside the launcher to be elastic: use --nodes 2:%d, or add --role launcher=1", r.spec.Nodes.Max)
	}
	launcher, err := r.leaderPod(chief)
	if err != nil {
		return nil, err
	}
	spec := mpiJobSpec{
		RunPolicy: k.runPolicy(r), SlotsPerWorker: r.procsPerNode(rest.role),
		MPIReplicaSpecs: map[string]kubeflowReplicas{"Launcher": {1, corev1.RestartPolicyNever, launcher}},
	}
	if r.resource.Version != "v1" {
		// Otherwise the operator hides the launcher's GPUs, and runs a failed launcher again.
		spec.RunLauncherAsWorker, spec.RunPolicy.BackoffLimit = chief.role.Name != job.RoleLauncher, new(0)
	}
	if rest.count > 0 {
		spec.MPIReplicaSpecs["Worker"], err = k.replicas(r, rest, "")
	}
	return custom[mpiJobSpec]{r.objectMeta(), spec}, err
}

func (k mpiJob) read(o *object) (progress, error) {
	if o.resource.Version != arenaMPIVersion {
		return k.kubeflow.read(o)
	}
	var old struct {
		Spec   replicaSize
		Status struct {
			operatorStatus
			LauncherStatus string
		}
	}
	err := o.decode(&old)
	p := progress{state: job.Starting, gpus: old.Spec.gpus(), started: timeOf(old.Status.StartTime), finished: timeOf(old.Status.CompletionTime)}
	switch old.Status.LauncherStatus {
	case "Active":
		p.state = job.Running
	case "Succeeded":
		p.state = job.Succeeded
	case "Failed":
		p.state, p.reason = job.Failed, job.ReasonError
	}
	return p, err
}

func (k mpiJob) podSelector(o *object) string {
	if o.resource.Version == arenaMPIVersion {
		return "mpi_job_name=" + o.Name
	}
	return k.kubeflow.podSelector(o)
}

func (k mpiJob) suspend(ctx context.Context, c *cluster, o *object, suspended bool) error {
	if o.resource.Version == arenaMPIVersion {
		return job.Errorf(job.ErrUnsupported, "an MPIJob of version %s cannot be suspended: `stint rm` ends it", arenaMPIVersion)
	}
	return k.kubeflow.suspend(ctx, c, o, suspended)
}

func (k mpiJob) scale(ctx context.Context, c *cluster, o *object, workers int) error {
	if o.resource.Version == arenaMPIVersion {
		return cannotScale(o, "its version is "+arenaMPIVersion)
	}
	return k.setWorkers(ctx, c, o, "mpiReplicaSpecs", workers)
}
