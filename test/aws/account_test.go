//go:build e2e && linux

package aws_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint"
	"github.com/stintml/stint/backend/awsbatch"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/internal/storage/s3"
	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/aws/standin"
	"github.com/stintml/stint/test/harness/testbin"
)

const (
	shellImage   = standin.Account + ".dkr.ecr.us-east-1.amazonaws.com/shell:1"
	pytorchImage = standin.Account + ".dkr.ecr.us-east-1.amazonaws.com/pytorch:1"
	systemPath   = "/usr/bin:/bin"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func need(t testing.TB, variable string) string {
	t.Helper()
	value := os.Getenv(variable)
	if value == "" {
		t.Fatalf("%s is not set: run test/aws/run.sh", variable)
	}
	return value
}

func newPrefix(t testing.TB) string {
	return "s3://" + need(t, "STINT_TEST_S3_BUCKET") + "/" + naming.NewID()
}

func openStore(t testing.TB, uri string) *s3.Store {
	t.Helper()
	store, err := s3.New(uri, s3.Options{Endpoint: need(t, "STINT_TEST_S3_ENDPOINT")})
	check(t, err)
	return store
}

// account is a stand-in with the queue "training", and a user whose default target it is.
type account struct {
	*testing.T
	*standin.Service
	ctx     context.Context
	storage *s3.Store
	config  string
	// client and the command share home and folder.
	client       *stint.Client
	home, folder string
}

func newAccount(t *testing.T) *account {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	t.Cleanup(cancel)
	a := &account{T: t, ctx: ctx, storage: openStore(t, newPrefix(t)), folder: t.TempDir()}
	a.Service = standin.Start(t, standin.Options{
		S3: need(t, "STINT_TEST_S3_ENDPOINT"), AccessKey: need(t, "AWS_ACCESS_KEY_ID"), SecretKey: need(t, "AWS_SECRET_ACCESS_KEY"),
		Images: map[string]string{shellImage: systemPath, pytorchImage: need(t, "STINT_TESTBED") + "/conda/pytorch/bin:" + systemPath},
	})
	a.SetQueue(standin.Queue{Name: "training", Instances: 32})
	a.config = fmt.Sprintf(`default: aws
targets:
  aws: {backend: aws-batch, region: %s, queue: training, role: %q, storage: %q, endpoint: %q, defaults: {image: %q}}
`, standin.Region, standin.Role, a.storage.URI(""), a.URL, shellImage)
	a.home = a.newHome(t)
	a.client = newClient(t, a.home)
	t.Cleanup(func() { check(t, a.client.Close()) })
	return a
}

// newHome is another laptop with the same configuration.
func (a *account) newHome(t *testing.T) string {
	home := t.TempDir()
	check(t, os.WriteFile(filepath.Join(home, "config.yaml"), []byte(a.config), 0o600))
	return home
}

func newClient(t *testing.T, home string) *stint.Client {
	client, err := stint.New(stint.Options{Home: home, BinDir: testbin.Dir(t), Backends: []driver.Backend{awsbatch.Backend()}})
	check(t, err)
	return client
}

func (a *account) pause() {
	a.SetQueue(standin.Queue{Name: "training", Instances: 32, Paused: true})
}

func (a *account) write(name, content string) {
	check(a, os.WriteFile(filepath.Join(a.folder, name), []byte(content), 0o644))
}

func (a *account) trySubmit(spec job.Spec) (*stint.Job, error) {
	spec.Workdir = a.folder
	return a.client.Submit(a.ctx, spec, stint.SubmitOptions{Environ: []string{"TOKEN=hunter2"}})
}

func (a *account) submit(spec job.Spec) *stint.Job {
	a.Helper()
	j, err := a.trySubmit(spec)
	check(a, err)
	return j
}

func (a *account) wantEnd(j *stint.Job, state job.State, reason job.Reason) *job.Status {
	a.Helper()
	status, err := j.Wait(a.ctx)
	check(a, err)
	if status.State != state || status.Reason != reason {
		a.Fatalf("%s is %s (%s: %s), want %s (%s)\n%s", j.ID(), status.State, status.Reason, status.Message, state, reason, a.log(j, 0))
	}
	return status
}

func (a *account) log(j *stint.Job, attempt int) string {
	a.Helper()
	var log bytes.Buffer
	check(a, j.Logs(a.ctx, &log, stint.LogOptions{Attempt: attempt}))
	return log.String()
}

func (a *account) eventually(what string, holds func() bool) {
	a.Helper()
	for !holds() {
		select {
		case <-a.ctx.Done():
			a.Fatalf("gave up waiting for %s", what)
		case <-time.After(200 * time.Millisecond):
		}
	}
}

func (a *account) awaitOutput(j *stint.Job, text string) {
	a.Helper()
	a.eventually(text, func() bool {
		status, err := j.Status(a.ctx)
		check(a, err)
		log := a.log(j, 0)
		if status.State.Final() && !strings.Contains(log, text) {
			a.Fatalf("%s is %s (%s) and never printed %q:\n%s", j.ID(), status.State, status.Message, text, log)
		}
		return strings.Contains(log, text)
	})
}

// stored returns the names of the objects in a folder of the target's storage.
func (a *account) stored(dir string) []string {
	a.Helper()
	entries, err := a.storage.List(a.ctx, dir)
	check(a, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name)
	}
	return names
}

// stint runs the command and checks its exit code.
func (a *account) stint(wantCode int, args ...string) (stdout, stderr string) {
	a.Helper()
	var out, errOut strings.Builder
	cmd := exec.CommandContext(a.ctx, filepath.Join(testbin.Dir(a), "stint"), args...)
	cmd.Dir = a.folder
	cmd.Env = append(os.Environ(), "STINT_HOME="+a.home)
	cmd.Stdout = &out
	cmd.Stderr = &errOut
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != wantCode {
		a.Fatalf("stint %q: %v, want exit code %d\n%s%s", args, err, wantCode, &out, &errOut)
	}
	return out.String(), errOut.String()
}

func wantWords(t testing.TB, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q is missing from:\n%s", word, text)
		}
	}
}

func wantError(t testing.TB, err, kind error, words ...string) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("got %v, want an error of the kind %q", err, kind)
	}
	wantWords(t, err.Error(), words...)
}

// openDriver goes round the Client, so that one rendering can be both shown and sent.
func (a *account) openDriver() driver.Driver {
	backend := awsbatch.Backend()
	settings := backend.Settings()
	check(a, json.Unmarshal(fmt.Appendf(nil, `{"region": %q, "role": %q, "storage": %q, "endpoint": %q}`,
		standin.Region, standin.Role, a.storage.URI(""), a.URL), settings))
	d, err := backend.Open(driver.Target{Name: "aws", Settings: settings, Programs: programs(testbin.Dir(a)), Notify: func(string) {}})
	check(a, err)
	return d
}

type programs string

func (p programs) Agent(_, _ string) (string, error) { return string(p) + "/stint-agent", nil }
func (p programs) Stint() (string, error)            { return string(p) + "/stint", nil }

// listArchive returns the names in a .tar.gz in the user's folder.
func (a *account) listArchive(name string) string {
	a.Helper()
	out, err := exec.CommandContext(a.ctx, "tar", "-tzf", filepath.Join(a.folder, name)).Output()
	check(a, err)
	return string(out)
}
