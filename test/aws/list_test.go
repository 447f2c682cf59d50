//go:build e2e && linux

package aws_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/batch"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/aws/standin"
)

func TestListByShareAndTime(t *testing.T) {
	a := newAccount(t)
	a.SetQueue(standin.Queue{Name: "training", Kind: standin.FairShare, Paused: true})
	a.SetQueue(standin.Queue{Name: "quotas", Kind: standin.QuotaShare, Paused: true})
	cfg, err := config.LoadDefaultConfig(a.ctx, config.WithRegion(standin.Region), config.WithBaseEndpoint(a.URL))
	a.Check(err)
	submitForeign := func(name string, in batch.SubmitServiceJobInput) {
		in.JobName = &name
		in.ServiceJobType = "SAGEMAKER_TRAINING"
		in.ServiceRequestPayload = new(`{"TrainingJobName": "theirs", "RoleArn": "` + standin.Role + `", "OutputDataConfig": {"S3OutputPath": "s3://b/o"}}`)
		_, err := batch.NewFromConfig(cfg).SubmitServiceJob(a.ctx, &in)
		a.Check(err)
	}
	submitForeign("their-old", batch.SubmitServiceJobInput{JobQueue: new("training"), ShareIdentifier: new("vision")})
	a.submit(job.Spec{Name: "old", Command: nothing, Share: "speech"})
	between := time.Now().Format(time.RFC3339Nano)
	a.submit(job.Spec{Name: "new", Command: nothing, Share: "vision"})
	submitForeign("their-new", batch.SubmitServiceJobInput{JobQueue: new("training"), ShareIdentifier: new("speech")})
	a.submit(job.Spec{Name: "quota", Command: nothing, Queue: "quotas", AWS: &job.AWS{QuotaShare: "lab"}})
	submitForeign("their-quota", batch.SubmitServiceJobInput{JobQueue: new("quotas"), QuotaShareName: new("lab")})

	for flags, want := range map[string]string{
		"--share vision":                                   "new their-old",
		"--quota-share vision":                             "",
		"--quota-share lab --queue quotas":                 "their-quota quota",
		"--share lab":                                      "quota",
		"--before " + between:                              "old their-old",
		"--limit 1 --since 1h --before " + between:         "old",
		"--share speech --state queued --since " + between: "their-new",
		"--all-targets --quota-share lab":                  "quota",
	} {
		var listed []job.Status
		a.Check(json.Unmarshal([]byte(a.Stint(append([]string{"ls", "-o", "json"}, strings.Fields(flags)...)...)), &listed))
		var names []string
		for _, status := range listed {
			names = append(names, status.Name)
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("ls %s shows %q, want %q", flags, got, want)
		}
	}
	a.Contains(a.Try("ls", "--on", "local", "--quota-share", "lab").Exits(1).Stderr, "has no quota shares")
	a.validateRequests()
}
