//go:build e2e && linux

package aws_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stintml/stint"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/aws/standin"
	"github.com/stintml/stint/test/harness"
)

var nothing = job.Args("true")

func (a *account) backendID(queue, name string) string {
	a.Helper()
	found, err := a.client.List(a.ctx, job.Filter{Queue: queue, Name: name})
	a.Check(err)
	if len(found) != 1 {
		a.Fatalf("%d jobs are named %s", len(found), name)
	}
	return found[0].BackendID
}

func (a *account) cause(j *stint.Job) job.Cause {
	a.Helper()
	why, err := j.Why(a.ctx)
	a.Check(err)
	if len(why.Causes) == 0 {
		a.Fatalf("no cause in %+v", why)
	}
	return why.Causes[0]
}

func TestThrottlingAndALostReplyMakeOneJob(t *testing.T) {
	a := newAccount(t)
	a.Inject("SubmitServiceJob", append(slices.Repeat([]standin.Fault{standin.Throttle}, 10), standin.LoseReply)...)
	a.Inject("DescribeServiceJob", standin.Throttle, standin.LoseReply)
	a.Inject("GetLogEvents", standin.Throttle, standin.Pass, standin.LoseReply, standin.Pass, standin.LoseReply)
	j := a.submit(job.Spec{Command: job.Script("seq 3; sleep 2; seq 4 6")})
	var log strings.Builder
	harness.Check(t, j.Logs(a.ctx, &log, stint.LogOptions{Follow: true}))
	a.wantEnd(j, job.Succeeded, "")
	jobs := a.Jobs()
	for _, statuses := range jobs {
		if len(jobs) != 1 || len(statuses) != 1 || log.String() != "1\n2\n3\n4\n5\n6\n" {
			t.Errorf("Batch has %v, and the log is %q", jobs, log.String())
		}
	}
}

func TestARefusedSubmitLeavesNothing(t *testing.T) {
	a := newAccount(t)
	a.pause()
	a.Inject("SubmitServiceJob", standin.Pass, standin.Deny)
	spec := job.Spec{ID: "tried", Command: nothing, Secrets: []string{"TOKEN"}, Sweep: &job.Sweep{Grid: []job.Axis{{Key: "k", Values: []string{"1", "2", "3"}}}}}
	_, err := a.trySubmit(spec)
	a.wantError(err, job.ErrForbidden, "not authorized to perform: batch:SubmitServiceJob")
	spec.Queue = "mistyped"
	_, err = a.trySubmit(spec)
	a.wantError(err, job.ErrInvalid, "JobQueue mistyped not found")
	listed, err := a.client.List(a.ctx, job.Filter{})
	harness.Check(t, err)
	if left := slices.Concat(a.stored("jobs"), a.stored("secrets"), a.stored("batch")); len(left)+len(listed) > 0 {
		t.Errorf("left behind: %q and %v", left, listed)
	}
	if jobs := fmt.Sprint(a.Jobs()); strings.Count(jobs, "FAILED") != 1 || strings.Contains(jobs, "RUNNABLE") {
		t.Errorf("Batch has %s, want the first trial terminated", jobs)
	}
}

func TestOverALimitNothingIsSent(t *testing.T) {
	a := newAccount(t)
	_, err := a.trySubmit(job.Spec{Command: nothing, Retries: 10, Priority: new(10000)})
	a.wantError(err, job.ErrInvalid, "retryStrategy.attempts", "1 to 10", "schedulingPriority", "9999")
	a.Stint("run", "--dry-run", "-o", "json", "--", "true")
	if requests := a.Requests(""); len(requests) > 0 {
		t.Errorf("sent: %v", requests)
	}
}

func TestEverySettingIsSentAsTheDryRunShows(t *testing.T) {
	a := newAccount(t)
	a.SetQueue(standin.Queue{Name: "quotas", Kind: standin.QuotaShare, Instances: 8, Paused: true})
	spec := job.Spec{
		ID: "all", Command: nothing, Image: shellImage, NoWorkdir: true, Queue: "quotas", Priority: new(0), Retries: 2, Timeout: job.Duration(3600e9),
		Nodes: job.Nodes{Min: 2, Max: 2}, Resources: job.Resources{GPUs: 8, GPUType: "a100", Disk: 200 * job.GiB}, Labels: map[string]string{"team": "a"},
		AWS: &job.AWS{
			QuotaShare: "research", PreemptionRetries: new(0), Spot: true, Subnets: []string{"subnet-1"}, SecurityGroups: []string{"sg-1"},
			RetryRules:      []job.AWSRetryRule{{Action: job.ActionStop, Reason: "*"}},
			Channels:        []job.AWSChannel{{Name: "train", Source: newPrefix(t), Mode: "FastFile", Sharded: true}},
			Hyperparameters: map[string]string{"lr": "1e-3"}, Checkpoints: newPrefix(t), ModelOutput: "s3://data/models",
		},
	}
	submission, err := a.openDriver().Render(a.ctx, &driver.Request{Spec: spec})
	harness.Check(t, err)
	preview, err := json.Marshal(submission.Preview().Value)
	harness.Check(t, err)
	_, err = submission.Submit(a.ctx)
	harness.Check(t, err)
	var shown []struct{ Body any }
	var sent any
	harness.Check(t, json.Unmarshal(preview, &shown))
	harness.Check(t, json.Unmarshal(a.Requests("SubmitServiceJob")[0].Body, &sent))
	if diff := cmp.Diff(shown[0].Body, sent); diff != "" {
		t.Errorf("the request differs from the dry run (-shown +sent):\n%s", diff)
	}
	a.validateRequests()
}

func TestSweepKeepsToTheSubmitRateAndUploadsOnce(t *testing.T) {
	a := newAccount(t)
	a.pause()
	a.Write("train.sh", "true")
	sweep := a.submit(job.Spec{Command: nothing, Sweep: &job.Sweep{Grid: []job.Axis{{Key: "k", Values: strings.Fields("1 2 3 4 5 6 7 8 9 10 11")}}}})
	single := a.submit(job.Spec{Command: nothing})
	if submits := a.Requests("SubmitServiceJob"); len(submits) != 12 {
		t.Errorf("12 jobs took %d requests", len(submits))
	}
	uploads := map[string]int{}
	for _, r := range a.Requests(http.MethodHead) {
		uploads[r.Path] = 0
	}
	for _, r := range a.Requests(http.MethodPut) {
		// A busy S3 server may fail a request.
		if _, shared := uploads[r.Path]; shared && !r.Retry {
			uploads[r.Path]++
		}
	}
	for path, n := range uploads {
		if strings.HasSuffix(path, ".tar.zst") && n != 1 || len(a.stored("agents")) != 1 {
			t.Errorf("%s was uploaded %d times, and the agents are %q", path, n, a.stored("agents"))
		}
	}
	harness.Check(t, sweep.Cancel(a.ctx, ""))
	if status := a.wantEnd(sweep, job.Cancelled, job.ReasonCancelled); status.Sweep.Counts[job.Cancelled] != 11 {
		t.Errorf("the counts are %v", status.Sweep.Counts)
	}
	a.Stint("prune", "--older-than", "0s")
	if len(a.stored("bundles")) != 2 || len(a.stored("agents")) != 1 || len(a.stored("batch")) != 1 {
		t.Errorf("the waiting job should be all that is left, with its code and its times: %q", a.stored(""))
	}
	harness.Check(t, single.Cancel(a.ctx, ""))
	a.Stint("prune", "--older-than", "0s")
	if left := a.stored(""); len(left) > 0 {
		t.Errorf("the storage still holds %q", left)
	}
}

func TestWhyAJobWaits(t *testing.T) {
	a := newAccount(t)
	queue := standin.Queue{Name: "shares", Kind: standin.FairShare, Instances: 4, Paused: true}
	a.SetQueue(queue)
	spec := job.Spec{Command: nothing, Queue: "shares", Share: "vision", Priority: new(0)}
	first := a.submit(spec)
	second := a.submit(spec)
	if cause := a.cause(second); cause.Position != 2 || !strings.Contains(cause.Message, "0 of 4 instances") {
		t.Errorf("the second job waits for %+v", cause)
	}
	harness.Check(t, second.SetPriority(a.ctx, 7))
	status, err := second.Status(a.ctx)
	harness.Check(t, err)
	if status.Priority != 7 || status.Share != "vision" || a.cause(second).Position != 1 || a.cause(first).Position != 2 {
		t.Errorf("after raising its priority it is %+v, and waits for %+v", status, a.cause(second))
	}
	spec.Nodes = job.Nodes{Min: 5, Max: 5}
	if cause := a.cause(a.submit(spec)); !cause.Permanent || !strings.Contains(cause.Message, "5 instances asked, queue shares holds at most 4") {
		t.Errorf("a job that is too large waits for %+v", cause)
	}
	table := a.Stint("queues", "-o", "json")
	a.Contains(table, `"waiting": 3`, `"limit": 4`, `"training"`)

	queue.Disabled = true
	a.SetQueue(queue)
	if cause := a.cause(first); !cause.Permanent || !strings.Contains(cause.Fix, "update-service-environment") {
		t.Errorf("in a disabled environment it waits for %+v", cause)
	}
	queue.Disabled = false
	queue.Paused = false
	queue.NoCapacity = true
	a.SetQueue(queue)
	a.Contains(a.cause(first).Message, "INSUFFICIENT_INSTANCE_CAPACITY")
	a.validateRequests()
}

func TestListSurvivesDamageAndForgetting(t *testing.T) {
	a := newAccount(t)
	ran := a.submit(job.Spec{Command: job.Script("echo kept; exit 7")})
	a.Await("the job to end unseen", func() bool { return strings.Contains(fmt.Sprint(a.Jobs()), "FAILED") })
	a.pause()
	waiting := a.submit(job.Spec{Command: nothing, Secrets: []string{"TOKEN"}})
	a.Forget(ran.Seen().BackendID)
	a.Forget(waiting.Seen().BackendID)
	harness.Check(t, a.storage.Put(a.ctx, "batch/cut.json", strings.NewReader(`{"version": 1, "spec`)))
	harness.Check(t, a.storage.Put(a.ctx, "batch/newer.json", strings.NewReader(`{"version": 3}`)))

	if status := a.wantEnd(ran, job.Failed, job.ReasonError); status.ExitStatus() != 7 || a.log(ran, 0) != "kept\n" {
		t.Errorf("a forgotten job with a record is %+v", status)
	}
	a.wantEnd(waiting, job.Unknown, "")
	unknown, err := a.client.List(a.ctx, job.Filter{States: []job.State{job.Unknown}})
	harness.Check(t, err)
	if len(unknown) != 3 || len(a.stored("secrets")) > 0 {
		t.Errorf("the unknown jobs are %+v, and the secrets %q", unknown, a.stored("secrets"))
	}
	_, err = a.client.Find(a.ctx, "newer")
	a.wantError(err, job.ErrUnsupported, "upgrade stint")
}

func TestDoctor(t *testing.T) {
	a := newAccount(t)
	report := a.Stint("doctor", "--on", "aws", "--probe")
	a.Contains(report, "credentials", "32 instances", "storage", "logs")
	a.Inject("DescribeLogStreams", standin.Deny)
	a.SetQueue(standin.Queue{Name: "training", Disabled: true})
	report = a.Try("doctor", "--on", "aws").Exits(1).Stdout
	a.Contains(report, "logs:GetLogEvents", "update-service-environment")
}
