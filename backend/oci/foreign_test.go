package oci

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/oracle/oci-go-sdk/v65/datascience"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/oci/standin"
)

// foreignJob makes a job as another tool would.
func (f fixture) foreignJob() string {
	f.Helper()
	api, err := f.connect()
	must(f.T, err)
	r := f.newRendering(request(job.Spec{Image: image, OCI: &job.OCI{LogGroup: standin.LogGroup}}))
	must(f.T, r.prepare())
	details := r.jobDetails()
	details.FreeformTags = nil
	created, err := api.science.CreateJob(f.Context(), datascience.CreateJobRequest{CreateJobDetails: *details})
	must(f.T, err)
	return *created.Id
}

func (f fixture) foreignRun(jobID string) string {
	f.Helper()
	api, err := f.connect()
	must(f.T, err)
	created, err := api.science.CreateJobRun(f.Context(), datascience.CreateJobRunRequest{CreateJobRunDetails: datascience.CreateJobRunDetails{
		ProjectId: new(standin.Project), CompartmentId: new(standin.Compartment), JobId: &jobID,
	}})
	must(f.T, err)
	return *created.Id
}

func TestAFurtherRunOfAnotherToolsJob(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	options := &job.OCI{Job: f.foreignJob()}
	s := f.submit(job.Spec{OCI: options, Command: job.Args("--lr=1", "a b", "$X"), Env: map[string]string{"A": "1"}, Timeout: job.Duration(10 * time.Minute)})
	wantIn(t, string(f.cloud.Describe(s.BackendID)), `"environmentVariables":{"A":"1"},"commandLineArguments":"--lr=1 'a b' '$X'","maximumRuntimeInMinutes":10`)
	f.cloud.SetState(s.BackendID, "FAILED", "Job run artifact execution failed with exit code 42.")
	if got := f.get(s.BackendID); got.ID != s.ID || got.ExitStatus() != 42 {
		t.Errorf("got %+v", got)
	}
	must(t, f.Delete(t.Context(), s.ID))
	f.wantLeft(1, 0, 0)

	_, err := f.trySubmit(request(job.Spec{OCI: options, Command: job.Args(strings.Repeat("a", 4001)), Env: map[string]string{"A": strings.Repeat("a", 20000)}}))
	wantError(t, err, job.ErrInvalid, "commandLineArguments is 4000", "environmentVariables is 20000")
	req := request(job.Spec{OCI: options})
	req.Secrets = map[string]string{"A": "b"}
	_, err = f.trySubmit(req)
	wantError(t, err, job.ErrInvalid, "visible variables")
	f.wantLeft(1, 0, 0)
}

func TestAFurtherRunOfStintsJobSharesIt(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	first := f.submit(job.Spec{Command: job.Args("train"), Env: map[string]string{"A": "1", "B": "1"}, Nodes: job.Nodes{Min: 2, Max: 2}})
	jobs, _ := f.cloud.Live()
	second := f.submit(job.Spec{OCI: &job.OCI{Job: jobs[0]}, Env: map[string]string{"B": "2"}})
	plan, err := storage.ReadFile(t.Context(), f.bucket, lifecycle.PlanFile(second.ID))
	must(t, err)
	wantIn(t, string(plan), `"command":["train"]`, `"env":{"A":"1","B":"2"}`, `"privateFile"`)
	wantIn(t, string(f.cloud.Describe(second.BackendID)), lifecycle.PlanFile(second.ID))
	must(t, f.Delete(t.Context(), first.ID))
	f.wantLeft(1, 1, 3)
	must(t, f.Delete(t.Context(), second.ID))
	f.wantLeft(0, 0, 0)
}

func TestRunsAndJobsByOCID(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	definition := f.foreignJob()
	first := f.foreignRun(definition)
	_ = f.foreignRun(definition)
	must(t, f.Cancel(t.Context(), first, ""))
	if run, whole := f.get(first), f.get(definition); run.State != job.Cancelled || !run.Foreign || whole.State != job.Queued {
		t.Errorf("the run is %+v, and the job %+v", run, whole)
	}
	wantIn(t, f.get(first).Links[0].URL, "/job-runs/"+first+"?region="+standin.Region)
	must(t, f.Delete(t.Context(), first))
	f.wantLeft(1, 1, 0)
	must(t, f.Delete(t.Context(), definition))
	f.wantLeft(0, 0, 0)
	for _, id := range []string{first, definition, "ocid1.bucket.oc1..x"} {
		_, err := f.Get(t.Context(), id)
		wantError(t, err, job.ErrNotFound)
	}
}

func TestServiceLogHasEachLineOnce(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	id := f.foreignRun(f.foreignJob())
	f.cloud.SetState(id, "IN_PROGRESS", "")
	var want, got strings.Builder
	start := time.Now()
	for i := range 2500 {
		f.cloud.AddLog(id, start.Add(time.Duration(i/10)*time.Millisecond), fmt.Sprint("line ", i))
		fmt.Fprintln(&want, "line", i)
	}
	for chunk, err := range f.ReadLog(t.Context(), id, driver.LogRequest{Attempt: 1, Replica: onlyReplica, Follow: true}) {
		must(t, err)
		if got.Write(chunk.Data); got.Len() == want.Len() {
			f.cloud.AddLog(id, start, "late")
		} else if got.Len() > want.Len() {
			break
		}
	}
	if got.String() != want.String()+"late\n" {
		t.Errorf("got %d bytes, ending %q", got.Len(), got.String()[max(got.Len()-30, 0):])
	}
}

func TestARunWhoseAgentNeverStartedShowsTheServiceLog(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "logGroup: "+standin.LogGroup)
	s := f.submit(job.Spec{})
	f.cloud.SetState(s.BackendID, "IN_PROGRESS", "")
	f.cloud.AddLog(s.BackendID, time.Now(), "cp: permission denied")
	f.cloud.SetState(s.BackendID, "FAILED", "exit code 1")
	var got []byte
	for chunk, err := range f.ReadLog(t.Context(), s.ID, driver.LogRequest{Attempt: 1, Replica: onlyReplica}) {
		must(t, err)
		got = append(got, chunk.Data...)
	}
	wantIn(t, string(got), "cp: permission denied")
}
