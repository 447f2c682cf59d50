package awsbatch

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/batch"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// wireBody returns the JSON that the SDK would send. Its client here keeps the request and sends nothing.
func wireBody(r *batch.SubmitServiceJobInput) (body json.RawMessage) {
	keep := smithyhttp.ClientDoFunc(func(request *http.Request) (*http.Response, error) {
		body, _ = io.ReadAll(request.Body) // it is in memory
		return nil, errors.ErrUnsupported
	})
	client := batch.New(batch.Options{Region: "none", Credentials: aws.AnonymousCredentials{}, Retryer: aws.NopRetryer{}, HTTPClient: keep})
	_, _ = client.SubmitServiceJob(context.Background(), r)
	return body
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
