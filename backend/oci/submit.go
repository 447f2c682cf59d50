package oci

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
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
	"github.com/stintml/stint/internal/lifecycle/cloud"
	"github.com/stintml/stint/internal/protocol/jobdir"
	ocistore "github.com/stintml/stint/internal/storage/oci"
	"github.com/stintml/stint/job"
)

// undoPatience is how long a failed submit may spend on removing what it made.
const undoPatience = 3 * time.Minute

type submission struct {
	*rendering
	// job is nil for a further run of one that exists.
	job  *datascience.CreateJobDetails
	runs []datascience.CreateJobRunDetails
}

func (s *submission) needsArtifact() bool {
	return s.job != nil && slices.ContainsFunc(s.groups, func(g nodeGroup) bool { return g.image == "" })
}

func (s *submission) Preview() driver.Preview {
	const newJob = "(the OCID that CreateJob returns)"
	var operations []cloud.Operation
	if s.job != nil {
		uploads := cloud.Uploads(s.req, s.plan, s.bucket.URI, s.agents...)
		operations = append(operations, cloud.Operation{Operation: "CreateJob", Body: wireBody(datascience.CreateJobRequest{CreateJobDetails: *s.job}), Uploads: uploads})
	}
	if s.needsArtifact() {
		operations = append(operations, cloud.Operation{Operation: "CreateJobArtifact", Body: map[string]string{"jobId": newJob, "filename": launcherName, "content": launcher}})
	}
	for _, run := range s.runs {
		if run.JobId == nil {
			run.JobId = new(newJob)
		}
		operations = append(operations, cloud.Operation{Operation: "CreateJobRun", Body: wireBody(datascience.CreateJobRunRequest{CreateJobRunDetails: run})})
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

func (s *submission) Submit(ctx context.Context) (*job.Status, error) {
	spec := s.req.Spec
	m := &manifest{
		Version: jobdir.Version, Token: rand.Text(), CreatedAt: time.Now().UTC(), Spec: spec, Code: s.req.Code,
		Secrets: slices.Sorted(maps.Keys(s.req.Secrets)), NoAgent: s.plan == nil, Compartment: s.options.Compartment, Job: deref(s.runs[0].JobId),
	}
	if s.plan != nil {
		m.GPUs = s.plan.Spec.TotalGPUs()
	}
	if err := s.bucket.Create(ctx, manifestFile(spec.ID), m.encode()); errors.Is(err, fs.ErrExist) {
		return nil, job.Errorf(job.ErrExists, "job %s already exists on %s: choose another ID, or remove it", spec.ID, s.target.Name)
	} else if err != nil {
		return nil, fmt.Errorf("writing to %s: %w", s.settings.Storage, err)
	}
	runs, err := s.create(ctx, m)
	if err != nil {
		undoing, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoPatience)
		defer cancel()
		if undoErr := s.remove(undoing, m); undoErr != nil {
			return nil, fmt.Errorf("%w; a part of the job is left and may run, so remove it with `stint rm %s`: %v", err, spec.ID, undoErr) //nolint:errorlint // the first error gives the kind
		}
		return nil, err
	}
	if spec.Sweep != nil {
		return s.sweepOutline(m, runs), nil
	}
	return s.outline(m, spec.ID, runs[0]), nil
}

func (s *submission) create(ctx context.Context, m *manifest) ([]run, error) {
	api, err := s.connect()
	if err != nil {
		return nil, err
	}
	if err := s.upload(ctx); err != nil {
		return nil, err
	}
	if s.job != nil {
		if err := s.createJob(ctx, api, m); err != nil {
			return nil, err
		}
	}
	var runs []run
	for i, details := range s.runs {
		details.JobId = &m.Job
		request := datascience.CreateJobRunRequest{CreateJobRunDetails: details, OpcRetryToken: new(m.Token + "-run-" + strconv.Itoa(i))}
		err := whenSettled(ctx, func() error {
			created, err := call(ctx, api, "CreateJobRun", api.science.CreateJobRun, request)
			if err == nil {
				runs = append(runs, fromRun(created.JobRun))
				m.Runs = append(m.Runs, deref(created.Id))
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return runs, s.writeManifest(ctx, m)
}

func (s *submission) upload(ctx context.Context) error {
	if compartment := s.options.Compartment; compartment != s.settings.Compartment {
		if err := s.bucket.Put(ctx, path.Join(compartmentsDir, compartment), strings.NewReader("")); err != nil {
			return err
		}
	}
	if s.plan == nil {
		return nil
	}
	return cloud.Stage(ctx, s.bucket, s.req, s.plan, s.agents...)
}

func (s *submission) createJob(ctx context.Context, api *services, m *manifest) error {
	created, err := call(ctx, api, "CreateJob", api.science.CreateJob, datascience.CreateJobRequest{CreateJobDetails: *s.job, OpcRetryToken: new(m.Token + "-job")})
	if err != nil {
		return err
	}
	m.Job = deref(created.Id)
	if err := s.writeManifest(ctx, m); err != nil || !s.needsArtifact() {
		return err
	}
	_, err = ocistore.Repeat(ctx, api.caller, "CreateJobArtifact", func() (datascience.CreateJobArtifactResponse, error) {
		return api.science.CreateJobArtifact(ctx, datascience.CreateJobArtifactRequest{
			JobId: &m.Job, JobArtifact: io.NopCloser(bytes.NewReader([]byte(launcher))), ContentLength: new(int64(len(launcher))),
			ContentDisposition: new("attachment; filename=" + launcherName), OpcRetryToken: new(m.Token + "-artifact"),
		})
	})
	if errors.Is(err, job.ErrState) {
		// An artifact cannot be replaced, so an upload whose reply was lost may be refused the second time.
		if _, headErr := call(ctx, api, "HeadJobArtifact", api.science.HeadJobArtifact, datascience.HeadJobArtifactRequest{JobId: &m.Job}); headErr == nil {
			return nil
		}
	}
	return err
}
