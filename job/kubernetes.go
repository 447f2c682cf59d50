package job

// Kubernetes holds the settings that only Kubernetes targets read.
type Kubernetes struct {
	// Kind is the resource that runs the job: job, pytorchjob, tfjob, mpijob, trainjob, volcano, etjob, spark or hyperpod.
	Kind string `json:"kind,omitempty"`
}
