package awsbatch

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/batch"
	"github.com/aws/aws-sdk-go-v2/service/batch/types"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/lifecycle/cloud"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/storage/s3"
	"github.com/stintml/stint/job"
)

// submitRate is how many submits Batch takes from an account in a second.
const submitRate = 5

type submission struct {
	driver   *batchDriver
	req      *driver.Request
	options  job.AWS
	manifest manifest
	// places only names things in the storage. It has no credentials.
	places *s3.Store
	// plan is nil for a native job.
	plan  *plan.Plan
	agent cloud.Agent
	// requests goes with [cloud.RunIDs].
	requests []*submitRequest
	problems problems
	notices  []string
}

func (s *submission) Preview() driver.Preview {
	operations := make([]cloud.Operation, len(s.requests))
	for i, r := range s.requests {
		operations[i] = cloud.Operation{Operation: "SubmitServiceJob", Body: r}
	}
	uploads := []cloud.Upload{{URI: s.places.URI(manifestFile(s.manifest.Spec.ID)), Content: "stint's record of the job"}}
	if s.plan != nil {
		uploads = append(uploads, cloud.Uploads(s.req, s.plan, s.places.URI, s.agent)...)
	}
	operations[0].Uploads = uploads
	return driver.Preview{Value: operations}
}

func (s *submission) Submit(ctx context.Context) (*job.Status, error) {
	a, err := s.driver.connect(ctx)
	if err != nil {
		return nil, err
	}
	m := &s.manifest
	m.CreatedAt = time.Now().UTC()
	encoded, err := json.Marshal(m)
	if err != nil {
		return nil, err
	}
	if err := a.store.Create(ctx, manifestFile(m.Spec.ID), encoded); errors.Is(err, fs.ErrExist) {
		return nil, job.Errorf(job.ErrExists, "job %s exists already on %q: choose another ID, or remove it first", m.Spec.ID, s.driver.target.Name)
	} else if err != nil {
		return nil, fmt.Errorf("cannot write to the target's storage: %w", err)
	}
	submitted, err := s.submitAll(ctx, a)
	if err != nil {
		return nil, errors.Join(err, s.undo(ctx, a, submitted))
	}
	status := m.status(m.Spec.ID)
	if m.trials() == 0 {
		a.addServiceJob(status, submitted[0])
	} else {
		status.Sweep = &job.SweepStatus{Total: m.trials(), Counts: map[job.State]int{job.Queued: m.trials()}}
	}
	return status, nil
}

func (s *submission) submitAll(ctx context.Context, a *account) (submitted []*serviceJob, err error) {
	if s.plan != nil {
		if err := s.upload(ctx, a); err != nil {
			return nil, err
		}
	}
	m := &s.manifest
	if wait := time.Duration(m.trials()/submitRate) * time.Second; wait > 10*time.Second {
		s.driver.target.Notify(fmt.Sprintf("Batch takes five jobs a second, so submitting will take at least %s", job.Duration(wait)))
	}
	for i, id := range cloud.RunIDs(&m.Spec) {
		j, err := s.driver.submitOnce(ctx, a, s.requests[i])
		if j != nil {
			submitted = append(submitted, j)
		}
		if err == nil {
			err = a.keepNote(ctx, id, j)
		}
		if err != nil {
			return submitted, err
		}
		// A Cancel from elsewhere may have looked for the job just before it existed.
		if stop, err := jobdir.ReadStop(ctx, a.store, m.Spec.ID, 0); err != nil {
			return submitted, err
		} else if stop != nil {
			return submitted, job.Errorf(job.ErrState, "%s was cancelled while it was being submitted", m.Spec.ID)
		}
	}
	return submitted, nil
}

func (s *submission) upload(ctx context.Context, a *account) error {
	if err := cloud.Stage(ctx, a.store, s.req, s.plan, s.agent); err != nil || s.manifest.Spec.Resume == "" {
		return err
	}
	return s.driver.copyCheckpoints(ctx, a, &s.manifest)
}

// submitOnce may return a job along with an error.
func (d *batchDriver) submitOnce(ctx context.Context, a *account, r *submitRequest) (*serviceJob, error) {
	select {
	case d.submitSlots <- struct{}{}:
		// Counting from the reply keeps to the rate however late the request arrived.
		defer func() { time.AfterFunc(time.Second, func() { <-d.submitSlots }) }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	mayExist := false
	noteFailure := func(err error) { mayExist = mayExist || httpStatus(err)/100 != 4 }
	out, err := a.batch.SubmitServiceJob(ctx, r.input(), func(o *batch.Options) { o.Retryer = newRetryer(noteFailure) })
	if err == nil {
		return &serviceJob{
			ID: aws.ToString(out.JobId), ARN: aws.ToString(out.JobArn), Name: r.JobName,
			Status: types.ServiceJobStatusSubmitted, CreatedAt: time.Now().UTC(),
		}, nil
	}
	if noteFailure(err); !mayExist {
		return nil, translate(err)
	}
	// A try whose reply was lost may have made the job, and Batch refuses the same token again.
	search, cancel := context.WithTimeout(context.WithoutCancel(ctx), settleTime)
	defer cancel()
	for pause := 250 * time.Millisecond; ; pause *= 2 {
		j, searchErr := a.findByName(search, r.JobQueue, r.JobName)
		switch {
		case j != nil:
			return j, ctx.Err()
		case searchErr != nil && search.Err() == nil:
			return nil, fmt.Errorf("%w; if Batch has a job %s all the same, terminate it", translate(err), r.JobName)
		case ctx.Err() != nil || backoff.Sleep(search, pause) != nil:
			return nil, translate(err)
		}
	}
}

// undo keeps the manifest if a Batch job may live on, so that the user can still cancel it.
func (s *submission) undo(ctx context.Context, a *account, submitted []*serviceJob) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Duration(30+len(submitted)/submitRate)*time.Second)
	defer cancel()
	m := &s.manifest
	err := a.terminateAll(ctx, submitted, "stint could not submit the whole job")
	if err == nil {
		err = a.remove(ctx, m)
	}
	if err != nil {
		return fmt.Errorf("part of the job is left, so run `stint rm %s`: %w", m.Spec.ID, err)
	}
	return nil
}
