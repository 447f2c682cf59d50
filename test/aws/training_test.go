//go:build e2e && linux

package aws_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/aws/standin"
)

// resumable saves on SIGTERM, and ends by itself only after its first attempt.
const resumable = `trap 'echo saved > "$STINT_CHECKPOINT_DIR/state"; exit 0' TERM
echo "attempt $STINT_ATTEMPT has $TOKEN and $(cat "$STINT_CHECKPOINT_DIR/state" 2>/dev/null || echo nothing)"
while test "$STINT_ATTEMPT" = 1; do sleep 1 & wait $! || true; done`

func TestAScriptWrittenForSageMakerRuns(t *testing.T) {
	a := newAccount(t)
	data := openStore(t, newPrefix(t))
	check(t, data.Put(a.ctx, "train/rows.csv", strings.NewReader("rows")))
	check(t, data.Put(a.ctx, "vocab.txt", strings.NewReader("words")))
	a.write("job.yaml", fmt.Sprintf(`
command: |
  echo "$(cat "$SM_CHANNEL_TRAIN/rows.csv") $(cat vocab.txt) $SM_CHANNELS $SM_HPS $SM_HP_LEARNING_RATE $SM_HOSTS $SM_NUM_GPUS"
  echo weights > "$SM_MODEL_DIR/weights.bin"
inputs: [{source: %q}]
aws:
  channels: [{name: train, source: %q}]
  hyperparameters: {learning-rate: 1e-3, run: "{{job_id}}"}
`, data.URI("vocab.txt"), data.URI("train")))
	log, notices := a.stint(0, "run", "-f", "job.yaml", "--id", "classic")
	wantWords(t, log, `rows words ["train"] {"learning-rate":1e-3,"run":"classic"} 1e-3 ["algo-1"] 0`)
	wantWords(t, notices, "24h by default", "ml.m5.xlarge")
	wantWords(t, a.listArchive("stint-out/classic/model.tar.gz"), "weights.bin")
	details, _ := a.stint(0, "get", "classic", "-o", "json")
	wantWords(t, details, "us-east-1.console.aws.amazon.com/sagemaker/home?region=us-east-1#/jobs/AWSBatch")
}

func TestTheStarterRuns(t *testing.T) {
	a := newAccount(t)
	a.stint(0, "init", "aws")
	log, _ := a.stint(0, "run", "-f", "job.yaml", "--id", "starter", "--image", pytorchImage)
	wantWords(t, log, "weight=3.00")
	wantWords(t, a.listArchive("stint-out/starter/model.tar.gz"), "model.json")
}

func TestARunningJobsResultsCanBePulled(t *testing.T) {
	a := newAccount(t)
	j := a.submit(job.Spec{Command: job.Script("echo early > model; sleep 600")})
	a.eventually("the result", func() bool {
		a.stint(0, "pull", j.ID(), "--to", "so-far")
		model, _ := os.ReadFile(filepath.Join(a.folder, "so-far", "model"))
		return string(model) == "early\n"
	})
	check(t, j.Cancel(a.ctx, ""))
	a.wantEnd(j, job.Cancelled, job.ReasonCancelled)
}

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
	wantWords(t, a.log(j, 1), "attempt 1 has hunter2 and nothing")
	wantWords(t, a.log(j, 2), "attempt 2 has hunter2 and saved")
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
	wantWords(t, a.wantEnd(once, job.Failed, job.ReasonLost).Message, "InternalServerError")
	if status := a.wantEnd(twice, job.Succeeded, ""); len(status.Attempts) != 2 || status.Attempts[0].Reason != job.ReasonLost {
		t.Errorf("the attempts are %+v", status.Attempts)
	}
	// The killed agent could not finish its copy in S3, so this is CloudWatch's.
	wantWords(t, a.log(twice, 1), "attempt 1 has hunter2")
	wantWords(t, a.log(twice, 2), "attempt 2 has hunter2")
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
	a.stint(0, "cancel", "--reason", "from the console", terminated.Seen().BackendID)

	a.wantEnd(expired, job.Failed, job.ReasonTimedOut)
	a.wantEnd(preempted, job.Failed, job.ReasonPreempted)
	wantWords(t, a.wantEnd(terminated, job.Cancelled, job.ReasonCancelled).Message, "from the console")
}

func TestAJobThatCannotStartSaysWhy(t *testing.T) {
	a := newAccount(t)
	_, said := a.stint(125, "run", "--image", shellImage+"0", "--", "true")
	wantWords(t, said, "SetupFailed", "manifest for "+shellImage+"0 not found")

	a.pause()
	j := a.submit(job.Spec{Command: nothing})
	check(t, a.storage.Put(a.ctx, a.stored("agents")[0], strings.NewReader("echo the container speaks >&2; exit 126")))
	a.SetQueue(standin.Queue{Name: "training", Instances: 1})
	a.wantEnd(j, job.Failed, job.ReasonSetupFailed)
	wantWords(t, a.log(j, 0), "the container speaks")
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
	a.write("good.json", "\ufeff"+strings.ReplaceAll(file(`echo "$GREETING"; echo w > /opt/ml/model/w`), "\n", "\r\n"))
	a.write("bad.json", file(`echo once more; exit 9`))
	log, _ := a.stint(0, "run", "-f", "good.json", "--id", "good", "--label", "team=flag")
	wantWords(t, log, "<hello>\n")
	wantWords(t, a.listArchive("stint-out/good/model.tar.gz"), "w")
	wantWords(t, string(a.Requests("SubmitServiceJob")[0].Body), `"team":"file"`, `EnableNetworkIsolation`)
	if log, _ = a.stint(9, "run", "-f", "bad.json", "--retries", "1"); log != "once more\nonce more\n" {
		t.Errorf("the log of two attempts is %q", log)
	}
	a.validateRequests()
}
