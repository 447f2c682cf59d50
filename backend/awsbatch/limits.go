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
	maxPriority    = 9999
	maxRuntime     = 28 * 24 * time.Hour
	defaultRuntime = 24 * time.Hour
	// maxGrace leaves some of the 120 s between SageMaker's SIGTERM and SIGKILL for saving results.
	maxGrace = 100 * time.Second
)

var (
	rolePattern         = pattern(`arn:aws[a-z-]*:iam::\d{12}:role/?[\w+=,.@/-]+`)
	trainingNamePattern = pattern(`[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?`)
	channelPattern      = pattern(`[A-Za-z0-9._-]{1,64}`)
	variablePattern     = pattern(`[a-zA-Z_]\w*`)
	s3Pattern           = pattern(`(https|s3)://[^/]+/?.*`)
	batchIDPattern      = pattern(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
)

func pattern(expression string) func(string) bool {
	compiled := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(?:` + expression + `)$`) })
	return func(text string) bool { return compiled().MatchString(text) }
}

// findings gathers all that is wrong with a request. Batch validates the
// payload only when the job leaves the queue, so stint checks it at submit.
type findings struct{ checks.Findings }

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
		if source := c.DataSource.S3DataSource; source != nil {
			p.s3URI(fmt.Sprintf("the source (S3Uri) of channel %q", c.ChannelName), source.S3Uri)
		}
	}
}

func seconds(d time.Duration) int64 { return int64(math.Ceil(d.Seconds())) }
