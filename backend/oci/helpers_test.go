package oci

import (
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/internal/specfile/config"
	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/oci/standin"
)

// programs stands for the agent, which these tests upload and never run.
type programs struct{}

func (programs) Agent(string, string) (string, error) { return "launch.sh", nil }
func (programs) Stint() (string, error)               { return "", errors.ErrUnsupported }

const onlyReplica = "main-0"

type fixture struct {
	*testing.T
	*cloudDriver
	cloud *standin.Server
}

func newFixture(t *testing.T, settings ...string) fixture {
	cloud := standin.Start(t, standin.Options{})
	return fixture{t, openTarget(t, cloud.Target(settings...)), cloud}
}

func openTarget(t *testing.T, target string) *cloudDriver {
	t.Helper()
	file := filepath.Join(t.TempDir(), "config.yaml")
	must(t, os.WriteFile(file, []byte("targets: {oracle: "+target+"}"), 0o600))
	c, err := config.Load(file, []driver.Backend{Backend()})
	must(t, err)
	d, err := open(driver.Target{Name: "oracle", Settings: c.Targets["oracle"].Settings, Programs: programs{},
		Notify: func(string) {}, Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	return d.(*cloudDriver)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, kind error, words ...string) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Errorf("got %v, want an error of the kind %q", err, kind)
		return
	}
	wantIn(t, err.Error(), words...)
}

func wantIn(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q is not in: %s", word, text)
		}
	}
}

func request(spec job.Spec) *driver.Request {
	if spec.ID == "" {
		spec.ID = naming.NewID()
	}
	if spec.Name == "" {
		spec.Name = "train"
	}
	if spec.Command.IsZero() && deref(spec.OCI).Job == "" {
		spec.Command = job.Args("true")
	}
	return &driver.Request{Spec: spec}
}

func (f fixture) trySubmit(req *driver.Request) (*job.Status, error) {
	submission, err := f.Render(f.Context(), req)
	if err != nil {
		return nil, err
	}
	return submission.Submit(f.Context())
}

func (f fixture) submit(spec job.Spec) *job.Status {
	f.Helper()
	status, err := f.trySubmit(request(spec))
	must(f.T, err)
	return status
}

func (f fixture) get(id string) *job.Status {
	f.Helper()
	status, err := f.Get(f.Context(), id)
	must(f.T, err)
	return status
}

func (f fixture) preview(req *driver.Request) string {
	f.Helper()
	req.DryRun = true
	submission, err := f.Render(f.Context(), req)
	must(f.T, err)
	text, err := json.Marshal(submission.Preview().Value)
	must(f.T, err)
	return string(text)
}

func (f fixture) prune() {
	f.Helper()
	_, _, err := f.Prune(f.Context(), driver.PruneOptions{})
	must(f.T, err)
}

// wantLeft checks how many jobs and runs the service has, and how many files of jobs and secrets the bucket.
func (f fixture) wantLeft(jobs, runs, files int) {
	f.Helper()
	gotJobs, gotRuns := f.cloud.Live()
	trees, err := f.bucket.List(f.Context(), "jobs")
	must(f.T, err)
	secrets, err := f.bucket.List(f.Context(), "secrets")
	must(f.T, err)
	if len(gotJobs) != jobs || len(gotRuns) != runs || len(trees)+len(secrets) != files {
		f.Errorf("there are jobs %v, runs %v and files %v %v; want %d, %d and %d", gotJobs, gotRuns, trees, secrets, jobs, runs, files)
	}
}
