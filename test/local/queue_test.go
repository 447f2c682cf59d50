package local

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
)

const sayStarted = `echo "$STINT_JOB_ID" >>"$SHARED/order"`

func TestPriorityOrdersWaitingJobsAndCanChange(t *testing.T) {
	m := newMachine(t, "slots: 1")
	m.submit("first", "await go")
	m.awaitState("first", job.Running)
	m.submit("plain", sayStarted)
	m.submit("held", sayStarted, "--priority", "9")
	m.submit("raised", sayStarted)
	m.submit("urgent", sayStarted, "--priority", "5")
	m.stint("hold", "held")
	m.stint("priority", "raised", "7")
	if cause := m.waitsFor("plain", "Slots", "0 of 1 slot free, held by first"); cause.Position != 3 {
		t.Errorf("plain is at %d, want 3", cause.Position)
	}
	m.waitsFor("held", "Held")
	m.refused("only a job that waits can be held", "hold", "first")
	m.open("go")
	m.stint("wait", "plain")
	m.stint("release", "held")
	m.stint("wait", "held")
	m.wantLines("order", "raised", "urgent", "plain", "held")
}

func TestAShareThatHasUsedLessGoesFirst(t *testing.T) {
	m := newMachine(t, "slots: 1")
	m.submit("a1", "await go", "--share", "a")
	m.awaitState("a1", job.Running)
	m.submit("a2", sayStarted, "--share", "a")
	m.submit("b1", sayStarted, "--share", "b")
	m.open("go")
	m.stint("wait", "a2", "b1")
	m.wantLines("order", "b1", "a2")
}

func TestQueuesAreCappedAndListed(t *testing.T) {
	m := newMachine(t, "slots: 4, gpus: 4, queues: {debug: {slots: 1, gpus: 2}}, shares: {lab: {weight: 2, quota: 1}}")
	m.submit("a", "await go", "--queue", "debug", "--gpus", "2", "--share", "lab")
	m.submit("b", "true", "--queue", "debug")
	m.stint("run", "--", "true")
	m.waitsFor("b", "Quota", "queue debug has 0 of 1 slot free, held by a")

	var got []string
	for _, q := range decode[[]job.Queue](m, "queues") {
		row, err := json.Marshal([]any{q.Name, q.Share, q.Running, q.Waiting, q.Quotas[0]})
		m.check(err)
		got = append(got, string(row))
	}
	want := []string{
		`["debug","",1,1,{"resource":"gpus","used":2,"limit":2}]`,
		`["default","",0,0,{"resource":"gpus","used":0,"limit":4}]`,
		`["*","default",0,1,{"resource":"gpus","used":0,"limit":null}]`,
		`["*","lab",1,0,{"resource":"gpus","used":2,"limit":1}]`,
	}
	if !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestCPUsAndMemoryAreAccounted(t *testing.T) {
	m := newMachine(t, "slots: 8, cpus: 4, memory: 8Gi")
	m.submit("a", "await go", "--cpus", "1.5", "--memory", "3Gi", "--nodes", "2")
	m.awaitState("a", job.Running)
	m.submit("cpu", "true", "--cpus", "2")
	m.submit("memory", "true", "--memory", "4Gi")
	m.waitsFor("cpu", "Resources", "2 CPUs asked, 1 of 4 free")
	m.waitsFor("memory", "Resources", "4Gi of memory asked, 2Gi of 8Gi free")
	m.stint("run", "--cpus", "1", "--memory", "2Gi", "--", "true")
	m.open("go")
	m.stint("wait", "cpu", "memory")
}

func TestChangedSettingsApplyToTheRunningScheduler(t *testing.T) {
	m := newMachine(t, "slots: 1, gpus: 2")
	m.submit("a", "await go")
	m.submit("b", sayStarted)
	m.submit("large", "true", "--gpus", "2")
	before := m.awaitScheduler()
	m.configure("slots: 2, gpus: 1")
	m.stint("ls")
	m.awaitLines("order", 1)
	if !m.waitsFor("large", "CannotFit", "2 GPUs asked, this machine has 1").Permanent || !before.Alive() {
		t.Error("want a permanent cause, and the same scheduler")
	}
}

// savesOnTerm is preempted in its first attempt. It then waits at the gate "saved" and exits 0.
const savesOnTerm = `echo "$STINT_JOB_ID $STINT_ATTEMPT $(cat "$STINT_CHECKPOINT_DIR/step" 2>/dev/null)" >>"$SHARED/starts"
[ "$STINT_ATTEMPT" = 1 ] || exit 0
trap 'trap "" TERM; echo term >>"$SHARED/terms"; await saved; echo 7 >"$STINT_CHECKPOINT_DIR/step"; exit 0' TERM
echo ready >>"$SHARED/ready"
await never & wait`

func TestPreemptionSurvivesTheSchedulersDeath(t *testing.T) {
	m := newMachine(t, "slots: 4, gpus: 1, preemption: true")
	m.submit("low", savesOnTerm, "--gpus", "1", "--grace", "5m")
	m.awaitLines("ready", 1)
	m.killScheduler()
	m.submit("high", `echo high >>"$SHARED/starts"`, "--gpus", "1", "--priority", "1")
	m.awaitLines("terms", 1)
	for range 2 {
		m.killScheduler()
		m.waitsFor("high", "Preempting", "low")
	}
	m.killScheduler()
	m.open("saved")
	// No command runs here: the agent that leaves starts the next scheduler.
	m.awaitLines("starts", 3)
	m.stint("wait", "low", "high")
	m.wantLines("starts", "low 1 ", "high", "low 2 7")
	m.wantAttempts("low", "Preempted", "succeeded")
	m.wantAttempts("high", "succeeded")
}

func TestLentQuotaIsTakenBack(t *testing.T) {
	m := newMachine(t, "slots: 4, gpus: 2, shares: {a: {quota: 1}, b: {quota: 1}}")
	m.open("saved")
	m.submit("own", "await go", "--gpus", "1", "--share", "a")
	m.awaitState("own", job.Running)
	m.submit("borrower", savesOnTerm, "--gpus", "1", "--share", "a")
	m.awaitLines("ready", 1)
	m.stint("run", "--gpus", "1", "--share", "b", "--", "true")
	m.stint("wait", "borrower")
	m.wantAttempts("borrower", "Preempted", "succeeded")
	m.wantAttempts("own", "running")
}

func TestCancellingDuringAPreemptionEndsTheJob(t *testing.T) {
	m := newMachine(t, "slots: 1, preemption: true")
	m.submit("low", savesOnTerm, "--grace", "5m")
	m.awaitLines("ready", 1)
	m.submit("high", "true", "--priority", "1")
	m.awaitLines("terms", 1)
	m.stint("cancel", "low")
	m.open("saved")
	m.stint("wait", "high")
	if status := m.awaitState("low", job.Cancelled); status.Attempt != 1 {
		t.Errorf("it had %d attempts", status.Attempt)
	}
}

func TestBackoffSurvivesTheSchedulersDeath(t *testing.T) {
	m := newMachine(t, "")
	m.write(filepath.Join(m.project, "job.yaml"), `{id: flaky, retries: 1, retry: {backoff: 2s}, command: 'echo $STINT_ATTEMPT >>"$SHARED/starts"; exit 3'}`)
	m.stint("run", "-d", "-f", "job.yaml")
	m.eventually("the first attempt to end", func() bool { return len(m.get("flaky").Attempts) > 0 && m.get("flaky").Attempts[0].State.Final() })
	m.killScheduler()
	if r := m.try("wait", "flaky"); r.code != 3 {
		t.Errorf("wait gave %+v", r)
	}
	m.wantLines("starts", "1", "2")
	attempts := m.get("flaky").Attempts
	if gap := attempts[1].StartedAt.Sub(*attempts[0].FinishedAt); gap.Seconds() < 2 {
		t.Errorf("the retry came after %v", gap)
	}
}

func TestAJobInBackoffSaysSoAndCanBeCancelled(t *testing.T) {
	m := newMachine(t, "")
	m.write(filepath.Join(m.project, "job.yaml"), `{id: flaky, retries: 2, retry: {backoff: 1h}, command: exit 3}`)
	m.stint("run", "-d", "-f", "job.yaml")
	m.eventually("the backoff", func() bool {
		status := m.get("flaky")
		return status.State == job.Queued && status.Attempt == 1
	})
	m.waitsFor("flaky", "Backoff", "retry 1 of 2", "attempt 2 may start at")
	m.stint("cancel", "flaky")
	m.awaitState("flaky", job.Cancelled)
}

func TestAFailureSkipsAChainOfDependents(t *testing.T) {
	m := newMachine(t, "slots: 4")
	m.submit("good", "true", "--hold")
	m.submit("bad", "await go; false")
	m.submit("second", sayStarted, "--after", "good", "--after", "bad", "--sweep", "n=1,2")
	m.submit("third", sayStarted, "--after", "second", "--hold")
	m.submit("fine", sayStarted, "--after", "good", "--hold")
	m.waitsFor("second", "Dependency", "after bad")
	m.stint("release", "good")
	m.stint("wait", "good")
	m.stint("rm", "good")
	m.open("go")
	if status := m.awaitState("third", job.Skipped); status.Reason != job.ReasonDependencyFailed || !strings.Contains(status.Message, "second") {
		t.Errorf("got %s: %s", status.Reason, status.Message)
	}
	m.submit("late", sayStarted, "--after", "bad")
	m.awaitState("late", job.Skipped)
	m.stint("release", "fine")
	m.stint("wait", "fine")
	m.wantLines("order", "fine")
}

func TestTheLargestSweep(t *testing.T) {
	m := newMachine(t, "slots: 2")
	var values []string
	for i := range 100 {
		values = append(values, strconv.Itoa(i))
	}
	grid := []string{"--sweep", "a=" + strings.Join(values, ","), "--sweep", "b=" + strings.Join(values, ",")}
	m.refused("10000", slices.Concat([]string{"run", "--sweep", "c=1,2"}, grid, []string{"--", "echo", "{{a}}{{b}}{{c}}"})...)
	m.submit("grid", `echo {{a}}-{{b}} >>"$SHARED/order"; await go`, append(grid, "--max-parallel", "1")...)
	m.awaitLines("order", 1)
	m.waitsFor("grid.9999", "MaxParallel", "at most 1 trial")
	m.stint("cancel", "grid")
	if sweep := m.awaitState("grid", job.Cancelled).Sweep; sweep.Total != job.MaxTrials || sweep.Counts[job.Cancelled] != job.MaxTrials {
		t.Errorf("got %+v", sweep)
	}
	m.wantLines("order", "0-0")
}

func TestTheSchedulerSendsOneNotification(t *testing.T) {
	m := newMachine(t, "")
	file := filepath.Join(m.project, "job.yaml")
	m.write(file, `{command: 'exit {{code}}', notify: {command: 'tr -d "\n" >>"$SHARED/notices"; echo >>"$SHARED/notices"'}}`)
	m.stint("run", "-d", "-f", file, "--id", "sweep", "--sweep", "code=0,4")
	m.awaitLines("notices", 1)
	m.stint("run", "-d", "-f", file, "--id", "held", "--hold")
	m.stint("cancel", "held")
	var got []string
	for _, line := range m.awaitLines("notices", 2) {
		var status job.Status
		m.check(json.Unmarshal([]byte(line), &status))
		got = append(got, status.ID+" "+string(status.State)+" on "+status.Target)
	}
	if !slices.Equal(got, []string{"sweep failed on local", "held cancelled on local"}) {
		t.Errorf("got %q", got)
	}

	posts := make(chan string, 2)
	webhook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		posts <- string(body)
	}))
	defer webhook.Close()
	m.stint("run", "--id", "unheard", "-e", "NAME=job.yaml", "--notify-webhook", webhook.URL+"/secret-path", "--notify", `ls "$NAME" >"$SHARED/found"; exit 9`, "--", "true")
	m.eventually("a warning", func() bool { return strings.Contains(strings.Join(m.get("unheard").Warnings, ""), "notification") })
	m.wantLines("found", "job.yaml")
	if len(posts) != 1 || !strings.Contains(<-posts, "succeeded") || m.holds("secret-path") != "" {
		t.Errorf("want one post that the job succeeded, and no trace of the URL in %q", m.holds("secret-path"))
	}
}

func TestAnElasticJobTakesAndGivesBackGPUs(t *testing.T) {
	m := newMachine(t, "slots: 4, gpus: 3")
	m.submit("elastic", `echo "$STINT_RANK=$CUDA_VISIBLE_DEVICES" >>"$SHARED/gpus"; exec await go`, "--framework", "pytorch", "--nodes", "1:4", "--gpus", "1")
	m.awaitLines("gpus", 1)
	m.awaitState("elastic", job.Running)
	m.refused("3 GPUs asked, 2 of 3 free", "scale", "elastic", "4")
	m.stint("scale", "elastic", "2")
	m.awaitLines("gpus", 2)
	m.submit("other", "true", "--gpus", "2")
	m.waitsFor("other", "Resources", "1 of 3 free, held by elastic")
	m.stint("scale", "elastic", "1")
	m.stint("wait", "other")
	m.stint("scale", "elastic", "+1")
	m.awaitLines("gpus", 3)
	m.open("go")
	m.stint("wait", "elastic")
	m.wantLines("gpus", "0=0", "1=1", "1=1")
	m.wantAttempts("elastic", "succeeded")
}

func TestCheckpointsAreKeptForAJobThatWillResumeFromThem(t *testing.T) {
	m := newMachine(t, "")
	m.submit("source", `await go; echo 41 >"$STINT_CHECKPOINT_DIR/step"`)
	m.submit("next", `cat "$STINT_CHECKPOINT_DIR/step"`, "--after", "source", "--resume", "source", "--hold")
	m.open("go")
	m.stint("wait", "source")
	m.refused("next resumes from the checkpoints of source", "rm", "source")
	m.stint("release", "next")
	m.stint("wait", "next")
	if got := m.stint("logs", "next"); got != "41" {
		t.Errorf("it read %q", got)
	}
	m.stint("rm", "source")
	if _, err := os.Stat(m.state("jobs", "source")); err == nil {
		t.Error("the job's folder is still there")
	}
}
