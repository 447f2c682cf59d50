//go:build e2e

// Package observe runs jobs against the real programs that watch and catalogue them. See run.sh.
package observe

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint/internal/agent/gang"
	"github.com/stintml/stint/internal/process/proc"
	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness/testbin"
)

// project is a folder to submit from, with a STINT_HOME of its own.
type project struct {
	t   *testing.T
	dir string
	env []string
}

func newProject(t *testing.T, files map[string]string) *project {
	p := &project{t: t, dir: t.TempDir(), env: append(os.Environ(), "STINT_HOME="+t.TempDir(), "MLFLOW_DISABLE_TELEMETRY=true")}
	for name, content := range files {
		check(t, os.WriteFile(filepath.Join(p.dir, name), []byte(content), 0o644))
	}
	return p
}

func (p *project) command(program string, args ...string) *exec.Cmd {
	if program == "stint" {
		program = filepath.Join(testbin.Dir(p.t), program)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	p.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = p.dir
	cmd.Env = p.env
	return cmd
}

func (p *project) run(program string, args ...string) string {
	p.t.Helper()
	var stderr strings.Builder
	cmd := p.command(program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		p.t.Fatalf("%s: %v\n%s%s", cmd, err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

func (p *project) status(id string) (status job.Status) {
	p.t.Helper()
	check(p.t, json.Unmarshal([]byte(p.run("stint", "get", id, "-o", "json")), &status))
	return status
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fetch returns a page once it holds want.
func fetch(t *testing.T, url, want string) string {
	t.Helper()
	for deadline := time.Now().Add(5 * time.Minute); ; time.Sleep(200 * time.Millisecond) {
		var body []byte
		resp, err := http.Get(url)
		if err == nil {
			body, err = io.ReadAll(resp.Body)
			resp.Body.Close()
		}
		if err == nil && resp.StatusCode == http.StatusOK && strings.Contains(string(body), want) {
			return string(body)
		}
		if time.Now().After(deadline) {
			t.Fatalf("%s never held %q: %v %s", url, want, err, body)
		}
	}
}

// startMLflow returns the address of a server that holds artifacts itself.
func startMLflow(t *testing.T) string {
	reserved, err := gang.Reserve(1)
	check(t, err)
	t.Cleanup(reserved.Release)
	port := strconv.Itoa(reserved.Ports[0])
	token := rand.Text()
	server := newProject(t, nil).command("mlflow", "server", "--host=127.0.0.1", "--port="+port, "--workers=1",
		"--backend-store-uri=sqlite:///mlflow.db", "--artifacts-destination=artifacts")
	server.Env = append(server.Env, proc.TokenVariable+"="+token, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false")
	var log strings.Builder
	server.Stdout = &log
	server.Stderr = &log
	check(t, server.Start())
	t.Cleanup(func() {
		_, _ = proc.KillBearing(context.Background(), token), server.Wait()
		if t.Failed() {
			t.Log(log.String())
		}
	})
	address := "http://127.0.0.1:" + port
	fetch(t, address+"/health", "OK")
	return address
}

func TestModelVersionIsRegistered(t *testing.T) {
	t.Parallel()
	server := startMLflow(t)
	p := newProject(t, map[string]string{"job.yaml": `
name: digits
command: |
  mkdir -p out/parts
  echo "weights $STINT_JOB_ID" > 'out/parts/a b+é.bin'
  touch out/empty other
  echo loss=0.25 acc@1=0.5
  exit ${CODE:-0}
model: {name: digit reader, path: out}
`})
	p.env = append(p.env, "MLFLOW_TRACKING_URI="+server)
	p.run("git", "init", "--quiet")
	p.run("git", "add", ".")
	p.run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--quiet", "--message=start")
	commit := p.run("git", "rev-parse", "HEAD")

	for _, number := range []string{"1", "2"} {
		if err := p.command("stint", "run", "-f", "job.yaml", "-e", "CODE=3").Run(); err == nil {
			t.Fatal("the job should have failed, and registered nothing")
		}
		run := []string{"run", "-d", "-f", "job.yaml"}
		if number == "2" {
			run = append(run, "--git", "file://"+p.dir)
		}
		id := p.run("stint", run...)
		p.run("stint", "wait", id)
		status := p.status(id)
		if status.Model == nil || status.Model.Name != "digit reader" || status.Model.Version != number {
			t.Fatalf("the job's model is %+v, want version %s; warnings: %q", status.Model, number, status.Warnings)
		}
		if shown := p.run("stint", "get", id); !strings.Contains(shown, "digit reader") {
			t.Errorf("get does not show the model:\n%s", shown)
		}

		var read struct {
			Version struct {
				RunID string `json:"run_id"`
				Tags  []struct{ Key, Value string }
			} `json:"model_version"`
		}
		query := "?name=digit+reader&version=" + number
		check(t, json.Unmarshal([]byte(fetch(t, server+"/api/2.0/mlflow/model-versions/get"+query, "READY")), &read))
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

	// A server that refuses costs a warning, and not the job.
	id := p.run("stint", "run", "-d", "-f", "job.yaml", "-e", "MLFLOW_EXPERIMENT_ID=404")
	p.run("stint", "wait", id)
	if status := p.status(id); status.Model != nil || !strings.Contains(fmt.Sprint(status.Warnings), "RESOURCE_DOES_NOT_EXIST") {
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
	t.Parallel()
	p := newProject(t, map[string]string{"train.py": writesEvents})
	id := p.run("stint", "run", "-d", "--tensorboard=runs", "--", "python", "train.py")
	defer p.command("stint", "cancel", id).Run() //nolint:errcheck // only for a test that failed

	open := p.command("stint", "open", id)
	out, err := open.StdoutPipe()
	check(t, err)
	open.Stderr = os.Stderr
	check(t, open.Start())
	var address string
	for lines := bufio.NewScanner(out); address == "" && lines.Scan(); {
		address = regexp.MustCompile(`http://[\w.]+:\d+`).FindString(lines.Text())
	}
	if address == "" {
		t.Fatalf("open printed no address; warnings: %q", p.status(id).Warnings)
	}
	fetch(t, address+"/data/plugin/scalars/scalars?run=first&tag=loss", "0.625")

	port := p.status(id).Replicas[0].Ports["tensorboard"]
	p.run("stint", "cancel", id)
	_ = p.command("stint", "wait", id).Run()
	check(t, open.Wait())
	if resp, err := http.Get("http://127.0.0.1:" + strconv.Itoa(port)); err == nil {
		resp.Body.Close()
		t.Error("TensorBoard outlived the job")
	}
}

func TestOpenSaysWhyThereIsNoTensorBoard(t *testing.T) {
	t.Parallel()
	p := newProject(t, nil)
	id := p.run("stint", "run", "-d", "--tensorboard", "-e", "PATH=/no/tools", "--", "/bin/sleep", "600")
	out, err := p.command("stint", "open", id).CombinedOutput()
	if err == nil || !strings.Contains(string(out), "install tensorboard") {
		t.Errorf("open gave %v: %s", err, out)
	}
	p.run("stint", "cancel", id)
	_ = p.command("stint", "wait", id).Run()
}
