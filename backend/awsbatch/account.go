package awsbatch

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/batch"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"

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
	cfg.Credentials = explainedCredentials{cfg.Credentials}
	cfg.Retryer = func() aws.Retryer { return newRetryer(nil) }
	a := &account{config: cfg, endpoint: d.settings.Endpoint, batch: batch.NewFromConfig(cfg), logs: cloudwatchlogs.NewFromConfig(cfg)}
	a.store, err = d.newStore(s3.Options{Config: &a.config})
	if err != nil {
		return nil, err
	}
	d.connection = a
	return a, nil
}

// newRetryer starts with shorter waits than the SDK's own, and tries more often. onRetry may be nil.
func newRetryer(onRetry func(error)) aws.Retryer {
	return retry.NewStandard(func(o *retry.StandardOptions) {
		o.MaxAttempts = 9
		o.RateLimiter = ratelimit.None
		o.Backoff = retry.BackoffDelayerFunc(func(try int, err error) (time.Duration, error) {
			if onRetry != nil {
				onRetry(err)
			}
			wait := 50 * time.Millisecond << min(try, 7)
			return wait/2 + rand.N(wait/2), nil
		})
	})
}

type explainedCredentials struct{ aws.CredentialsProvider }

func (c explainedCredentials) Retrieve(ctx context.Context) (aws.Credentials, error) {
	credentials, err := c.CredentialsProvider.Retrieve(ctx)
	if err != nil && ctx.Err() == nil {
		err = credentialsError{err}
	}
	return credentials, err
}

const credentialsFix = "run `aws sso login` or `aws configure`, or set the target's profile"

type credentialsError struct{ cause error }

func (e credentialsError) Error() string { return credentialsFix + " (" + e.cause.Error() + ")" }

func isThrottle(err error) bool {
	return retry.IsErrorThrottles(retry.DefaultThrottles).IsErrorThrottle(err).Bool() || httpStatus(err) == 429
}

func httpStatus(err error) int {
	var response interface{ HTTPStatusCode() int }
	if errors.As(err, &response) {
		return response.HTTPStatusCode()
	}
	return 0
}

// translate gives an error of the SDK its kind, and leaves of its text the operation and the service's words.
func translate(err error) error {
	operation, ok := errors.AsType[*smithy.OperationError](err)
	if !ok || errors.Is(err, context.Canceled) {
		return err
	}
	if cause, ok := errors.AsType[credentialsError](err); ok {
		return job.Errorf(job.ErrForbidden, "no AWS credentials: %w", cause)
	}
	refusal, ok := errors.AsType[smithy.APIError](err)
	if !ok {
		if cause, ok := errors.AsType[*net.OpError](err); ok {
			return job.Errorf(job.ErrUnavailable, "cannot reach AWS %s: %w", operation.Service(), cause)
		}
		return job.Errorf(job.ErrUnavailable, "%s: %w", operation.Operation(), operation.Err)
	}
	kind := job.ErrInvalid
	code := refusal.ErrorCode()
	switch status := httpStatus(err); {
	case status >= 500 || isThrottle(err):
		kind = job.ErrUnavailable
	case status == 401 || status == 403 || strings.HasPrefix(code, "AccessDenied") || code == "ExpiredTokenException" ||
		code == "UnrecognizedClientException" || code == "InvalidSignatureException":
		kind = job.ErrForbidden
	case code == "ResourceNotFoundException":
		kind = job.ErrNotFound
	}
	return job.Errorf(kind, "%s: %s: %s", operation.Operation(), code, refusal.ErrorMessage())
}
