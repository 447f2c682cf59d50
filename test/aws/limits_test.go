//go:build e2e && linux

package aws_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stintml/stint/test/aws/standin"
	"github.com/stintml/stint/test/harness"
)

func TestALongJobKeepsToTheQuotaOrNamesIt(t *testing.T) {
	a := newAccount(t)
	said := a.Try("run", "--timeout", "72h", "--retries", "1", "--gpus", "1", "--disk", "500Gi", "--", "true").Exits(0).Stderr
	a.Contains(said, "120h in all", "ml.g5.4xlarge")

	week := []string{"run", "--timeout", "7d", "--", "true"}
	a.Contains(a.Fails(125, week...), `"Longest run time for a training job" (L-33A961FD) is 120h`)
	if submits := a.Requests("SubmitServiceJob"); len(submits) != 1 {
		t.Errorf("%d jobs were submitted", len(submits))
	}
	// Without the right to read the quota, only SageMaker can refuse.
	a.Inject("GetServiceQuota", standin.Deny, standin.Deny)
	a.Contains(a.Fails(125, week...), "needs an increase", "is 432000 Seconds")
	a.Contains(a.Stint("doctor", "--on", "aws"), "servicequotas:GetServiceQuota")
	a.SetRuntimeQuota(7 * 86400)
	a.Contains(a.Stint("doctor", "--on", "aws"), "run time: up to 168h")
	a.Stint(week...)
	a.validateRequests()
}

func TestWhatWouldFailAfterTheWaitIsRefusedAtSubmit(t *testing.T) {
	a := newAccount(t)
	a.MoveBucket("far", "eu-west-1")
	farImage := strings.Replace(shellImage, standin.Region, "eu-west-1", 1)
	for flags, words := range map[string]string{
		"--image python:3.12":                                           "not in a private ECR registry",
		"--image " + farImage:                                           "push a copy in us-east-1",
		"--instance-type ml.g5.xlage":                                   "its family has xlarge, 2xlarge",
		"--instance-type ml.g5.xlarge --disk 500Gi":                     "a fixed 250 GB",
		"--set aws.checkpoints=s3://far/c":                              "far, for the checkpoints, is in eu-west-1",
		`--set aws.channels=[{"name":"data","source":"s3://absent/d"}]`: `absent, for channel "data", does not exist`,
	} {
		args := append([]string{"run"}, strings.Split(flags, " ")...)
		a.Contains(a.Fails(125, append(args, "--", "true")...), words)
	}
	if sent := append(a.Requests("SubmitServiceJob"), a.Requests(http.MethodPut)...); len(sent) > 0 {
		t.Errorf("sent: %v", sent)
	}

	for defaults, words := range map[string]string{
		`image: "python:3.12"`:                   "not in a private ECR registry",
		fmt.Sprintf("image: %q", farImage):       "push a copy in us-east-1",
		"resources: {instanceType: ml.g5.xlage}": "no instance type ml.g5.xlage",
		"timeout: 6d":                            "request an increase",
	} {
		a.Configure(strings.Replace(a.config, fmt.Sprintf("image: %q", shellImage), defaults, 1))
		a.Contains(a.Try("doctor", "--on", "aws").Exits(1).Stdout, words, "correct the target's defaults")
	}
	a.Configure(a.config)
	a.MoveBucket(harness.Need(t, "STINT_TEST_S3_BUCKET"), "eu-west-1")
	a.Contains(a.Try("doctor", "--on", "aws").Exits(1).Stdout, "is in eu-west-1", "use a bucket in us-east-1")
	a.Contains(a.Fails(125, "run", "--", "true"), "for the target's storage, is in eu-west-1")
}

func TestAPatchedJobKeepsItsAgent(t *testing.T) {
	a := newAccount(t)
	a.Write("job.yaml", `
command: 'echo "$SM_CHANNEL_DATA"; test -d "$SM_CHANNEL_DATA" && echo kept > result'
image: `+ownRegistryImage+`
aws:
  subnets: [subnet-1]
  securityGroups: [sg-1]
  requestPatch:
    AlgorithmSpecification: {TrainingImageConfig: {TrainingRepositoryAccessMode: Vpc}}
    ResourceConfig:
      TrainingPlanArn: arn:aws:sagemaker:us-east-1:123456789012:training-plan/reserved
      KeepAlivePeriodInSeconds: 600
      VolumeKmsKeyId: volume-key
    OutputDataConfig: {KmsKeyId: output-key}
    InputDataConfig:
      - ChannelName: data
        DataSource:
          FileSystemDataSource: {FileSystemId: fs-0123abcd, FileSystemType: FSxLustre, FileSystemAccessMode: ro, DirectoryPath: /fsx/data}
`)
	a.Contains(a.Stint("run", "-f", "job.yaml", "--id", "patched"), "/opt/ml/input/data/data\n")
	a.Contains(a.Must("cat", "stint-out/patched/result"), "kept")
	a.Contains(string(a.Requests("SubmitServiceJob")[0].Body), "training-plan/reserved", `KeepAlivePeriodInSeconds\":600`, "volume-key", "output-key", "fs-0123abcd")
	a.validateRequests()
}
