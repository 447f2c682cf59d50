package awsbatch

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/lifecycle/checks"
	"github.com/stintml/stint/job"
)

const (
	testRole  = "arn:aws:iam::123456789012:role/train"
	testImage = "123456789012.dkr.ecr.us-east-1.amazonaws.com/train"
)

type emptyPrograms struct{ driver.Programs }

func (emptyPrograms) Agent(_, _ string) (string, error) { return os.DevNull, nil }

func render(spec job.Spec, secrets map[string]string) (s *submission, notices string, err error) {
	d := &batchDriver{
		target:   driver.Target{Name: "aws", Queue: "training", Programs: emptyPrograms{}, Notify: func(text string) { notices += text + "\n" }},
		settings: settings{Region: "us-east-1", Role: testRole, Storage: "s3://bucket/stint"},
	}
	spec.ID = "j1"
	if spec.Native == nil {
		spec.Command = job.Args("true")
		if spec.Image == "" {
			spec.Image = testImage
		}
	}
	rendered, err := d.Render(context.Background(), &driver.Request{Spec: spec, Secrets: secrets, Code: job.Code{Digest: "d1"}})
	s, _ = rendered.(*submission)
	return s, notices, err
}

func native(text string) *job.Native {
	return &job.Native{Format: job.NativeSageMaker, Source: "job.json", Data: []byte(text)}
}

// request returns a CreateTrainingJob file that is valid but for more.
func request(more string) *job.Native {
	return native(`{"TrainingJobName": "n", "RoleArn": "` + testRole + `", "OutputDataConfig": {"S3OutputPath": "s3://b/o"},
		"AlgorithmSpecification": {"TrainingInputMode": "File"}` + more + "}")
}

func wantWords(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q is missing from:\n%s", word, text)
		}
	}
}

func TestRefusals(t *testing.T) {
	many := func(n int, value string) map[string]string {
		m := map[string]string{}
		for i := range n {
			m[fmt.Sprint("k", i)] = value
		}
		return m
	}
	for words, spec := range map[string]job.Spec{
		"schedulingPriority|0 to 9999":       {Priority: new(-1)},
		"attempts|is 11|1 to 10":             {Retries: 10},
		"MaxRuntimeInSeconds|28 days":        {Timeout: job.Duration(29 * 24 * time.Hour)},
		"--grace|100s":                       {Grace: new(job.Duration(5 * time.Minute))},
		"tags|51|50":                         {Labels: many(50, "v")},
		`tag "k0"|256`:                       {AWS: &job.AWS{Tags: many(1, strings.Repeat("v", 257))}},
		`HyperParameters "k0"|2500`:          {AWS: &job.AWS{Hyperparameters: many(1, strings.Repeat("v", 2501))}},
		"serviceRequestPayload|10240":        {AWS: &job.AWS{Hyperparameters: many(5, strings.Repeat("v", 2500))}},
		"SecurityGroupIds|1 to 5":            {AWS: &job.AWS{Subnets: []string{"subnet-1"}}},
		"ChannelName|S3Uri|Pipe":             {AWS: &job.AWS{Channels: []job.AWSChannel{{Name: "a b", Source: "data", Mode: "fast"}}}},
		"stint's own":                        {AWS: &job.AWS{Channels: []job.AWSChannel{{Name: "stint-x", Source: "s3://b/d"}}}},
		"give one":                           {Share: "a", AWS: &job.AWS{QuotaShare: "b"}},
		"needs aws.quotaShare":               {AWS: &job.AWS{PreemptionRetries: new(1)}},
		"needs aws.spot":                     {AWS: &job.AWS{SpotWait: 1}},
		"decide nothing|RoleArn":             {AWS: &job.AWS{Role: "train", RetryRules: []job.AWSRetryRule{{Action: job.ActionStop, Reason: "*"}}}},
		"use --retries":                      {AWS: &job.AWS{Attempts: 2, RetryRules: []job.AWSRetryRule{{Action: job.ActionRetry, Reason: "*AlgorithmError*"}}}},
		"one instance type|ps":               {Roles: []job.Role{{Name: "worker"}, {Name: "ps", Resources: &job.Resources{CPUs: 2}}}},
		"s3:// URI":                          {Output: "/results"},
		"cannot fit|ml.g5.48xlarge":          {Resources: job.Resources{GPUs: 16}},
		"asks for 2 GPUs|1 x a10g":           {Resources: job.Resources{GPUs: 2, InstanceType: "ml.g5.xlarge"}},
		"unknown GPU type|a100":              {Resources: job.Resources{GPUs: 1, GPUType: "a1000"}},
		"ml.p5.48xlarge":                     {Resources: job.Resources{InstanceType: "p5.48xlarge"}},
		"cannot fit|7600 GB":                 {Resources: job.Resources{GPUs: 1, Disk: 8000 * job.GiB}},
		"needs 269 GB|fixed 250|--disk 250G": {Resources: job.Resources{InstanceType: "ml.g5.xlarge", Disk: 250 * job.GiB}},
		"102400 GiB|limit is 16384 GiB":      {Resources: job.Resources{Disk: 100 * job.TiB}},
		"after 1h|--timeout of 10h":          {Timeout: job.Duration(10 * time.Hour), AWS: patched(`{"StoppingCondition": {"MaxRuntimeInSeconds": 3600}}`)},
		"is in eu-west-1|copy in us-east-1":  {Image: "123456789012.dkr.ecr.eu-west-1.amazonaws.com/train"},
		"no instance type|12xlarge":          {Resources: job.Resources{InstanceType: "ml.g5.3xlarge"}},
		`did you mean "ml.g4dn.xlarge"`:      {Resources: job.Resources{InstanceType: "ml.g4nd.xlarge"}},
		"private ECR|Vpc":                    {Image: "public.ecr.aws/docker/library/python"},
		"no instance type ml.g5.xlage":       {Native: request(`, "ResourceConfig": {"InstanceType": "ml.g5.xlage"}`)},
		"job.json|env, aws.spot":             {Native: request(""), Env: many(1, ""), AWS: &job.AWS{Spot: true}},
		"HyperParameters|in quotes":          {Native: request(`, "HyperParameters": {"lr": 0.1}`)},
		`Environment "A"|512`:                {Native: request(`, "Environment": {"A": "` + strings.Repeat("v", 513) + `"}`)},
		"MaxWaitTimeInSeconds":               {Native: request(`, "EnableManagedSpotTraining": true`)},
		"TrainingJobName|RoleArn|S3Output":   {Native: native(`{"TrainingJobName": "a_b", "AlgorithmSpecification": {}}`)},
	} {
		_, _, err := render(spec, nil)
		if !errors.Is(err, job.ErrInvalid) && !errors.Is(err, job.ErrUnsupported) {
			t.Errorf("%s: got %v", words, err)
			continue
		}
		wantWords(t, err.Error(), strings.Split(words, "|")...)
	}
}

func TestMissingSettingsAreListedTogether(t *testing.T) {
	_, err := (&batchDriver{}).Render(t.Context(), &driver.Request{Spec: job.Spec{Command: job.Args("true")}})
	wantWords(t, fmt.Sprint(err), needQueue, needRole, needStorage, needImage)
}

func TestInstanceChoice(t *testing.T) {
	for want, r := range map[string]job.Resources{
		"ml.m5.xlarge amd64": {}, "ml.m5.4xlarge amd64": {CPUs: 2, Memory: 33 * job.GiB}, "ml.g5.xlarge amd64": {GPUs: 1},
		"ml.g5.4xlarge amd64": {GPUs: 1, Disk: 500 * job.GiB}, "ml.g5.2xlarge amd64": {GPUs: 1, Disk: 250 * job.GiB},
		"ml.g4dn.12xlarge amd64": {GPUs: 2, GPUType: "t4"}, "ml.c7g.large arm64": {InstanceType: "ml.c7g.large"},
		"ml.p6e-gb200.36xlarge arm64": {InstanceType: "ml.p6e-gb200.36xlarge"}, "ml.p6-b200.48xlarge amd64": {GPUs: 8, GPUType: "b200"},
	} {
		if name, err := chooseInstance(r, new(checks.Findings)); name+" "+architecture(name) != want {
			t.Errorf("%+v runs on %s %s (%v), want %s", r, name, architecture(name), err, want)
		}
	}
}

func TestNativeNotices(t *testing.T) {
	_, notices, err := render(job.Spec{Native: request(`, "Hyperparameters": {}`), Priority: new(3)}, nil)
	wantWords(t, fmt.Sprint(notices, err), `did you mean "HyperParameters"`, "24h by default", "only within a share")
}

func TestPublishedRequests(t *testing.T) {
	corpus := os.Getenv("STINT_CORPUS")
	if corpus == "" {
		t.Skip("STINT_CORPUS is not set")
	}
	files, _ := filepath.Glob(filepath.Join(corpus, "aws", "*.json"))
	if len(files) == 0 {
		t.Fatal("the corpus has no AWS files")
	}
	for _, file := range files {
		data, _ := os.ReadFile(file)
		// The target is in one region, and the files are from several.
		text := regexp.MustCompile(`\.ecr\.[a-z0-9-]+\.`).ReplaceAllString(string(data), ".ecr.us-east-1.")
		if strings.Contains(text, `"execution-role"`) {
			_, _, err := render(job.Spec{Native: native(text)}, nil)
			wantWords(t, fmt.Sprint(err), "RoleArn", `not "execution-role"`)
			text = strings.ReplaceAll(text, "execution-role", testRole)
		}
		s, _, err := render(job.Spec{Native: native(text)}, nil)
		if err != nil {
			t.Fatalf("%s: %v", file, err)
		}
		var want, sent map[string]any
		if err := errors.Join(json.Unmarshal([]byte(text), &want), json.Unmarshal([]byte(*s.requests[0].ServiceRequestPayload), &sent)); err != nil {
			t.Fatal(err)
		}
		tags, _ := want["Tags"].([]any)
		delete(want, "Tags")
		if diff := cmp.Diff(want, sent); diff != "" || len(s.requests[0].Tags) != len(tags)+1 {
			t.Errorf("%s has the tags %v, and differs (-file +sent):\n%s", file, s.requests[0].Tags, diff)
		}
	}
}

func FuzzNative(f *testing.F) {
	f.Add(request(`, "Tags": [{"Key": "a", "Value": "b"}], "ResourceConfig": {"InstanceCount": 2}`).Data)
	f.Add([]byte(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		if s, _, err := render(job.Spec{Native: native(string(data))}, nil); err == nil && !json.Valid([]byte(*s.requests[0].ServiceRequestPayload)) {
			t.Errorf("the payload is %s", *s.requests[0].ServiceRequestPayload)
		}
	})
}
