package awsbatch

import (
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/batch"

	"github.com/stintml/stint/internal/lifecycle/checks"
	"github.com/stintml/stint/job"
)

const (
	maxPriority  = 9999
	maxKeepAlive = 6 * time.Hour
	// maxVolumeGB is the 16 TiB of a gp2 volume, which is what the reference of ResourceConfig says a job gets.
	maxVolumeGB = 16 << 10
	// maxGrace leaves some of the 120 s between SageMaker's SIGTERM and SIGKILL for saving results.
	maxGrace = 100 * time.Second
)

var (
	rolePattern         = pattern(`arn:aws[a-z-]*:iam::\d{12}:role/?[\w+=,.@/-]+`)
	trainingNamePattern = pattern(`[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?`)
	channelPattern      = pattern(`[A-Za-z0-9._-]{1,64}`)
	variablePattern     = pattern(`[a-zA-Z_]\w*`)
	s3Pattern           = pattern(`(https|s3)://[^/]+/?.*`)
	fileSystemPattern   = pattern(`fs-[0-9a-f]{8,18}`)
	trainingPlanPattern = pattern(`arn:aws[a-z-]*:sagemaker:[a-z0-9-]*:\d{12}:training-plan/.+`)
	batchIDPattern      = pattern(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
)

func pattern(expression string) func(string) bool {
	compiled := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(?:` + expression + `)$`) })
	return func(text string) bool { return compiled().MatchString(text) }
}

// findings gathers all that is wrong with a request. Batch validates the
// payload only when the job leaves the queue, so stint checks it at submit.
type findings struct{ checks.Findings }

// refusal returns the problems as one error, or nil.
func (p *findings) refusal() error {
	if len(p.Problems) == 0 {
		return nil
	}
	separator := " "
	if len(p.Problems) > 1 {
		separator = "\n  "
	}
	return job.Errorf(job.ErrInvalid, "AWS would refuse the job:%s%s", separator, strings.ReplaceAll(p.Err().Error(), "\n", separator))
}

func (p *findings) length(field, text string, limit int) {
	n := utf8.RuneCountInString(text)
	p.RefuseIf(n > limit, "%s has %d characters, and the limit is %d", field, n, limit)
}

func (p *findings) count(field string, n, least, most int) {
	p.RefuseIf(n < least || n > most, "%s has %d entries, and the limit is %d to %d", field, n, least, most)
}

func (p *findings) s3URI(field, uri string) {
	p.RefuseIf(!s3Pattern(uri), "%s must be an s3:// URI, not %q", field, uri)
	p.length(field, uri, 1024)
}

func (p *findings) checkRequest(r *batch.SubmitServiceJobInput) {
	const maxPayload, maxRequest = 10 << 10, 30 << 10
	payload := len(*r.ServiceRequestPayload)
	p.RefuseIf(payload > maxPayload, "serviceRequestPayload (the training job as JSON) has %d bytes, and the limit is %d: move large values into a file", payload, maxPayload)
	whole := len(wireBody(r))
	p.RefuseIf(payload <= maxPayload && whole > maxRequest, "the request has %d bytes, and the limit is %d", whole, maxRequest)
	p.RefuseIf(r.ShareIdentifier != nil && r.QuotaShareName != nil, "--share (shareIdentifier) and aws.quotaShare (quotaShareName) are for different kinds of queue: give one")
	p.length("--share (shareIdentifier)", aws.ToString(r.ShareIdentifier), 255)
	p.count("tags (labels, aws.tags and stint's own)", len(r.Tags), 1, 50)
	for _, key := range slices.Sorted(maps.Keys(r.Tags)) {
		p.RefuseIf(!validTag(key, r.Tags[key]), "tag %.40q: the limit is 128 characters for a key and 256 for a value, "+
			"of letters, digits, spaces and _.:/=+-@, and no key starts with aws:", key)
	}
}

func checkPriority(priority int) error {
	if priority < 0 || priority > maxPriority {
		return job.Errorf(job.ErrInvalid, "the priority (schedulingPriority) is %d, and the limit is 0 to %d", priority, maxPriority)
	}
	return nil
}

func validTag(key, value string) bool {
	return key != "" && utf8.RuneCountInString(key) <= 128 && utf8.RuneCountInString(value) <= 256 &&
		!strings.HasPrefix(strings.ToLower(key), "aws:") &&
		!strings.ContainsFunc(key+value, func(r rune) bool {
			return !unicode.In(r, unicode.L, unicode.Z, unicode.N) && !strings.ContainsRune("_.:/=+-@", r)
		})
}

func (t *trainingJob) check(p *findings) {
	p.RefuseIf(!trainingNamePattern(t.TrainingJobName), "TrainingJobName %q must be 1 to 63 letters, digits and inner hyphens", t.TrainingJobName)
	p.RefuseIf(!rolePattern(t.RoleArn), "the role (RoleArn) must be an ARN such as arn:aws:iam::123456789012:role/train, not %q", t.RoleArn)
	t.AlgorithmSpecification.check(p)
	t.checkRegistry(p)
	t.ResourceConfig.check(p)
	p.RefuseIf(t.EnableManagedSpotTraining && t.ResourceConfig.KeepAlivePeriodInSeconds > 0, "spot instances cannot stay in a warm pool (KeepAlivePeriodInSeconds): choose one")
	p.count("HyperParameters", len(t.HyperParameters), 0, 100)
	for _, key := range slices.Sorted(maps.Keys(t.HyperParameters)) {
		p.length("a key of HyperParameters", key, 256)
		p.length(fmt.Sprintf("HyperParameters %.40q", key), t.HyperParameters[key], 2500)
	}
	p.count("Environment", len(t.Environment), 0, 100)
	for _, key := range slices.Sorted(maps.Keys(t.Environment)) {
		p.RefuseIf(!variablePattern(key), "Environment key %.40q must be letters, digits and _", key)
		p.length("a key of Environment", key, 512)
		p.length(fmt.Sprintf("Environment %.40q", key), t.Environment[key], 512)
	}
	t.checkChannels(p)
	p.s3URI("OutputDataConfig.S3OutputPath", t.OutputDataConfig.S3OutputPath)
	if t.CheckpointConfig != nil {
		p.s3URI("CheckpointConfig.S3Uri", t.CheckpointConfig.S3Uri)
	}
	if vpc := t.VpcConfig; vpc != nil {
		p.count("VpcConfig.Subnets", len(vpc.Subnets), 1, 16)
		p.count("VpcConfig.SecurityGroupIds", len(vpc.SecurityGroupIds), 1, 5)
	}
	stop := t.StoppingCondition
	p.RefuseIf(stop.MaxRuntimeInSeconds < 0 || stop.MaxRuntimeInSeconds > seconds(maxRuntime),
		"StoppingCondition.MaxRuntimeInSeconds is %d, and the limit is %d (28 days)", stop.MaxRuntimeInSeconds, seconds(maxRuntime))
	p.RefuseIf(t.EnableManagedSpotTraining && stop.MaxWaitTimeInSeconds < max(stop.MaxRuntimeInSeconds, 1),
		"spot training needs a StoppingCondition.MaxWaitTimeInSeconds of at least MaxRuntimeInSeconds")
	if stop.runtime() > defaultRuntimeQuota {
		p.Noticef("a job of %s needs an increase of %s, which is %s by default", job.Duration(stop.runtime()), runtimeQuotaName, job.Duration(defaultRuntimeQuota))
	}
}

func (t *trainingJob) checkRegistry(p *findings) {
	a := &t.AlgorithmSpecification
	_, inECR := ecrRegion(a.TrainingImage)
	throughVPC := a.TrainingImageConfig.TrainingRepositoryAccessMode == "Vpc"
	p.RefuseIf(a.TrainingImage != "" && !inECR && !throughVPC, "the image %.100s is not in a private ECR registry: push it to ACCOUNT.dkr.ecr.REGION.amazonaws.com or, "+
		"for a registry that your VPC reaches, set AlgorithmSpecification.TrainingImageConfig.TrainingRepositoryAccessMode to Vpc in %s", a.TrainingImage, patchField)
	p.RefuseIf(throughVPC && t.VpcConfig == nil, "TrainingRepositoryAccessMode Vpc needs a VPC: set aws.subnets and aws.securityGroups (VpcConfig)")
}

func (t *trainingJob) checkImageRegion(p *findings, region string) {
	image := t.AlgorithmSpecification.TrainingImage
	other, inECR := ecrRegion(image)
	p.RefuseIf(inECR && other != region, "the image %s is in %s, and SageMaker pulls only from the job's region: use or push a copy in %s", image, other, region)
}

func (r *resourceConfig) check(p *findings) {
	for _, choice := range slices.Concat([]instanceChoice{{InstanceType: r.InstanceType}}, r.InstanceGroups, r.InstancePreferences) {
		if choice.InstanceType != "" {
			r.checkInstance(p, choice.InstanceType)
		}
	}
	p.RefuseIf(r.InstanceType != "" && len(r.InstancePreferences) > 0, "InstancePreferences replaces InstanceType, so set that to null")
	p.RefuseIf(r.KeepAlivePeriodInSeconds < 0 || r.KeepAlivePeriodInSeconds > seconds(maxKeepAlive),
		"KeepAlivePeriodInSeconds is %d, and the limit is %d", r.KeepAlivePeriodInSeconds, seconds(maxKeepAlive))
	p.RefuseIf(r.TrainingPlanArn != "" && !trainingPlanPattern(r.TrainingPlanArn),
		"TrainingPlanArn must be an ARN such as arn:aws:sagemaker:us-east-1:123456789012:training-plan/NAME, not %q", r.TrainingPlanArn)
}

func (r *resourceConfig) checkInstance(p *findings, name string) {
	if !isInstanceName(name) {
		// A request that the user wrote may name a type that is newer than this program.
		p.RefuseIf(!instancePattern(name), "SageMaker has no instance type %.60s%s", name, instanceHint(name))
		p.Noticef("stint does not know the instance type %.60s%s", name, instanceHint(name))
	}
	if disk := localDiskGB(name); disk > 0 {
		p.RefuseIf(r.VolumeSizeInGB > int64(disk), "VolumeSizeInGB is %d, and %s has a fixed %d GB: ask for less, or for a larger type",
			r.VolumeSizeInGB, name, disk)
		p.RefuseIf(r.VolumeKmsKeyId != "", "%s has NVMe disks, which its hardware encrypts, and takes no VolumeKmsKeyId: leave that out", name)
	} else if isInstanceName(name) {
		p.RefuseIf(r.VolumeSizeInGB > maxVolumeGB, "the volume (--disk, or VolumeSizeInGB) is %d GiB, and the limit is %d GiB: ask for less, or read the data through a FastFile channel",
			r.VolumeSizeInGB, maxVolumeGB)
	}
}

func validInputMode(mode string) bool { return mode == "File" || mode == "FastFile" || mode == "Pipe" }

func (a *algorithm) check(p *findings) {
	p.length("the image (TrainingImage)", a.TrainingImage, 255)
	p.RefuseIf(!validInputMode(a.TrainingInputMode), "AlgorithmSpecification.TrainingInputMode must be File, FastFile or Pipe, not %q", a.TrainingInputMode)
	p.count("MetricDefinitions", len(a.MetricDefinitions), 0, 40)
	words := func(field string, list []string) {
		if list != nil {
			p.count(field, len(list), 1, 100)
		}
		for i, word := range list {
			p.length(fmt.Sprintf("%s[%d]", field, i), word, 256)
		}
	}
	words("ContainerEntrypoint", a.ContainerEntrypoint)
	words("ContainerArguments", a.ContainerArguments)
}

func (t *trainingJob) checkChannels(p *findings) {
	if t.InputDataConfig != nil {
		p.count("InputDataConfig (the channels, with stint's own)", len(t.InputDataConfig), 1, 20)
	}
	seen := map[string]bool{}
	for _, c := range t.InputDataConfig {
		p.RefuseIf(!channelPattern(c.ChannelName), "ChannelName %.70q must be 1 to 64 letters, digits and ._-", c.ChannelName)
		p.RefuseIf(seen[c.ChannelName], "two channels are named %q", c.ChannelName)
		seen[c.ChannelName] = true
		p.RefuseIf(c.InputMode != "" && !validInputMode(c.InputMode), "the mode of channel %q must be File, FastFile or Pipe, not %q", c.ChannelName, c.InputMode)
		p.RefuseIf(c.DataSource == channel{}.DataSource, "channel %q needs a DataSource with an S3DataSource, a FileSystemDataSource or a DatasetSource", c.ChannelName)
		if source := c.DataSource.S3DataSource; source != nil {
			p.RefuseIf(source.S3DataType == "", "the S3DataSource of channel %q needs an S3DataType, such as S3Prefix", c.ChannelName)
			p.s3URI(fmt.Sprintf("the source (S3Uri) of channel %q", c.ChannelName), source.S3Uri)
		}
		if source := c.DataSource.FileSystemDataSource; source != nil {
			p.RefuseIf(t.VpcConfig == nil, "channel %q is a file system, which needs a VPC: set aws.subnets and aws.securityGroups (VpcConfig)", c.ChannelName)
			p.RefuseIf(!source.valid(), "the FileSystemDataSource of channel %q needs a FileSystemId (fs-...), a FileSystemType (EFS or FSxLustre), "+
				"a FileSystemAccessMode (ro or rw) and a DirectoryPath", c.ChannelName)
		}
	}
}

func (f *fileSystemSource) valid() bool {
	return fileSystemPattern(f.FileSystemId) && f.DirectoryPath != "" &&
		slices.Contains([]string{"EFS", "FSxLustre"}, f.FileSystemType) && slices.Contains([]string{"ro", "rw"}, f.FileSystemAccessMode)
}

func seconds(d time.Duration) int64 { return int64(math.Ceil(d.Seconds())) }
