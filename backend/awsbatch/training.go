package awsbatch

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/batch"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/protocol/retry"
	"github.com/stintml/stint/job"
)

// Places in a training container.
const (
	channelsDir   = "/opt/ml/input/data"
	checkpointDir = "/opt/ml/checkpoints"
	// scratchDir is on the job's volume, which most of the container is not.
	scratchDir = "/tmp/stint"

	// The agent hides the channels with this prefix from the job.
	ownChannel   = "stint-"
	agentChannel = ownChannel + "agent"
	planChannel  = ownChannel + "plan"
	codeChannel  = ownChannel + "code"
)

// bootstrap copies the agent because a channel's files are not executable, and may be another user's.
const bootstrap = `a=/tmp/.stint-agent; cp ` + channelsDir + "/" + agentChannel + `/stint-agent $a && chmod +x $a && exec $a "$@"`

const (
	defaultVolume   = 30 * job.GiB
	defaultSpotWait = 24 * time.Hour
)

// renderSpec makes the plan, and a training job that runs the agent for the job or each trial.
func (s *submission) renderSpec() error {
	spec := &s.record.Spec
	roles := spec.ResolvedRoles()
	for _, role := range roles {
		if role.Image != roles[0].Image || *role.Resources != *roles[0].Resources {
			return job.Errorf(job.ErrUnsupported, "a SageMaker job has one image and one instance type, and role %s differs from %s", role.Name, roles[0].Name)
		}
		if role.Command.IsZero() && spec.Python == nil && spec.Notebook == nil && role.Name == roles[0].Name {
			return job.Errorf(job.ErrInvalid, "nothing to run: give a command, or use a CreateTrainingJob file to run the image's own")
		}
	}
	if spec.Output != "" && !strings.HasPrefix(spec.Output, "s3://") {
		return job.Errorf(job.ErrUnsupported, "a SageMaker job's disk does not last, so its output must be an s3:// URI, not %q", spec.Output)
	}
	s.findings.RefuseIf(spec.GracePeriod() > maxGrace, "--grace is %s, and the limit is %s: SageMaker kills a job 120s after asking it to stop",
		job.Duration(spec.GracePeriod()), strconv.FormatInt(seconds(maxGrace), 10)+"s")
	for _, rule := range s.options.RetryRules {
		if rule.Action == job.ActionRetry && strings.Contains(rule.Reason, "AlgorithmError") {
			return job.Errorf(job.ErrInvalid, "aws.retryRules are for failures of the service: to run a failed command again, use --retries and retry.rules")
		}
	}
	s.findings.RefuseIf(s.options.SpotWait > 0 && !s.options.Spot, "aws.spotWait needs aws.spot")
	// The agent's architecture and Batch's time limit follow from what the patch sets.
	patch, err := decodeTrainingJob(patchField, s.options.RequestPatch)
	if err != nil {
		return err
	}
	resources := *roles[0].Resources
	resources.Disk = cmp.Or(resources.Disk, s.defaultDisk())
	asked, patched := resources.InstanceType, patch.ResourceConfig.InstanceType
	if asked != patched && strings.HasPrefix(asked, "ml.") && !isInstanceName(asked) {
		return job.Errorf(job.ErrInvalid, "SageMaker has no instance type %s%s; if it is newer than this stint, set ResourceConfig.InstanceType to it in %s",
			asked, instanceHint(asked), patchField)
	}
	resources.InstanceType = cmp.Or(patched, asked)
	if asked != "" && asked != resources.InstanceType {
		s.findings.Noticef("each node is %s, as %s says, and not %s", patched, patchField, asked)
	}
	instanceType, err := chooseInstance(resources, &s.findings.Findings)
	if err != nil {
		return err
	}
	if err := checkDisk(instanceType, resources.Disk); err != nil {
		return err
	}
	agent, err := lifecycle.FindAgent(s.driver.target.Programs, architecture(instanceType))
	if err != nil {
		return err
	}
	s.delivery = &lifecycle.Delivery{Request: s.req, Plan: s.makePlan(), Agents: []lifecycle.Agent{agent}}
	limit := s.runtimeLimit(patch.StoppingCondition.MaxRuntimeInSeconds)
	batchLimit := time.Duration(0)
	if spec.Timeout > 0 && !s.options.Spot {
		batchLimit = limit
	}
	for _, id := range lifecycle.RunIDs(spec) {
		t := s.trainingJob(id, roles[0], instanceType, limit)
		if err := s.addTrainingJob(id, t, batchLimit); err != nil || len(s.findings.Problems) > 0 {
			return err
		}
	}
	return nil
}

func (s *submission) addTrainingJob(id string, t *trainingJob, batchLimit time.Duration) error {
	if len(s.options.RequestPatch) == 0 {
		return s.addRequest(id, t, t, batchLimit)
	}
	fields, patched, err := s.patchRequest(t)
	if err != nil {
		return err
	}
	delete(fields, "Tags")
	return s.addRequest(id, fields, patched, batchLimit)
}

func (s *submission) makePlan() *plan.Plan {
	p := &plan.Plan{Spec: s.record.Spec, Code: s.req.Code, Target: s.driver.target.Name, Site: plan.Site{
		Root: scratchDir, Mirror: s.places.URI(""), CheckpointDir: checkpointDir,
		S3:       plan.S3{Endpoint: s.driver.settings.Endpoint, Region: s.driver.settings.Region},
		Platform: plan.SageMaker, FramedLog: true, RetryInPlace: true, Notifies: true,
	}}
	if s.options.Attempts > 1 && p.Spec.Retry.Disruptions == nil {
		// Without this, the agent that Batch starts after a lost attempt would refuse to run.
		p.Spec.Retry.Disruptions = new(retry.DefaultDisruptions)
	}
	if digest := s.codeBase(); digest != "" {
		p.Site.Bundles = map[string][]string{digest: {path.Join(channelsDir, codeChannel, path.Base(jobdir.Bundle(digest)))}}
	}
	if len(s.req.Secrets) > 0 {
		p.Site.PrivateFile = s.places.URI(lifecycle.SecretsFile(p.Spec.ID))
		p.Site.ErasePrivate = true
	}
	return p
}

func (s *submission) trainingJob(id string, role job.Role, instanceType string, limit time.Duration) *trainingJob {
	spec := &s.record.Spec
	options := &s.options
	t := &trainingJob{
		TrainingJobName: naming.Label(naming.Slug(spec.Name, 40)+"-"+strings.ReplaceAll(id, ".", "-"), 63),
		RoleArn:         cmp.Or(options.Role, s.driver.settings.Role),
		AlgorithmSpecification: algorithm{
			TrainingImage: role.Image, TrainingInputMode: "File",
			ContainerEntrypoint: []string{"/bin/sh", "-c", bootstrap, "stint"},
			ContainerArguments:  []string{"run", "--plan", path.Join(channelsDir, planChannel, jobdir.PlanFile)},
		},
		HyperParameters:  map[string]string{},
		InputDataConfig:  s.channels(),
		CheckpointConfig: &checkpointConfig{S3Uri: checkpointURI(s.places, spec, id), LocalPath: checkpointDir},
		ResourceConfig: resourceConfig{
			InstanceType: instanceType, InstanceCount: len(spec.Slots()),
			VolumeSizeInGB: int64((cmp.Or(role.Resources.Disk, s.defaultDisk()) + job.GiB - 1) / job.GiB),
		},
		StoppingCondition:         stoppingCondition{MaxRuntimeInSeconds: seconds(limit)},
		EnableManagedSpotTraining: options.Spot,
	}
	t.OutputDataConfig.S3OutputPath = modelURI(s.places, spec, id)
	placeholders := []string{"{{job_id}}", id, "{{checkpoint_dir}}", checkpointDir}
	if _, trial, ok := job.SplitTrialID(id); ok {
		a := &t.AlgorithmSpecification
		a.ContainerArguments = append(a.ContainerArguments, "--trial", strconv.Itoa(trial))
		for key, value := range spec.Sweep.Params(trial) {
			placeholders = append(placeholders, "{{"+key+"}}", value)
		}
	}
	for key, value := range options.Hyperparameters {
		t.HyperParameters[key] = strings.NewReplacer(placeholders...).Replace(value)
	}
	if options.Spot {
		t.StoppingCondition.MaxWaitTimeInSeconds = seconds(limit) + seconds(cmp.Or(options.SpotWait.Std(), defaultSpotWait))
	}
	if len(options.Subnets)+len(options.SecurityGroups) > 0 {
		t.VpcConfig = &vpcConfig{Subnets: options.Subnets, SecurityGroupIds: options.SecurityGroups}
	}
	return t
}

// codeBase returns the digest of the snapshot's base, if there is a snapshot. SageMaker delivers that, and the agent fetches any layers.
func (s *submission) codeBase() string { return s.req.Code.Stack(".", s.req.Code.Digest).Bundles[0] }

// defaultDisk is SageMaker's default volume plus the size of the uploaded inputs.
func (s *submission) defaultDisk() job.Bytes {
	var inputs job.Bytes
	for _, bundle := range s.req.Bundles {
		inputs += job.Bytes(bundle.Size)
	}
	return defaultVolume + inputs/job.GiB*job.GiB
}

func (s *submission) channels() []channel {
	var channels []channel
	add := func(c job.AWSChannel) {
		source := &s3Source{S3DataType: "S3Prefix", S3Uri: c.Source, S3DataDistributionType: "FullyReplicated"}
		if c.Sharded {
			source.S3DataDistributionType = "ShardedByS3Key"
		}
		added := channel{ChannelName: c.Name, InputMode: c.Mode}
		added.DataSource.S3DataSource = source
		channels = append(channels, added)
	}
	add(job.AWSChannel{Name: agentChannel, Source: s.places.URI(s.delivery.Agents[0].Name)})
	add(job.AWSChannel{Name: planChannel, Source: s.places.URI(lifecycle.PlanFile(s.record.Spec.ID))})
	if digest := s.codeBase(); digest != "" {
		add(job.AWSChannel{Name: codeChannel, Source: s.places.URI(jobdir.Bundle(digest))})
	}
	for _, c := range s.options.Channels {
		s.findings.RefuseIf(strings.HasPrefix(c.Name, ownChannel), "channel %q: names that start with %s are stint's own", c.Name, ownChannel)
		add(c)
	}
	return channels
}

// wireBody returns the JSON that the SDK would send. It uses a client that captures the request and sends nothing.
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
	EnableNetworkIsolation    bool                          `json:",omitempty"`
	VpcConfig                 *vpcConfig                    `json:",omitempty"`
	Tags                      []struct{ Key, Value string } `json:",omitempty"`
}

type algorithm struct {
	TrainingImage       string
	TrainingInputMode   string
	ContainerEntrypoint []string                                      `json:",omitempty"`
	ContainerArguments  []string                                      `json:",omitempty"`
	MetricDefinitions   []struct{}                                    `json:",omitempty"`
	AlgorithmName       string                                        `json:",omitempty"`
	TrainingImageConfig struct{ TrainingRepositoryAccessMode string } `json:",omitzero"`
}

type channel struct {
	ChannelName string
	DataSource  struct {
		S3DataSource         *s3Source
		FileSystemDataSource *fileSystemSource `json:",omitempty"`
		DatasetSource        *struct{}         `json:",omitempty"`
	}
	InputMode string `json:",omitempty"`
}

type s3Source struct {
	S3DataType             string
	S3Uri                  string
	S3DataDistributionType string
}

type fileSystemSource struct{ FileSystemId, FileSystemType, FileSystemAccessMode, DirectoryPath string }

type checkpointConfig struct{ S3Uri, LocalPath string }

type resourceConfig struct {
	InstanceType             string
	InstanceCount            int
	VolumeSizeInGB           int64
	InstanceGroups           []instanceChoice `json:",omitempty"`
	InstancePreferences      []instanceChoice `json:",omitempty"`
	VolumeKmsKeyId           string           `json:",omitempty"`
	KeepAlivePeriodInSeconds int64            `json:",omitempty"`
	TrainingPlanArn          string           `json:",omitempty"`
}

type instanceChoice struct {
	InstanceType  string
	InstanceCount int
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
