package awsbatch

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint/job"
)

func patched(text string) *job.AWS {
	var options job.AWS
	_ = json.Unmarshal([]byte(text), &options.RequestPatch) // the fuzz target passes anything
	return &options
}

func TestPatchRefusals(t *testing.T) {
	const efs = `{"ChannelName": "d", "DataSource": {"FileSystemDataSource": {"FileSystemType": "NFS"}}}`
	for patch, words := range map[string]string{
		`{"AlgorithmSpecification": {"ContainerEntrypoint": ["sh"]}}`:                                    "cannot change ContainerEntrypoint|command",
		`{"AlgorithmSpecification": null}`:                                                               "ContainerArguments|--image",
		`{"InputDataConfig": null}`:                                                                      "start with stint-",
		`{"InputDataConfig": [{"ChannelName": "stint-code", "InputMode": "Pipe"}]}`:                      "start with stint-",
		`{"InputDataConfig": [` + efs + `]}`:                                                             "needs a VPC|EFS or FSxLustre",
		`{"ResourceConfig": {"InstanceCount": 2}}`:                                                       "--nodes",
		`{"ResourceConfig": {"TrainingPlanARN": "x"}}`:                                                   `did you mean "TrainingPlanArn"`,
		`{"ResourceConfig": {"TrainingPlanArn": "plan"}}`:                                                "training-plan/NAME",
		`{"ResourceConfig": {"KeepAlivePeriodInSeconds": "1h"}}`:                                         "aws.requestPatch|a whole number",
		`{"ResourceConfig": {"KeepAlivePeriodInSeconds": 21601}}`:                                        "limit is 21600",
		`{"ResourceConfig": {"InstanceType": "ml.g5.xlarge", "VolumeKmsKeyId": "k"}}`:                    "takes no VolumeKmsKeyId",
		`{"ResourceConfig": {"InstancePreferences": [{"InstanceType": "ml.p6e-gb200.36xlarge"}]}}`:       "set that to null|processor of ml.m5.xlarge",
		`{"CheckpointConfig": null, "OutputDataConfig": {"S3OutputPath": "s3://b/o"}}`:                   "aws.checkpoints|aws.modelOutput",
		`{"StoppingCondition": null}`:                                                                    "cannot remove StoppingCondition",
		`{"ResourceConfig": {"InstanceType": null}}`:                                                     "cannot remove InstanceType",
		`{"InputDataConfig": [{"ChannelName": "d"}]}`:                                                    `channel "d" needs a DataSource`,
		`{"HyperParameters": {"a": "1", "lr": 0.1}}`:                                                     "HyperParameters.lr must be a string",
		`{"EnableNetworkIsolation": true}`:                                                               "must reach S3",
		`{"AlgorithmSpecification": {"TrainingImageConfig": {"TrainingRepositoryAccessMode": "Vpc"}}}`:   "aws.subnets",
		`{"StoppingCondition": {"MaxRuntimeInSeconds": 9223372036854775}, "Tags": [{"Key": "aws:own"}]}`: `28 days|tag "aws:own"`,
	} {
		_, _, err := render(job.Spec{AWS: patched(patch)}, nil)
		wantWords(t, fmt.Sprint(err), strings.Split(words, "|")...)
	}
	spot := patched(`{"ResourceConfig": {"KeepAlivePeriodInSeconds": 60}}`)
	spot.Spot = true
	_, _, err := render(job.Spec{AWS: spot}, nil)
	wantWords(t, fmt.Sprint(err), "warm pool")
}

func TestAPatchMayNameWhatIsNewerThanStint(t *testing.T) {
	s, notices, err := render(job.Spec{Resources: job.Resources{InstanceType: "ml.p9.48xlarge"}, AWS: patched(`{"ResourceConfig": {"InstanceType": "ml.p9.48xlarge"}, "Novelty": 1}`)}, nil)
	if err != nil {
		t.Fatal(err)
	}
	wantWords(t, notices, "instance type ml.p9.48xlarge", "the field Novelty")
	wantWords(t, *s.requests[0].ServiceRequestPayload, `"InstanceType":"ml.p9.48xlarge"`, `"Novelty":1`)
}

func TestRuntimeLimit(t *testing.T) {
	const shared, quota = "in all", "needs an increase"
	for _, test := range []struct {
		hours, retries int
		patch          string
		seconds        int64
		notices        []string
	}{
		{hours: 10, retries: 1, seconds: 79400},
		{hours: 72, retries: 1, seconds: 432000, notices: []string{shared}},
		{hours: 120, seconds: 432000},
		{hours: 168, seconds: 604800, notices: []string{quota}},
		{hours: 168, retries: 2, seconds: 604800, notices: []string{shared, quota}},
		{hours: 72, retries: 1, patch: `{"StoppingCondition": {"MaxRuntimeInSeconds": 600000}}`, seconds: 600000, notices: []string{quota}},
	} {
		spec := job.Spec{Timeout: job.Duration(time.Duration(test.hours) * time.Hour), Retries: test.retries, AWS: patched(test.patch)}
		s, notices, err := render(spec, nil)
		if err != nil {
			t.Fatal(err)
		}
		sageMaker := s.sample.StoppingCondition.MaxRuntimeInSeconds
		batch := int64(*s.requests[0].TimeoutConfig.AttemptDurationSeconds)
		if sageMaker != test.seconds || batch != test.seconds || strings.Count(notices, runtimeQuotaCode) != len(test.notices) {
			t.Errorf("%+v: the limits are %d and %d, and the notices:\n%s", test, sageMaker, batch, notices)
		}
		wantWords(t, notices, test.notices...)
	}
}

func TestECRRegion(t *testing.T) {
	for image, want := range map[string]string{
		"123456789012.dkr.ecr.eu-west-1.amazonaws.com/a:1":         "eu-west-1",
		"123456789012.dkr.ecr.cn-north-1.amazonaws.com.cn/a":       "cn-north-1",
		"123456789012.dkr.ecr-fips.us-gov-west-1.amazonaws.com/a":  "us-gov-west-1",
		"123456789012.dkr-ecr.us-east-2.on.aws/a@sha256:00":        "us-east-2",
		"public.ecr.aws/docker/library/python":                     "",
		"ghcr.io/123456789012.dkr.ecr.eu-west-1.amazonaws.com/a:1": "",
	} {
		if got, _ := ecrRegion(image); got != want {
			t.Errorf("%s is in %q, want %q", image, got, want)
		}
	}
}

func FuzzPatch(f *testing.F) {
	f.Add(`{"InputDataConfig": [{"ChannelName": "a"}, {"ChannelName": "a", "InputMode": "File"}, null], "Tags": null}`)
	f.Fuzz(func(t *testing.T, text string) {
		s, _, err := render(job.Spec{AWS: patched(text)}, nil)
		if err == nil {
			wantWords(t, *s.requests[0].ServiceRequestPayload, "/stint-agent $a", `"ChannelName":"stint-plan"`)
		}
	})
}
