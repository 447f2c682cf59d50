package oci

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/storagetest"
	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/oci/standin"
)

func TestBucketIsAStore(t *testing.T) {
	t.Parallel()
	storagetest.Run(t, func(t *testing.T) storage.Store { return newFixture(t).bucket })
}

func TestALargeUploadIsRetriedOrAborted(t *testing.T) {
	t.Parallel()
	large := strings.Repeat("x", 17<<20)
	f := newFixture(t)
	for _, operation := range []string{"CreateMultipartUpload", "UploadPart", "CommitMultipartUpload"} {
		f.cloud.Inject(operation, standin.Fault{Status: http.StatusTooManyRequests}, standin.Fault{LoseReply: true})
	}
	must(t, f.bucket.Put(t.Context(), "large", strings.NewReader(large)))

	f.cloud.Inject("UploadPart", standin.Fault{Status: http.StatusForbidden})
	wantError(t, f.bucket.Put(t.Context(), "large", strings.NewReader(large+"y")), job.ErrForbidden)
	cut := io.MultiReader(strings.NewReader(large+"y"), iotest.ErrReader(io.ErrUnexpectedEOF))
	wantError(t, f.bucket.Put(t.Context(), "large", cut), io.ErrUnexpectedEOF)

	stored, err := storage.ReadFile(t.Context(), f.bucket, "large")
	if aborts := f.cloud.Calls("AbortMultipartUpload"); err != nil || string(stored) != large || aborts != 2 {
		t.Errorf("%d bytes are stored after %d aborts: %v", len(stored), aborts, err)
	}
}

func TestThrottlingAndLostRepliesMakeOneJob(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	lost := standin.Fault{LoseReply: true}
	f.cloud.Inject("CreateJobRun", slices.Repeat([]standin.Fault{{Status: http.StatusTooManyRequests}}, 6)...)
	for _, operation := range []string{"PutObject", "CreateJob", "CreateJobArtifact", "CreateJobRun"} {
		f.cloud.Inject(operation, lost)
	}
	f.submit(job.Spec{ID: "once"})
	_, err := f.trySubmit(request(job.Spec{ID: "once"}))
	wantError(t, err, job.ErrExists)
	f.wantLeft(1, 1, 2)
}

func TestAFailedSubmitLeavesNothing(t *testing.T) {
	t.Parallel()
	refused := standin.Fault{Status: http.StatusForbidden}
	lost := standin.Fault{LoseReply: true}
	for _, c := range []struct {
		operation string
		faults    []standin.Fault
	}{
		{"PutObject", []standin.Fault{{}, {}, {}, refused}},
		{"CreateJob", []standin.Fault{refused}},
		{"CreateJob", []standin.Fault{lost, refused}},
		{"CreateJobArtifact", []standin.Fault{refused}},
		{"CreateJobRun", []standin.Fault{{}, lost, refused}},
	} {
		f := newFixture(t)
		f.cloud.Inject(c.operation, c.faults...)
		req := request(job.Spec{Nodes: job.Nodes{Min: 2, Max: 2}, Sweep: &job.Sweep{Grid: []job.Axis{{Key: "a", Values: []string{"1", "2", "3"}}}}})
		req.Secrets = map[string]string{"A": "b"}
		_, err := f.trySubmit(req)
		wantError(t, err, job.ErrForbidden, c.operation+" was refused.")
		f.wantLeft(0, 0, 0)
	}
}

// The fourth way, an instance principal, needs the instance's metadata service.
func TestWaysToAuthenticate(t *testing.T) {
	f := newFixture(t)
	for name, value := range f.cloud.ResourcePrincipal() {
		t.Setenv(name, value)
	}
	for _, settings := range []string{"auth: api_key", "auth: security_token, profile: SESSION", "auth: resource_principal"} {
		f.cloudDriver = openTarget(t, f.cloud.Target(settings))
		f.submit(job.Spec{})
	}
	_, err := openTarget(t, f.cloud.Target("auth: api_key, profile: NONE")).List(t.Context(), job.Filter{})
	wantError(t, err, job.ErrForbidden, "oci setup config")
}

func TestDoctor(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	good := f.cloud.Target("logGroup: " + standin.LogGroup)
	credentials, err := os.ReadFile(f.cloud.ConfigFile)
	must(t, err)
	stranger := filepath.Join(t.TempDir(), "config")
	must(t, os.WriteFile(stranger, bytes.ReplaceAll(credentials, []byte("00:11"), []byte("99:99")), 0o600))
	for target, want := range map[string]string{
		good:             "",
		f.cloud.Target(): "logging",
		strings.Replace(good, "oci://jobs", "oci://gone", 1):                   "storage",
		strings.Replace(good, standin.Project, standin.Project+"x", 1):         "project",
		strings.Replace(good, standin.Compartment, standin.Compartment+"x", 1): "shapes rights",
		strings.Replace(good, f.cloud.ConfigFile, stranger, 1):                 "credentials",
		strings.Replace(good, f.cloud.ConfigFile, "/no/file", 1):               "credentials",
	} {
		checks, err := openTarget(t, target).Doctor(t.Context())
		must(t, err)
		var faulty []string
		for _, check := range checks {
			if check.Level != job.CheckOK && check.Fix != "" {
				faulty = append(faulty, check.Name)
			}
		}
		if got := strings.Join(faulty, " "); got != want {
			t.Errorf("got faults in %q, want in %q: %+v", got, want, checks)
		}
	}
}

func TestList(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	oldest := f.submit(job.Spec{Name: "old", Labels: map[string]string{"a.b": "c d"}})
	definition := f.foreignJob()
	for range pageSize + 5 {
		f.foreignRun(definition)
	}
	elsewhere := f.submit(job.Spec{OCI: &job.OCI{Compartment: standin.OtherCompartment}})
	sweep := f.submit(job.Spec{Sweep: &job.Sweep{Grid: []job.Axis{{Key: "a", Values: []string{"1", "2", "3"}}}}})
	damaged := f.submit(job.Spec{Name: "damaged"})
	must(t, f.bucket.Put(t.Context(), recordFile(damaged.ID), strings.NewReader("{")))

	ids := func(filter job.Filter) (ids []string) {
		found, err := f.List(t.Context(), filter)
		must(t, err)
		for _, s := range found {
			ids = append(ids, s.ID)
		}
		return ids
	}
	for _, c := range []struct{ got, want []string }{
		{ids(job.Filter{Labels: map[string]string{"a.b": "c d"}}), []string{oldest.ID}},
		{ids(job.Filter{Name: "old"}), []string{oldest.ID}},
		{ids(job.Filter{IDPrefix: sweep.ID[:6]}), []string{sweep.ID}},
		{ids(job.Filter{TrialsOf: sweep.ID}), []string{sweep.ID + ".0", sweep.ID + ".1", sweep.ID + ".2"}},
		{ids(job.Filter{Limit: 2}), []string{elsewhere.ID, damaged.BackendID, sweep.ID}},
		{ids(job.Filter{Since: time.Now().Add(time.Hour)}), nil},
	} {
		if !slices.Equal(c.got, c.want) {
			t.Errorf("got %v, want %v", c.got, c.want)
		}
	}
	if got := len(ids(job.Filter{})); got != pageSize+9 {
		t.Errorf("%d jobs in all", got)
	}
}

func TestALaterRecordIsRefused(t *testing.T) {
	f := newFixture(t)
	f.submit(job.Spec{ID: "new"})
	must(t, f.bucket.Put(t.Context(), recordFile("new"), strings.NewReader(fmt.Sprintf(`{"version": %d, "spec": 1}`, jobdir.Version+1))))
	_, err := f.Get(t.Context(), "new")
	wantError(t, err, job.ErrUnsupported, "upgrade")
	wantError(t, f.Delete(t.Context(), "new"), job.ErrUnsupported, "upgrade")
	listed, err := f.List(t.Context(), job.Filter{})
	if must(t, err); len(listed) != 1 || !strings.Contains(fmt.Sprint(listed[0].Warnings), "upgrade") {
		t.Errorf("the list is %+v", listed)
	}
}

func TestSubmitsThatDied(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for id, age := range map[string]time.Duration{"recent": 50 * time.Minute, "old": 2 * time.Hour} {
		m := &record{Compartment: standin.Compartment}
		m.BaseRecord = lifecycle.BaseRecord{Version: jobdir.Version, CreatedAt: time.Now().Add(-age), Spec: request(job.Spec{ID: id}).Spec}
		must(t, f.writeRecord(t.Context(), m))
		must(t, f.bucket.Put(t.Context(), lifecycle.SecretsFile(id), strings.NewReader("{}")))
	}
	f.prune()
	f.wantLeft(0, 0, 2)
	must(t, f.Cancel(t.Context(), "recent", ""))
	if got := f.get("recent").State; got != job.Cancelled {
		t.Errorf("it is %s", got)
	}
	must(t, f.Delete(t.Context(), "recent"))
	f.wantLeft(0, 0, 0)

	// This one died after its run was made, and before it noted that.
	submitted := f.submit(job.Spec{})
	j, err := f.Find(t.Context(), submitted.ID)
	must(t, err)
	m := j.Record
	m.Runs = nil
	m.CreatedAt = time.Now().Add(-2 * time.Hour)
	must(t, f.writeRecord(t.Context(), m))
	f.prune()
	if got := f.get(m.Spec.ID).BackendID; got != submitted.BackendID {
		t.Errorf("its run is %q", got)
	}
}
