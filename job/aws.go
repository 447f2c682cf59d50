package job

// AWS holds the settings that only AWS targets read.
type AWS struct {
	// Role is the ARN of the IAM role that the job runs as. It replaces the target's.
	Role string `json:"role,omitempty"`
	// QuotaShare is the share to wait in on a quota-management queue. A fair-share queue takes share instead.
	QuotaShare string `json:"quotaShare,omitempty"`
	// PreemptionRetries is how often Batch queues the job again after preempting it. The default has no limit.
	PreemptionRetries *int `json:"preemptionRetries,omitempty"`
	// Attempts is how many training jobs Batch may start, from 1 to 10. The default is retries + 1.
	Attempts int `json:"attempts,omitempty"`
	// RetryRules, at most 5, say which failed training jobs Batch starts again. The first match decides.
	// By default it does so only after an internal error of SageMaker.
	RetryRules []AWSRetryRule `json:"retryRules,omitempty"`
	// Tags go on the Batch job, and win over labels of the same key.
	Tags map[string]string `json:"tags,omitempty"`

	// Spot asks for managed spot capacity.
	Spot bool `json:"spot,omitempty"`
	// SpotWait is how long the job may wait for spot capacity, on top of its running time. The default is 1d.
	SpotWait Duration `json:"spotWait,omitempty"`
	// Subnets, from 1 to 16, place the job in a VPC.
	Subnets []string `json:"subnets,omitempty"`
	// SecurityGroups, from 1 to 5, go with Subnets.
	SecurityGroups []string `json:"securityGroups,omitempty"`
	// Channels are inputs that SageMaker provides, each in the folder that SM_CHANNEL_NAME names.
	Channels []AWSChannel `json:"channels,omitempty"`
	// Hyperparameters reach the job as SM_HPS and SM_HP_NAME. A sweep's {{key}} is replaced in the values.
	Hyperparameters map[string]string `json:"hyperparameters,omitempty"`
	// Checkpoints is the s3:// URI that SageMaker keeps the checkpoint folder in. The default is in the target's storage.
	Checkpoints string `json:"checkpoints,omitempty"`
	// ModelOutput is the s3:// URI below which SageMaker leaves model.tar.gz. The default is in the target's storage.
	ModelOutput string `json:"modelOutput,omitempty"`
	// RequestPatch is a JSON merge patch for the CreateTrainingJob request, for settings such as a training plan,
	// a file system, KMS keys or a warm pool. The channels in InputDataConfig are merged by name.
	RequestPatch map[string]any `json:"requestPatch,omitempty"`
}

// AWSRetryRule matches the reason that Batch gives for a failed training job.
type AWSRetryRule struct {
	// Action is retry or stop.
	Action RetryAction `json:"action"`
	// Reason is a pattern such as "Received status from SageMaker: ClientError*".
	Reason string `json:"reason"`
}

// AWSChannel is a SageMaker input channel.
type AWSChannel struct {
	// Name is the channel's folder below /opt/ml/input/data.
	Name string `json:"name"`
	// Source is an s3:// prefix.
	Source string `json:"source"`
	// Mode is File, which downloads first and is the default, FastFile or Pipe.
	Mode string `json:"mode,omitempty"`
	// Sharded gives each node its own part of the objects.
	Sharded bool `json:"sharded,omitempty"`
}
