//go:build e2e && linux

package aws_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/aws/standin"
	"github.com/stintml/stint/test/harness"
)

// resumable saves on SIGTERM, and ends by itself only after its first attempt.
const resumable = `trap 'echo saved > "$STINT_CHECKPOINT_DIR/state"; exit 0' TERM
echo "attempt $STINT_ATTEMPT has $TOKEN and $(cat "$STINT_CHECKPOINT_DIR/state" 2>/dev/null || echo nothing)"
while test "$STINT_ATTEMPT" = 1; do sleep 1 & wait $! || true; done`

func TestAPreemptedJobResumes(t *testing.T) {
	a := newAccount(t)
	a.SetQueue(standin.Queue{Name: "quotas", Kind: standin.QuotaShare, Instances: 1})
	j := a.submit(job.Spec{Command: job.Script(resumable), Secrets: []string{"TOKEN"}, Queue: "quotas", AWS: &job.AWS{QuotaShare: "research"}})
	a.awaitOutput(j, "attempt 1")
	a.Preempt(j.Seen().BackendID)
	status := a.wantEnd(j, job.Succeeded, "")
	if len(status.Attempts) != 2 || status.Attempts[0].Reason != job.ReasonPreempted ||
		!slices.ContainsFunc(status.Events, func(e job.Event) bool { return e.Reason == "Preempted" }) {
		t.Errorf("the attempts are %+v, and the events %+v", status.Attempts, status.Events)
	}
	a.Contains(a.log(j, 1), "attempt 1 has hunter2 and nothing")
	a.Contains(a.log(j, 2), "attempt 2 has hunter2 and saved")
	if left := a.stored("secrets"); len(left) > 0 {
		t.Errorf("secrets are left: %q", left)
	}
}

func TestBatchRetriesAfterSageMakersOwnFault(t *testing.T) {
	a := newAccount(t)
	spec := job.Spec{Command: job.Script(resumable), Secrets: []string{"TOKEN"}}
	once := a.submit(spec)
	spec.Retries = 1
	twice := a.submit(spec)
	a.awaitOutput(once, "attempt 1")
	a.awaitOutput(twice, "attempt 1")
	a.Crash(once.Seen().BackendID)
	a.Crash(twice.Seen().BackendID)
	a.Contains(a.wantEnd(once, job.Failed, job.ReasonLost).Message, "InternalServerError")
	if status := a.wantEnd(twice, job.Succeeded, ""); len(status.Attempts) != 2 || status.Attempts[0].Reason != job.ReasonLost {
		t.Errorf("the attempts are %+v", status.Attempts)
	}
	// The killed agent could not finish its copy in S3, so this is CloudWatch's.
	a.Contains(a.log(twice, 1), "attempt 1 has hunter2")
	a.Contains(a.log(twice, 2), "attempt 2 has hunter2")
	if left := a.stored("secrets"); len(left) > 0 {
		t.Errorf("secrets are left: %q", left)
	}
}

func TestEndingsFromOutsideAreToldApart(t *testing.T) {
	a := newAccount(t)
	a.SetQueue(standin.Queue{Name: "quotas", Kind: standin.QuotaShare, Instances: 1})
	spec := job.Spec{Command: job.Script(resumable)}
	expired := a.submit(spec)
	terminated := a.submit(spec)
	spec.Queue = "quotas"
	spec.AWS = &job.AWS{QuotaShare: "research", PreemptionRetries: new(0)}
	preempted := a.submit(spec)
	a.awaitOutput(expired, "attempt 1")
	a.Expire(expired.Seen().BackendID)
	a.awaitOutput(preempted, "attempt 1")
	a.Preempt(preempted.Seen().BackendID)
	a.awaitOutput(terminated, "attempt 1")
	a.Stint("cancel", "--reason", "from the console", terminated.Seen().BackendID)

	a.wantEnd(expired, job.Failed, job.ReasonTimedOut)
	a.wantEnd(preempted, job.Failed, job.ReasonPreempted)
	a.Contains(a.wantEnd(terminated, job.Cancelled, job.ReasonCancelled).Message, "from the console")
}

func TestAJobThatCannotStartSaysWhy(t *testing.T) {
	a := newAccount(t)
	said := a.Fails(125, "run", "--image", shellImage+"0", "--", "true")
	a.Contains(said, "SetupFailed", "manifest for "+shellImage+"0 not found")

	a.pause()
	j := a.submit(job.Spec{Command: nothing})
	harness.Check(t, a.storage.Put(a.ctx, a.stored("agents")[0], strings.NewReader("echo the container speaks >&2; exit 126")))
	a.SetQueue(standin.Queue{Name: "training", Instances: 1})
	a.wantEnd(j, job.Failed, job.ReasonSetupFailed)
	a.Contains(a.log(j, 0), "the container speaks")
}

func TestACreateTrainingJobFileRunsAsItIs(t *testing.T) {
	a := newAccount(t)
	file := func(script string) string {
		return fmt.Sprintf(`{
  "TrainingJobName": "my-request", "RoleArn": %q, "Environment": {"GREETING": "<hello>"},
  "AlgorithmSpecification": {"TrainingImage": %q, "TrainingInputMode": "File", "ContainerEntrypoint": ["sh", "-c", %q]},
  "OutputDataConfig": {"S3OutputPath": %q}, "EnableNetworkIsolation": false, "Tags": [{"Key": "team", "Value": "file"}],
  "ResourceConfig": {"InstanceType": "ml.m5.large", "InstanceCount": 1, "VolumeSizeInGB": 5}
}`, standin.Role, shellImage, script, newPrefix(t))
	}
	a.Write("good.json", "\ufeff"+strings.ReplaceAll(file(`echo "$GREETING"; echo w > /opt/ml/model/w`), "\n", "\r\n"))
	a.Write("bad.json", file(`echo once more; exit 9`))
	log := a.Stint("run", "-f", "good.json", "--id", "good", "--label", "team=flag")
	a.Contains(log, "<hello>\n")
	a.Contains(a.Must("tar", "-tzf", "stint-out/good/model.tar.gz"), "w")
	a.Contains(string(a.Requests("SubmitServiceJob")[0].Body), `"team":"file"`, `EnableNetworkIsolation`)
	log = a.Try("run", "-f", "bad.json", "--retries", "1").Exits(9).Stdout
	if log != "once more\nonce more\n" {
		t.Errorf("the log of two attempts is %q", log)
	}
	a.validateRequests()
}
