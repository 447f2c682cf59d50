package local

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
)

const sayStarted = `echo "$STINT_JOB_ID" >>"$SHARED/order"`

func TestChangedSettingsApplyToTheRunningScheduler(t *testing.T) {
	m := newMachine(t, "slots: 1, gpus: 2")
	m.submit("a", "await go")
	m.submit("b", sayStarted)
	m.submit("large", "true", "--gpus", "2")
	before := m.awaitScheduler()
	m.configure("slots: 2, gpus: 1")
	m.Stint("ls")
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

func TestBackoffSurvivesTheSchedulersDeath(t *testing.T) {
	m := newMachine(t, "")
	m.Write("job.yaml", `{id: flaky, retries: 1, retry: {backoff: 2s}, command: 'echo $STINT_ATTEMPT >>"$SHARED/starts"; exit 3'}`)
	m.Stint("run", "-d", "-f", "job.yaml")
	m.Await("the first attempt to end", func() bool { return len(m.Get("flaky").Attempts) > 0 && m.Get("flaky").Attempts[0].State.Final() })
	m.killScheduler()
	m.Try("wait", "flaky").Exits(3)
	m.wantLines("starts", "1", "2")
	attempts := m.Get("flaky").Attempts
	if gap := attempts[1].StartedAt.Sub(*attempts[0].FinishedAt); gap.Seconds() < 2 {
		t.Errorf("the retry came after %v", gap)
	}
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
	m.Stint("cancel", "grid")
	if sweep := m.AwaitState("grid", job.Cancelled).Sweep; sweep.Total != job.MaxTrials || sweep.Counts[job.Cancelled] != job.MaxTrials {
		t.Errorf("got %+v", sweep)
	}
	m.wantLines("order", "0-0")
}

func TestTheSchedulerSendsOneNotification(t *testing.T) {
	m := newMachine(t, "")
	file := filepath.Join(m.Project, "job.yaml")
	m.Write(file, `{command: 'exit {{code}}', notify: {command: 'tr -d "\n" >>"$SHARED/notices"; echo >>"$SHARED/notices"'}}`)
	m.Stint("run", "-d", "-f", file, "--id", "sweep", "--sweep", "code=0,4")
	m.awaitLines("notices", 1)
	m.Stint("run", "-d", "-f", file, "--id", "held", "--hold")
	m.Stint("cancel", "held")
	var got []string
	for _, line := range m.awaitLines("notices", 2) {
		var status job.Status
		m.Check(json.Unmarshal([]byte(line), &status))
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
	m.Stint("run", "--id", "unheard", "-e", "NAME=job.yaml", "--notify-webhook", webhook.URL+"/secret-path", "--notify", `ls "$NAME" >"$SHARED/found"; exit 9`, "--", "true")
	m.Await("a warning", func() bool { return strings.Contains(strings.Join(m.Get("unheard").Warnings, ""), "notification") })
	m.wantLines("found", "job.yaml")
	if len(posts) != 1 || !strings.Contains(<-posts, "succeeded") {
		t.Error("want one post that the job succeeded")
	}
	m.WantNotStored("secret-path")
}
