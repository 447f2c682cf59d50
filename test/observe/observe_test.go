//go:build e2e

// Package observe runs jobs against the real programs that watch and catalogue them. See run.sh.
package observe

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/stintml/stint/internal/agent/gang"
	"github.com/stintml/stint/internal/process/proc"
	"github.com/stintml/stint/test/harness"
)

func TestTranscripts(t *testing.T) { harness.Transcripts(t, "testdata", newUser) }

func newUser(t *testing.T) *harness.User {
	t.Parallel()
	return harness.NewUser(t).With("MLFLOW_DISABLE_TELEMETRY=true")
}

// fetch returns a page once it holds want.
func fetch(t *testing.T, url, want string) (page string) {
	t.Helper()
	harness.Eventually(t, func() error {
		resp, err := http.Get(url)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		page = string(body)
		if resp.StatusCode != http.StatusOK || !strings.Contains(page, want) {
			return fmt.Errorf("%s does not hold %q: %s: %s", url, want, resp.Status, page)
		}
		return err
	})
	return page
}

// startMLflow returns the address of a server that holds artifacts itself.
func startMLflow(t *testing.T) string {
	reserved, err := gang.Reserve(1)
	harness.Check(t, err)
	t.Cleanup(reserved.Release)
	port := strconv.Itoa(reserved.Ports[0])
	// The token finds the server's workers when the test ends.
	token := rand.Text()
	operator := harness.NewUser(t).With(proc.TokenVariable+"="+token, "MLFLOW_DISABLE_TELEMETRY=true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false")
	server := operator.Start("mlflow", "server", "--host=127.0.0.1", "--port="+port, "--workers=1",
		"--backend-store-uri=sqlite:///mlflow.db", "--artifacts-destination=artifacts")
	t.Cleanup(func() {
		_ = proc.KillWithToken(context.Background(), token)
		if t.Failed() {
			t.Log(server.Wait())
		}
	})
	address := "http://127.0.0.1:" + port
	fetch(t, address+"/health", "OK")
	return address
}

func TestModelVersionIsRegistered(t *testing.T) {
	u := newUser(t)
	server := startMLflow(t)
	u.Write("job.yaml", `
name: digits
command: |
  mkdir -p out/parts
  echo "weights $STINT_JOB_ID" > 'out/parts/a b+é.bin'
  touch out/empty other
  echo loss=0.25 acc@1=0.5
  exit ${CODE:-0}
model: {name: digit reader, path: out}
`)
	u.Export("MLFLOW_TRACKING_URI=" + server)
	u.Must("git", "init", "--quiet")
	u.Must("git", "add", ".")
	u.Must("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--quiet", "--message=start")
	commit := u.Must("git", "rev-parse", "HEAD")

	for _, number := range []string{"1", "2"} {
		if u.Try("run", "-f", "job.yaml", "-e", "CODE=3").Code == 0 {
			t.Fatal("the job should have failed, and registered nothing")
		}
		run := []string{"-f", "job.yaml"}
		if number == "2" {
			run = append(run, "--git", "file://"+u.Project)
		}
		id := u.Submit(run...)
		u.Stint("wait", id)
		status := u.Get(id)
		if status.Model == nil || status.Model.Name != "digit reader" || status.Model.Version != number {
			t.Fatalf("the job's model is %+v, want version %s; warnings: %q", status.Model, number, status.Warnings)
		}
		if shown := u.Stint("get", id); !strings.Contains(shown, "digit reader") {
			t.Errorf("get does not show the model:\n%s", shown)
		}

		var read struct {
			Version struct {
				RunID string `json:"run_id"`
				Tags  []struct{ Key, Value string }
			} `json:"model_version"`
		}
		query := "?name=digit+reader&version=" + number
		u.Check(json.Unmarshal([]byte(fetch(t, server+"/api/2.0/mlflow/model-versions/get"+query, "READY")), &read))
		for _, want := range []string{"{stint.job_id " + id + "}", "{mlflow.source.git.commit " + commit + "}"} {
			if tags := fmt.Sprint(read.Version.Tags); !strings.Contains(tags, want) {
				t.Errorf("the version's tags %s lack %s", tags, want)
			}
		}
		if run := fetch(t, server+"/api/2.0/mlflow/runs/get?run_id="+read.Version.RunID, "FINISHED"); !strings.Contains(run, `"loss"`) {
			t.Errorf("the run lacks the job's metrics: %s", run)
		}
		fetch(t, server+"/model-versions/get-artifact"+query+"&path=parts/a+b%2B%C3%A9.bin", "weights "+id)
	}

	registerDespiteFaults(u, server)

	// A server that refuses costs a warning, and not the job.
	id := u.Submit("-f", "job.yaml", "-e", "MLFLOW_EXPERIMENT_ID=404")
	u.Stint("wait", id)
	if status := u.Get(id); status.Model != nil || !strings.Contains(fmt.Sprint(status.Warnings), "RESOURCE_DOES_NOT_EXIST") {
		t.Errorf("got model %+v and warnings %q", status.Model, status.Warnings)
	}
}

const writesEvents = `
import time
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

writer = EventFileWriter("runs/first")
writer.add_event(Event(wall_time=time.time(), step=7, summary=Summary(value=[Summary.Value(tag="loss", simple_value=0.625)])))
writer.close()
time.sleep(600)
`

func TestOpenReachesTensorBoard(t *testing.T) {
	u := newUser(t)
	u.Write("train.py", writesEvents)
	id := u.Submit("--tensorboard=runs", "--", "python", "train.py")

	open := u.Background("open", id)
	address := open.AwaitMatch(`(http://[\w.]+:\d+)\D`)
	fetch(t, address+"/data/plugin/scalars/scalars?run=first&tag=loss", "0.625")

	port := u.Get(id).Replicas[0].Ports["tensorboard"]
	u.Stint("cancel", id)
	u.Try("wait", id)
	open.Exits(0)
	if resp, err := http.Get("http://127.0.0.1:" + strconv.Itoa(port)); err == nil {
		resp.Body.Close()
		t.Error("TensorBoard outlived the job")
	}
}
