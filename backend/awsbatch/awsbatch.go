// Package awsbatch runs jobs as SageMaker training jobs that wait in an AWS Batch queue.
//
// The target's storage holds what package lifecycle describes, and:
//
//	batch/ID.json        a job's record, whose creation claims the ID
//	jobs/ID/batch.json   the last state of the job or trial, kept because Batch drops old jobs
package awsbatch

import (
	"context"
	"errors"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/batch"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs"
	"github.com/aws/smithy-go/logging"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/meter"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/lifecycle/servicelog"
	"github.com/stintml/stint/internal/storage/awsapi"
	"github.com/stintml/stint/internal/storage/s3"
	"github.com/stintml/stint/job"
)

// Backend returns the backend "aws-batch".
func Backend() driver.Backend {
	return driver.Backend{
		Name:         "aws-batch",
		Settings:     func() any { return new(settings) },
		Open:         open,
		ClearOutputs: clearOutputs,
	}
}

type settings struct {
	// Region defaults to that of the AWS configuration.
	Region  string `json:"region,omitempty"`
	Profile string `json:"profile,omitempty"`
	// Role is the ARN of the IAM role that jobs run as.
	Role string `json:"role,omitempty"`
	// Storage is s3://BUCKET/PREFIX.
	Storage string `json:"storage,omitempty"`
	// Endpoint replaces the URL of every service.
	Endpoint string `json:"endpoint,omitempty"`
}

type batchDriver struct {
	driver.Base
	lifecycle.Jobs[record]
	target     driver.Target
	settings   settings
	submits    rateLimit
	logOrigins servicelog.Origins

	mu sync.Mutex
	// connection is set by connect. Finding a job connects, so it is never nil after that.
	connection *account
}

var (
	_ driver.FileKeeper  = (*batchDriver)(nil)
	_ driver.Pruner      = (*batchDriver)(nil)
	_ driver.CachePruner = (*batchDriver)(nil)
	_ driver.Changer     = (*batchDriver)(nil)
	_ driver.Inspector   = (*batchDriver)(nil)
	_ driver.QueueLister = (*batchDriver)(nil)
)

func open(target driver.Target) (driver.Driver, error) {
	d := &batchDriver{target: target, settings: *target.Settings.(*settings), submits: make(rateLimit, submitRate)}
	d.Jobs = lifecycle.Jobs[record]{Target: target.Name, Scheduler: d, OpenStore: d.openStore, RecordFile: recordFile, FindByBackendID: d.findByBatchID}
	return d, nil
}

func (d *batchDriver) openStore(ctx context.Context) (lifecycle.Store, error) {
	a, err := d.connect(ctx)
	if err != nil {
		return nil, err
	}
	return a.store, nil
}

func (*batchDriver) Capabilities() driver.Capabilities {
	return driver.Capabilities{
		Features: []driver.Feature{
			driver.Image, driver.CPUs, driver.Memory, driver.Disk, driver.GPUs, driver.GPUType, driver.InstanceType,
			driver.MultiNode, driver.Queue, driver.Priority, driver.Share, driver.Retries, driver.Sweep, driver.Resume,
			driver.NativeSageMaker, driver.QuotaShares,
		},
		Advice:        map[driver.Feature]string{driver.UntilDone: "nothing can start a job again once SageMaker has stopped it, so raise --timeout, which allows up to 28d"},
		InputSchemes:  []string{"s3"},
		OutputSchemes: []string{"s3"},
	}
}

// newStore returns the target's storage. It makes no request.
func (d *batchDriver) newStore(opts s3.Options) (*s3.Store, error) {
	if d.settings.Storage == "" {
		return nil, d.missing(needStorage)
	}
	opts.Endpoint = d.settings.Endpoint
	opts.Progress = meter.New(d.target.Progress)
	return s3.New(d.settings.Storage, opts)
}

// The messages for missing settings.
const (
	needQueue   = "queue: a Batch job queue of type SAGEMAKER_TRAINING, in the target or as --queue"
	needRole    = "role: the ARN of a SageMaker execution role, in the target or as aws.role in the job file"
	needStorage = "storage: s3://BUCKET/PREFIX for code and results, in the target"
	needRegion  = "region: in the target, or as AWS_REGION"
	needImage   = "image: a container image in ECR, as --image or in the target's defaults"
)

func (d *batchDriver) missing(what ...string) error {
	return job.Errorf(job.ErrInvalid, "target %q needs\n  %s", d.target.Name, strings.Join(what, "\n  "))
}

// account is a connection to the services of one region.
type account struct {
	config   aws.Config
	endpoint string
	batch    *batch.Client
	logs     *cloudwatchlogs.Client
	store    *s3.Store
	// buckets holds an *s3.Store for each bucket that files were read from, so that they share its connections.
	buckets sync.Map
	// eventRate limits GetLogEvents, and streamRate DescribeLogStreams.
	eventRate, streamRate rateLimit
}

func (d *batchDriver) connect(ctx context.Context) (*account, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.connection != nil {
		return d.connection, nil
	}
	cfg, err := config.LoadDefaultConfig(ctx, config.WithRegion(d.settings.Region), config.WithSharedConfigProfile(d.settings.Profile),
		config.WithLogger(logging.Nop{}))
	if err != nil {
		return nil, job.Errorf(job.ErrInvalid, "reading the AWS configuration for target %q: %w", d.target.Name, err)
	}
	switch {
	case cfg.Region == "" && d.settings.Storage == "":
		return nil, d.missing(needRegion, needStorage)
	case cfg.Region == "":
		return nil, d.missing(needRegion)
	}
	if d.settings.Endpoint != "" {
		cfg.BaseEndpoint = &d.settings.Endpoint
	}
	cfg.Credentials = awsapi.Credentials{CredentialsProvider: cfg.Credentials, Fix: "run `aws sso login` or `aws configure`, or set the target's profile"}
	cfg.Retryer = func() aws.Retryer { return awsapi.NewRetryer(nil) }
	a := &account{config: cfg, endpoint: d.settings.Endpoint, batch: batch.NewFromConfig(cfg), logs: cloudwatchlogs.NewFromConfig(cfg)}
	a.eventRate = make(rateLimit, logRate)
	a.streamRate = make(rateLimit, logRate)
	a.store, err = d.newStore(s3.Options{Config: &a.config})
	if err != nil {
		return nil, err
	}
	d.connection = a
	return a, nil
}

// translate maps an SDK error to one of stint's kinds. Batch uses one error code for every kind of bad request.
func translate(err error) error {
	err = awsapi.Translate(err, "")
	hasKind := errors.Is(err, job.ErrUnavailable) || errors.Is(err, job.ErrForbidden) || errors.Is(err, job.ErrNotFound)
	if awsapi.Status(err) != 0 && !hasKind {
		return job.Errorf(job.ErrInvalid, "%w", err)
	}
	return err
}
