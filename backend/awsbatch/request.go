package awsbatch

import (
	"github.com/aws/aws-sdk-go-v2/service/batch"
	"github.com/aws/aws-sdk-go-v2/service/batch/types"
)

// submitRequest is the body of SubmitServiceJob. The SDK's own struct has no JSON form to show in a dry run.
type submitRequest struct {
	JobName    string            `json:"jobName"`
	JobQueue   string            `json:"jobQueue"`
	Type       string            `json:"serviceJobType"`
	Payload    string            `json:"serviceRequestPayload"`
	Token      string            `json:"clientToken"`
	Priority   *int              `json:"schedulingPriority,omitempty"`
	Share      string            `json:"shareIdentifier,omitempty"`
	QuotaShare string            `json:"quotaShareName,omitempty"`
	Retry      *retryStrategy    `json:"retryStrategy,omitempty"`
	Preemption *preemption       `json:"preemptionConfiguration,omitempty"`
	Timeout    *timeout          `json:"timeoutConfig,omitempty"`
	Tags       map[string]string `json:"tags,omitempty"`
}

type retryStrategy struct {
	Attempts int         `json:"attempts"`
	Rules    []retryRule `json:"evaluateOnExit,omitempty"`
}

type retryRule struct {
	Action types.ServiceJobRetryAction `json:"action"`
	Reason string                      `json:"onStatusReason"`
}

type preemption struct {
	Retries int `json:"preemptionRetriesBeforeTermination"`
}

type timeout struct {
	Seconds int64 `json:"attemptDurationSeconds"`
}

// input must be called only on a request that is within the limits.
func (r *submitRequest) input() *batch.SubmitServiceJobInput {
	in := &batch.SubmitServiceJobInput{
		JobName: &r.JobName, JobQueue: &r.JobQueue, ServiceJobType: types.ServiceJobType(r.Type),
		ServiceRequestPayload: &r.Payload, ClientToken: &r.Token, Tags: r.Tags,
	}
	if r.Priority != nil {
		in.SchedulingPriority = new(int32(*r.Priority))
	}
	if r.Share != "" {
		in.ShareIdentifier = &r.Share
	}
	if r.QuotaShare != "" {
		in.QuotaShareName = &r.QuotaShare
	}
	if r.Retry != nil {
		in.RetryStrategy = &types.ServiceJobRetryStrategy{Attempts: new(int32(r.Retry.Attempts))}
		for _, rule := range r.Retry.Rules {
			in.RetryStrategy.EvaluateOnExit = append(in.RetryStrategy.EvaluateOnExit,
				types.ServiceJobEvaluateOnExit{Action: rule.Action, OnStatusReason: &rule.Reason})
		}
	}
	if r.Preemption != nil {
		in.PreemptionConfiguration = &types.ServiceJobPreemptionConfiguration{PreemptionRetriesBeforeTermination: new(int32(r.Preemption.Retries))}
	}
	if r.Timeout != nil {
		in.TimeoutConfig = &types.ServiceJobTimeout{AttemptDurationSeconds: new(int32(r.Timeout.Seconds))}
	}
	return in
}

// trainingJob is the part of CreateTrainingJob that stint writes or checks. The
// SDK's SageMaker module would add more to start-up than all the rest.
type trainingJob struct {
	TrainingJobName           string
	RoleArn                   string
	AlgorithmSpecification    algorithm
	HyperParameters           map[string]string `json:",omitempty"`
	Environment               map[string]string `json:",omitempty"`
	InputDataConfig           []channel         `json:",omitempty"`
	OutputDataConfig          struct{ S3OutputPath string }
	CheckpointConfig          *checkpointConfig `json:",omitempty"`
	ResourceConfig            resourceConfig
	StoppingCondition         stoppingCondition
	EnableManagedSpotTraining bool                          `json:",omitempty"`
	VpcConfig                 *vpcConfig                    `json:",omitempty"`
	Tags                      []struct{ Key, Value string } `json:",omitempty"`
}

type algorithm struct {
	TrainingImage       string
	TrainingInputMode   string
	ContainerEntrypoint []string   `json:",omitempty"`
	ContainerArguments  []string   `json:",omitempty"`
	MetricDefinitions   []struct{} `json:",omitempty"`
}

type channel struct {
	ChannelName string
	DataSource  struct{ S3DataSource *s3Source }
	InputMode   string `json:",omitempty"`
}

type s3Source struct {
	S3DataType             string
	S3Uri                  string
	S3DataDistributionType string
}

type checkpointConfig struct{ S3Uri, LocalPath string }

type resourceConfig struct {
	InstanceType   string
	InstanceCount  int
	VolumeSizeInGB int64
	InstanceGroups []struct{ InstanceCount int } `json:",omitempty"`
}

func (r resourceConfig) nodes() int {
	n := r.InstanceCount
	for _, group := range r.InstanceGroups {
		n += group.InstanceCount
	}
	const mostShown = 4096
	return min(max(n, 1), mostShown)
}

type stoppingCondition struct {
	MaxRuntimeInSeconds  int64
	MaxWaitTimeInSeconds int64 `json:",omitempty"`
}

type vpcConfig struct{ Subnets, SecurityGroupIds []string }
