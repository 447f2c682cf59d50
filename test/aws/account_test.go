//go:build e2e && linux

package aws_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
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
	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/testbin"
)

const (
	shellImage       = standin.Account + ".dkr.ecr.us-east-1.amazonaws.com/shell:1"
	pytorchImage     = standin.Account + ".dkr.ecr.us-east-1.amazonaws.com/pytorch:1"
	ownRegistryImage = "registry.example.org/shell:1"
	systemPath       = "/usr/bin:/bin"
)

func newPrefix(t testing.TB) string {
	return "s3://" + harness.Need(t, "STINT_TEST_S3_BUCKET") + "/" + naming.NewID()
}

func openStore(t testing.TB, uri string) *s3.Store {
	t.Helper()
	store, err := s3.New(uri, s3.Options{Endpoint: harness.Need(t, "STINT_TEST_S3_ENDPOINT")})
	harness.Check(t, err)
	return store
}

// The transcripts have the image $PYTORCH, and $DATA is a folder of the bucket. `put NAME TEXT` writes an object in it.
func TestTranscripts(t *testing.T) {
	t.Parallel()
	harness.Transcripts(t, "testdata", func(t *testing.T) *harness.User {
		a := newAccount(t)
		prefix := newPrefix(t)
		data := openStore(t, prefix)
		a.Export("PYTORCH="+pytorchImage, "DATA="+prefix)
		a.Commands["put"] = func(args ...string) { a.Check(data.Put(a.ctx, args[0], strings.NewReader(args[1]))) }
		return a.User
	})
}

// account is a stand-in with the queue "training", and a user whose default target it is.
type account struct {
	*harness.User
	*standin.Service
	ctx     context.Context
	storage *s3.Store
	config  string
	client  *stint.Client
}

func newAccount(t *testing.T) *account {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	t.Cleanup(cancel)
	a := &account{User: harness.NewUser(t), ctx: ctx, storage: openStore(t, newPrefix(t))}
	a.AllowBucket()
	a.Service = standin.Start(t, standin.Options{
		S3: harness.Need(t, "STINT_TEST_S3_ENDPOINT"), AccessKey: harness.Need(t, "AWS_ACCESS_KEY_ID"), SecretKey: harness.Need(t, "AWS_SECRET_ACCESS_KEY"),
		Images: map[string]string{shellImage: systemPath, ownRegistryImage: systemPath, pytorchImage: harness.Conda("pytorch") + "/bin:" + systemPath},
	})
	a.SetQueue(standin.Queue{Name: "training", Instances: 32})
	a.config = fmt.Sprintf(`default: aws
targets:
  aws: {backend: aws-batch, region: %s, queue: training, role: %q, storage: %q, endpoint: %q, defaults: {image: %q}}
`, standin.Region, standin.Role, a.storage.URI(""), a.URL, shellImage)
	a.Configure(a.config)
	a.client = a.Client(awsbatch.Backend())
	return a
}

func (a *account) pause() {
	a.SetQueue(standin.Queue{Name: "training", Instances: 32, Paused: true})
}

func (a *account) trySubmit(spec job.Spec) (*stint.Job, error) {
	spec.Workdir = a.Project
	return a.client.Submit(a.ctx, spec, stint.SubmitOptions{Environ: []string{"TOKEN=hunter2"}})
}

func (a *account) submit(spec job.Spec) *stint.Job {
	a.Helper()
	j, err := a.trySubmit(spec)
	a.Check(err)
	return j
}

func (a *account) wantEnd(j *stint.Job, state job.State, reason job.Reason) *job.Status {
	a.Helper()
	status, err := j.Wait(a.ctx)
	a.Check(err)
	if status.State != state || status.Reason != reason {
		a.Fatalf("%s is %s (%s: %s), want %s (%s)\n%s", j.ID(), status.State, status.Reason, status.Message, state, reason, a.log(j, 0))
	}
	return status
}

func (a *account) log(j *stint.Job, attempt int) string {
	a.Helper()
	var log bytes.Buffer
	a.Check(j.Logs(a.ctx, &log, stint.LogOptions{Attempt: attempt}))
	return log.String()
}

func (a *account) awaitOutput(j *stint.Job, text string) {
	a.Helper()
	a.Await(text, func() bool {
		status, err := j.Status(a.ctx)
		a.Check(err)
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
	a.Check(err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name)
	}
	return names
}

func (a *account) wantError(err, kind error, words ...string) {
	a.Helper()
	if !errors.Is(err, kind) {
		a.Fatalf("got %v, want an error of the kind %q", err, kind)
	}
	a.Contains(err.Error(), words...)
}

// openDriver goes round the Client, so that one rendering can be both shown and sent.
func (a *account) openDriver() driver.Driver {
	backend := awsbatch.Backend()
	settings := backend.Settings()
	a.Check(json.Unmarshal(fmt.Appendf(nil, `{"region": %q, "role": %q, "storage": %q, "endpoint": %q}`,
		standin.Region, standin.Role, a.storage.URI(""), a.URL), settings))
	d, err := backend.Open(driver.Target{Name: "aws", Settings: settings, Programs: programs(testbin.Dir(a)), Notify: func(string) {}})
	a.Check(err)
	return d
}

type programs string

func (p programs) Agent(_, _ string) (string, error) { return string(p) + "/stint-agent", nil }
func (p programs) Stint() (string, error)            { return string(p) + "/stint", nil }
