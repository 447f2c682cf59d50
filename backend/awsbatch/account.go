package awsbatch

import (
	"context"
	"errors"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/batch"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs"
	"github.com/aws/smithy-go/logging"

	"github.com/stintml/stint/internal/storage/awsapi"
	"github.com/stintml/stint/internal/storage/s3"
	"github.com/stintml/stint/job"
)

// account is a connection to the services of one region.
type account struct {
	config   aws.Config
	endpoint string
	batch    *batch.Client
	logs     *cloudwatchlogs.Client
	store    *s3.Store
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
	a.store, err = d.newStore(s3.Options{Config: &a.config})
	if err != nil {
		return nil, err
	}
	d.connection = a
	return a, nil
}

// translate gives an error of the SDK its kind. Batch answers every fault in a request with the same one.
func translate(err error) error {
	err = awsapi.Translate(err, "")
	hasKind := errors.Is(err, job.ErrUnavailable) || errors.Is(err, job.ErrForbidden) || errors.Is(err, job.ErrNotFound)
	if awsapi.Status(err) != 0 && !hasKind {
		return job.Errorf(job.ErrInvalid, "%w", err)
	}
	return err
}
