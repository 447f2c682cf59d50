package oci

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/oracle/oci-go-sdk/v65/common"
	"github.com/oracle/oci-go-sdk/v65/datascience"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

type submission struct {
	*rendering
	// job is nil for another run of an existing Data Science job.
	job  *datascience.CreateJobDetails
	runs []datascience.CreateJobRunDetails
}

func (s *submission) needsArtifact() bool {
	return s.job != nil && slices.ContainsFunc(s.groups, func(g nodeGroup) bool { return g.image == "" })
}

func (s *submission) Preview() driver.Preview {
	const newJob = "(the OCID that CreateJob returns)"
	var operations []lifecycle.Operation
	if s.job != nil {
		var uploads []lifecycle.Upload
		if s.plan != nil {
			uploads = s.delivery().Preview(s.bucket.URI)
		}
		operations = append(operations, lifecycle.Operation{Operation: "CreateJob", Body: wireBody(datascience.CreateJobRequest{CreateJobDetails: *s.job}), Uploads: uploads})
	}
	if s.needsArtifact() {
		operations = append(operations, lifecycle.Operation{Operation: "CreateJobArtifact", Body: map[string]string{"jobId": newJob, "filename": launcherName, "content": launcher}})
	}
	for _, run := range s.runs {
		run.JobId = cmp.Or(run.JobId, new(newJob))
		operations = append(operations, lifecycle.Operation{Operation: "CreateJobRun", Body: wireBody(datascience.CreateJobRunRequest{CreateJobRunDetails: run})})
	}
	return driver.Preview{Value: operations}
}

// wireBody returns the JSON that the SDK would send.
func wireBody(request any) (body any) {
	encoded, err := common.MakeDefaultHTTPRequestWithTaggedStruct(http.MethodPost, "/", request)
	if err == nil {
		err = json.NewDecoder(encoded.Body).Decode(&body)
	}
	if err != nil {
		return err.Error()
	}
	return body
}

func (s *submission) delivery() *lifecycle.Delivery {
	return &lifecycle.Delivery{Request: s.req, Plan: s.plan, Agents: s.agents}
}

func (s *submission) Submit(ctx context.Context) (*job.Status, error) {
	steps := lifecycle.Submission[record]{ID: s.req.Spec.ID, NewRecord: s.newRecord, Launch: s.launch}
	if s.plan != nil {
		steps.Files = s.delivery()
	}
	return s.Jobs.Submit(ctx, steps)
}

func (s *submission) newRecord(createdAt time.Time) *record {
	rec := &record{
		BaseRecord: lifecycle.BaseRecord{Version: jobdir.Version, CreatedAt: createdAt, Spec: s.req.Spec, Code: s.req.Code},
		Token:      rand.Text(), Secrets: slices.Sorted(maps.Keys(s.req.Secrets)), NoAgent: s.plan == nil,
		Compartment: s.options.Compartment, Job: deref(s.runs[0].JobId),
	}
	if s.plan != nil {
		rec.GPUs = s.plan.Spec.TotalGPUs()
	} else {
		rec.GPUs = s.req.Spec.TotalGPUs()
	}
	return rec
}

func (s *submission) launch(ctx context.Context, j *cloudJob) (reports []lifecycle.Report, err error) {
	rec := j.Record
	if rec.Compartment != s.settings.Compartment {
		err = s.bucket.Put(ctx, path.Join(compartmentsDir, rec.Compartment), strings.NewReader(""))
	}
	if err == nil && s.job != nil {
		err = s.createJob(ctx, rec)
	}
	if err != nil {
		return nil, err
	}
	for i, details := range s.runs {
		details.JobId = &rec.Job
		request := datascience.CreateJobRunRequest{CreateJobRunDetails: details, OpcRetryToken: new(rec.Token + "-run-" + strconv.Itoa(i))}
		err := retryOnConflict(ctx, func() error {
			created, err := callScience(ctx, s.cloudDriver, "CreateJobRun", science.CreateJobRun, request)
			if err == nil {
				reports = append(reports, s.report(rec, fromRun(created.JobRun)))
				rec.Runs = append(rec.Runs, deref(created.Id))
			}
			return err
		})
		if err != nil {
			return reports, err
		}
	}
	return reports, s.writeRecord(ctx, rec)
}

func (d *cloudDriver) writeRecord(ctx context.Context, rec *record) error {
	return jobdir.WriteJSON(ctx, d.bucket, recordFile(rec.Spec.ID), rec)
}

func (s *submission) createJob(ctx context.Context, rec *record) error {
	created, err := callScience(ctx, s.cloudDriver, "CreateJob", science.CreateJob, datascience.CreateJobRequest{CreateJobDetails: *s.job, OpcRetryToken: new(rec.Token + "-job")})
	if err != nil {
		return err
	}
	rec.Job = deref(created.Id)
	if err := s.writeRecord(ctx, rec); err != nil || !s.needsArtifact() {
		return err
	}
	// Each try needs a body that has not been read.
	upload := func(client science, ctx context.Context, request datascience.CreateJobArtifactRequest) (datascience.CreateJobArtifactResponse, error) {
		request.JobArtifact = io.NopCloser(strings.NewReader(launcher))
		return client.CreateJobArtifact(ctx, request)
	}
	_, err = callScience(ctx, s.cloudDriver, "CreateJobArtifact", upload, datascience.CreateJobArtifactRequest{
		JobId: &rec.Job, ContentLength: new(int64(len(launcher))), ContentDisposition: new("attachment; filename=" + launcherName), OpcRetryToken: new(rec.Token + "-artifact"),
	})
	if errors.Is(err, job.ErrState) {
		// An artifact cannot be replaced, so an upload whose reply was lost may be refused the second time.
		if _, headErr := callScience(ctx, s.cloudDriver, "HeadJobArtifact", science.HeadJobArtifact, datascience.HeadJobArtifactRequest{JobId: &rec.Job}); headErr == nil {
			return nil
		}
	}
	return err
}
