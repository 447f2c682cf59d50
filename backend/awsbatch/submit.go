package awsbatch

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/batch"
	"github.com/aws/aws-sdk-go-v2/service/batch/types"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage/awsapi"
	"github.com/stintml/stint/internal/storage/s3"
	"github.com/stintml/stint/job"
)

// submitRate is how many submits Batch takes from an account in a second.
const submitRate = 5

type submission struct {
	driver  *batchDriver
	req     *driver.Request
	options job.AWS
	record  record
	// places is used only to build URIs in the storage. It has no credentials.
	places *s3.Store
	// delivery is nil for a native job.
	delivery *lifecycle.Delivery
	// requests holds one request for each of [lifecycle.RunIDs], in that order.
	requests []*batch.SubmitServiceJobInput
	// sample is one of their training jobs. All have the same image, buckets and limits.
	sample   *trainingJob
	findings findings
}

func (s *submission) Preview() driver.Preview {
	operations := make([]lifecycle.Operation, len(s.requests))
	for i, r := range s.requests {
		operations[i].Operation = "SubmitServiceJob"
		// Decoding puts the tags in order.
		_ = json.Unmarshal(wireBody(r), &operations[i].Body)
	}
	operations[0].Uploads = []lifecycle.Upload{{URI: s.places.URI(recordFile(s.record.Spec.ID)), Content: "stint's record of the job"}}
	if s.delivery != nil {
		operations[0].Uploads = append(operations[0].Uploads, s.delivery.Preview(s.places.URI)...)
	}
	return driver.Preview{Value: operations}
}

func (s *submission) Submit(ctx context.Context) (*job.Status, error) {
	a, err := s.driver.connect(ctx)
	if err != nil {
		return nil, err
	}
	steps := lifecycle.Submission[record]{ID: s.record.Spec.ID, Launch: s.launch}
	steps.Prepare = func(ctx context.Context) error { return a.preflight(ctx, s.sample) }
	steps.NewRecord = func(createdAt time.Time) *record {
		s.record.CreatedAt = createdAt
		return &s.record
	}
	if s.delivery != nil {
		steps.Files = s.delivery
	}
	return s.driver.Submit(ctx, steps)
}

func (s *submission) launch(ctx context.Context, j *batchJob) (reports []lifecycle.Report, err error) {
	d := s.driver
	spec := &j.Record.Spec
	if spec.Resume != "" {
		if err := d.copyCheckpoints(ctx, spec); err != nil {
			return nil, err
		}
	}
	if wait := time.Duration(j.Record.SweepSize()/submitRate) * time.Second; wait > 10*time.Second {
		d.target.Notify(fmt.Sprintf("Batch takes five jobs a second, so submitting will take at least %s", job.Duration(wait)))
	}
	for i, id := range lifecycle.RunIDs(spec) {
		submitted, err := d.submitOnce(ctx, s.requests[i])
		if submitted != nil {
			reports = append(reports, d.connection.report(j.Record, submitted))
		}
		if err == nil {
			err = d.connection.save(ctx, id, submitted)
		}
		if err != nil {
			return reports, err
		}
		// A Cancel from elsewhere may have looked for the job just before it existed.
		if stop, err := jobdir.ReadStop(ctx, j.Store, j.ID, 0); err != nil {
			return reports, err
		} else if stop != nil {
			return reports, job.Errorf(job.ErrState, "%s was cancelled while it was being submitted", j.ID)
		}
	}
	return reports, nil
}

// submitOnce may return a job along with an error.
func (d *batchDriver) submitOnce(ctx context.Context, r *batch.SubmitServiceJobInput) (*serviceJob, error) {
	done, err := d.submits.take(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	mayExist := false
	onFailure := func(err error) { mayExist = mayExist || awsapi.Status(translate(err))/100 != 4 }
	var out *batch.SubmitServiceJobOutput
	// The rate is the whole account's, so someone else's sweep can use it up for longer than the SDK's tries last.
	const rounds = 12
	err = backoff.Retry(ctx, rounds, 0, func() (again bool, err error) {
		out, err = d.connection.batch.SubmitServiceJob(ctx, r, func(o *batch.Options) { o.Retryer = awsapi.NewRetryer(onFailure) })
		return err != nil && awsapi.Status(translate(err)) == http.StatusTooManyRequests, err
	})
	if err == nil {
		return &serviceJob{
			ID: aws.ToString(out.JobId), ARN: aws.ToString(out.JobArn), Name: *r.JobName,
			Status: types.ServiceJobStatusSubmitted, CreatedAt: time.Now().UTC(),
		}, nil
	}
	onFailure(err)
	if !mayExist {
		return nil, translate(err)
	}
	// A try whose reply was lost may have made the job, and Batch refuses the same token again.
	search, cancel := context.WithTimeout(context.WithoutCancel(ctx), visibleAfter)
	defer cancel()
	var found *serviceJob
	searchErr := backoff.Poll(search, 250*time.Millisecond, visibleAfter, func() (done bool, err error) {
		found, err = d.connection.findByName(search, *r.JobQueue, *r.JobName)
		return found != nil || ctx.Err() != nil, err
	})
	if found != nil {
		return found, ctx.Err()
	}
	if searchErr != nil && search.Err() == nil {
		return nil, fmt.Errorf("%w; if Batch has a job %s all the same, terminate it", translate(err), *r.JobName)
	}
	return nil, translate(err)
}
