package job

// TrainJob holds the settings of the Kubernetes kind trainjob.
type TrainJob struct {
	// Runtime names the ClusterTrainingRuntime to run in, such as torch-distributed.
	// Without it the job brings a TrainingRuntime of its own.
	Runtime string `json:"runtime,omitempty"`
	// Namespaced means that Runtime names a TrainingRuntime in the job's namespace.
	Namespaced bool `json:"namespaced,omitempty"`
}

// Volcano holds the settings of the Kubernetes kind volcano.
type Volcano struct {
	// MinAvailable is how many pods must fit before any starts. The default is all of them.
	MinAvailable int `json:"minAvailable,omitempty"`
	// Plugins maps Volcano's job plugins, such as svc and env, to their arguments.
	Plugins map[string][]string `json:"plugins,omitempty"`
}

// SparkApplication holds the settings of the Kubernetes kind spark.
type SparkApplication struct {
	// Version is the version of Spark in the image. The default is 4.0.0.
	Version string `json:"version,omitempty"`
	// MainClass is the class to run when the command is a jar.
	MainClass string `json:"mainClass,omitempty"`
	// Conf holds Spark properties.
	Conf map[string]string `json:"conf,omitempty"`
}

// HyperPod holds the settings of the Kubernetes kind hyperpod.
type HyperPod struct {
	// Spares is how many more nodes' quota is held to replace faulty ones.
	Spares int `json:"spares,omitempty"`
	// DeepHealthCheck keeps the job to nodes that passed the deep health check.
	DeepHealthCheck bool `json:"deepHealthCheck,omitempty"`
	// PreferredTopology is a node label, such as topology.k8s.aws/ultraserver-id, whose value the nodes should share.
	PreferredTopology string `json:"preferredTopology,omitempty"`
	// RequiredTopology is a node label whose value the nodes must share.
	RequiredTopology string `json:"requiredTopology,omitempty"`
	// Partition is a GPU partition, such as mig-1g.5gb. The job's GPUs are then that many partitions.
	Partition string `json:"partition,omitempty"`
	// FaultDeadline is how long recovery from a fault may take.
	FaultDeadline Duration `json:"faultDeadline,omitempty"`
	// ActiveDeadline limits the whole job, with all its restarts.
	ActiveDeadline Duration `json:"activeDeadline,omitempty"`
	// ExitAfter is how long a pod whose work is over waits for the operator to restart or end it. The default is 5m.
	ExitAfter Duration `json:"exitAfter,omitempty"`
	// WorkloadMode is passed to the operator as it is.
	WorkloadMode string `json:"workloadMode,omitempty"`
	// Restart says when restarts of the processes give way to a restart of the whole job.
	Restart *HyperPodRestart `json:"restart,omitempty"`
	// Elastic refines how a job with MIN:MAX nodes changes size.
	Elastic *HyperPodElastic `json:"elastic,omitempty"`
	// LauncherArgs are more flags for hyperpodrun, such as --inprocess-restart.
	LauncherArgs []string `json:"launcherArgs,omitempty"`
}

// HyperPodRestart is a HyperPod job's restart policy.
type HyperPodRestart struct {
	// Period is the time over which restarts are counted. The default is 12h.
	Period Duration `json:"period,omitempty"`
	// ProcessRestarts is how many restarts of the processes within Period lead to one of the whole job.
	ProcessRestarts *int `json:"processRestarts,omitempty"`
	// FullRestarts is how many restarts of the whole job are allowed.
	FullRestarts *int `json:"fullRestarts,omitempty"`
	// AvoidNodes is how many nodes that keep failing are avoided.
	AvoidNodes *int `json:"avoidNodes,omitempty"`
}

// HyperPodElastic is a HyperPod job's elastic policy.
type HyperPodElastic struct {
	// Step is how many nodes are added or removed at a time.
	Step int `json:"step,omitempty"`
	// Sizes lists the only numbers of nodes allowed, in place of Step.
	Sizes []int `json:"sizes,omitempty"`
	// ScalingTimeout is how long a change of size may take.
	ScalingTimeout Duration `json:"scalingTimeout,omitempty"`
	// ShutdownTimeout is how long the job has to save a checkpoint before a change.
	ShutdownTimeout Duration `json:"shutdownTimeout,omitempty"`
	// FaultyScaleDownTimeout is how long a faulty node is waited for before the job shrinks.
	FaultyScaleDownTimeout Duration `json:"faultyScaleDownTimeout,omitempty"`
	// ScaleUpSnooze is how long after a restart the job does not grow.
	ScaleUpSnooze Duration `json:"scaleUpSnooze,omitempty"`
}
