package job

// Kubernetes holds the settings that only Kubernetes targets read.
type Kubernetes struct {
	// Kind is the resource that runs the job: job, pytorchjob, tfjob, mpijob, trainjob, volcano, etjob, spark or hyperpod.
	Kind string `json:"kind,omitempty"`

	// GPUResource is the resource that GPUs are asked for as, such as amd.com/gpu
	// or nvidia.com/mig-1g.5gb. The default is nvidia.com/gpu.
	GPUResource string `json:"gpuResource,omitempty"`
	// Devices asks for other resources on each node, such as rdma/hca or vpc.amazonaws.com/efa.
	Devices map[string]int `json:"devices,omitempty"`
	// CPULimit is the most cores that a pod may use. By default there is no limit.
	CPULimit float64 `json:"cpuLimit,omitempty"`
	// MemoryLimit is the most memory that a pod may use. The default is what it asks for.
	MemoryLimit Bytes `json:"memoryLimit,omitempty"`
	// SharedMemory is the size of /dev/shm. By default it may take all of the pod's memory.
	SharedMemory Bytes `json:"sharedMemory,omitempty"`
	// Mounts are volumes and files to mount.
	Mounts []KubernetesMount `json:"mounts,omitempty"`

	// ImagePullPolicy is Always, IfNotPresent or Never.
	ImagePullPolicy string `json:"imagePullPolicy,omitempty"`
	// ImagePullSecrets names the Secrets that hold registry credentials.
	ImagePullSecrets []string `json:"imagePullSecrets,omitempty"`
	// ServiceAccount is the account that the pods run as.
	ServiceAccount string `json:"serviceAccount,omitempty"`
	// RunAsUser is the user ID to run as. By default it is the image's, where the namespace allows that.
	RunAsUser *int64 `json:"runAsUser,omitempty"`
	// Labels are put on the job's object, its pods and all else that stint creates for it.
	Labels map[string]string `json:"labels,omitempty"`
	// Annotations are put on the job's object and its pods, and on stint's own pods.
	Annotations map[string]string `json:"annotations,omitempty"`

	// NodeSelector holds labels that a node must have.
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`
	// Tolerations let the pods onto tainted nodes.
	Tolerations []KubernetesToleration `json:"tolerations,omitempty"`
	// SchedulerName picks a scheduler other than the default one.
	SchedulerName string `json:"schedulerName,omitempty"`
	// PriorityClass is the pods' PriorityClass.
	PriorityClass string `json:"priorityClass,omitempty"`
	// WorkloadPriorityClass is the Kueue class that orders the job in its queue.
	WorkloadPriorityClass string `json:"workloadPriorityClass,omitempty"`

	// HostNetwork uses the node's network.
	HostNetwork bool `json:"hostNetwork,omitempty"`
	// HostIPC uses the node's IPC namespace and shared memory.
	HostIPC bool `json:"hostIPC,omitempty"`
	// HostPID shows the node's processes.
	HostPID bool `json:"hostPID,omitempty"`

	// TTL has the cluster delete the job this long after it ends.
	TTL *Duration `json:"ttl,omitempty"`
	// PodPatch is a strategic merge patch for the pod template, with metadata and
	// spec at its top. The job's container is named main.
	PodPatch map[string]any `json:"podPatch,omitempty"`

	// TrainJob holds the settings of the kind trainjob.
	TrainJob *TrainJob `json:"trainJob,omitempty"`
	// Volcano holds the settings of the kind volcano.
	Volcano *Volcano `json:"volcano,omitempty"`
	// Spark holds the settings of the kind spark.
	Spark *SparkApplication `json:"spark,omitempty"`
	// HyperPod holds the settings of the kind hyperpod.
	HyperPod *HyperPod `json:"hyperPod,omitempty"`
}

// KubernetesMount puts one of Claim, HostPath, ConfigMap, Secret or File at Path.
type KubernetesMount struct {
	// Path is the absolute path in the container.
	Path string `json:"path"`
	// Claim names a PersistentVolumeClaim.
	Claim string `json:"claim,omitempty"`
	// HostPath is a path on the node.
	HostPath string `json:"hostPath,omitempty"`
	// ConfigMap names a ConfigMap, whose keys become files.
	ConfigMap string `json:"configMap,omitempty"`
	// Secret names a Secret, whose keys become files.
	Secret string `json:"secret,omitempty"`
	// File is a small file on the submitter's machine. A relative path starts at the job's folder.
	File string `json:"file,omitempty"`
	// SubPath mounts only this part of the volume.
	SubPath string `json:"subPath,omitempty"`
	// ReadOnly forbids writing.
	ReadOnly bool `json:"readOnly,omitempty"`
}

// KubernetesToleration tolerates the taints that match it. An empty one tolerates all.
type KubernetesToleration struct {
	// Key is the taint's key.
	Key string `json:"key,omitempty"`
	// Operator is Equal or Exists. The default is Equal with a Value, and Exists without.
	Operator string `json:"operator,omitempty"`
	// Value is the taint's value.
	Value string `json:"value,omitempty"`
	// Effect is NoSchedule, PreferNoSchedule or NoExecute. The default is any.
	Effect string `json:"effect,omitempty"`
}
