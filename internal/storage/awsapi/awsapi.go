// Package awsapi has the errors and retries that all requests to AWS share, whether to S3, Batch or CloudWatch.
package awsapi

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/stintml/stint/internal/storage/parts"
	"github.com/stintml/stint/job"
)

const (
	// MaxTries is how often a request is made before its failure counts.
	MaxTries = 9
	// maxDials is lower, because a service that cannot be reached at all is most often a wrong address.
	maxDials = 4
)

// Response describes the response that an error of the SDK came from. The status is 0 if there was none.
func Response(err error) (status int, header http.Header) {
	if failure, ok := errors.AsType[*smithyhttp.ResponseError](err); ok {
		return failure.Response.StatusCode, failure.Response.Header
	}
	return 0, nil
}

// Translate gives an error of the SDK its kind, and keeps of its text only the operation and the cause.
// subject names what the request was about, and may be empty.
func Translate(err error, subject string) error {
	if missing, ok := errors.AsType[CredentialsError](err); ok {
		return missing
	}
	operation, ok := errors.AsType[*smithy.OperationError](err)
	if !ok {
		return err
	}
	cause := operation.Err
	if refusal := refusalOf(err); refusal != nil {
		cause = refusal
	} else if unsent, ok := errors.AsType[*smithyhttp.RequestSendError](err); ok {
		cause = unsent.Err
	}
	described := fmt.Errorf("%s: %w", strings.TrimSpace(operation.Operation()+" "+subject), cause)
	if temporary(err) {
		return job.Errorf(job.ErrUnavailable, "%w", described)
	}
	return described
}

// serviceError is a refusal, in the service's words.
type serviceError struct {
	code, message string
	status        int
}

// refusalOf returns nil unless the service answered with an error.
func refusalOf(err error) *serviceError {
	status, _ := Response(err)
	if refusal, ok := errors.AsType[smithy.APIError](err); ok {
		return &serviceError{refusal.ErrorCode(), refusal.ErrorMessage(), status}
	} else if status >= 300 {
		return &serviceError{status: status}
	}
	return nil
}

func (e *serviceError) Error() string {
	// A HEAD or a proxy gives only the status, from which the SDK makes up a code.
	if text := http.StatusText(e.status); e.code == "" || e.code == strings.ReplaceAll(text, " ", "") {
		return fmt.Sprintf("%d %s", e.status, text)
	}
	return strings.TrimSuffix(e.code+": "+e.message, ": ")
}

// Is gives the error its kind.
func (e *serviceError) Is(kind error) bool {
	switch {
	case e.code == "NoSuchBucket":
		return kind == job.ErrInvalid
	case e.code == "ResourceNotFoundException":
		return kind == job.ErrNotFound
	case e.status == http.StatusNotFound:
		return kind == fs.ErrNotExist
	case e.status == http.StatusForbidden, e.status == http.StatusUnauthorized, isDenial(e.code):
		return kind == job.ErrForbidden || kind == fs.ErrPermission
	}
	return false
}

// isDenial recognizes the refusals that some services send with status 400.
func isDenial(code string) bool {
	return strings.HasPrefix(code, "AccessDenied") || strings.HasPrefix(code, "ExpiredToken") ||
		code == "UnrecognizedClientException" || code == "InvalidSignatureException"
}

// Status returns the HTTP status of a refusal that [Translate] returned, or 0.
func Status(err error) int {
	if refusal, ok := errors.AsType[*serviceError](err); ok {
		return refusal.status
	}
	return 0
}

// temporary reports whether a request that gave this error of the SDK may succeed if it is made again.
func temporary(err error) bool {
	refusal := refusalOf(err)
	if refusal == nil {
		_, sent := errors.AsType[*smithyhttp.ResponseError](err)
		_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
		return sent && !badCertificate && !errors.Is(err, parts.ErrShorter)
	}
	switch refusal.code {
	case "RequestTimeout", "SlowDown", "InternalError", "ConditionalRequestConflict", "XAmzContentSHA256Mismatch":
		return true
	}
	serverFault := refusal.status >= 500 && refusal.status != http.StatusNotImplemented
	_, throttled := retry.DefaultThrottleErrorCodes[refusal.code]
	return serverFault || throttled || refusal.status == http.StatusTooManyRequests
}

// NewRetryer starts with shorter pauses than the SDK's own, and tries more often.
// onRetry, unless it is nil, is told of each failure that is retried.
func NewRetryer(onRetry func(error)) aws.Retryer {
	return retry.NewStandard(func(o *retry.StandardOptions) {
		o.MaxAttempts = MaxTries
		o.RateLimiter = ratelimit.None
		o.Retryables = []retry.IsErrorRetryable{
			retry.NoRetryCanceledError{},
			retry.RetryableError{},
			retry.IsErrorRetryableFunc(func(err error) aws.Ternary { return aws.BoolTernary(temporary(err)) }),
		}
		o.Backoff = retry.BackoffDelayerFunc(func(try int, err error) (time.Duration, error) {
			if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "dial" && try >= maxDials {
				return 0, err
			}
			if onRetry != nil {
				onRetry(err)
			}
			pause := 25 * time.Millisecond << try
			return pause/2 + rand.N(pause/2), nil
		})
	})
}

// Credentials is a provider whose failures say what to do.
type Credentials struct {
	aws.CredentialsProvider
	Fix string
}

// Retrieve fails with a [CredentialsError].
func (c Credentials) Retrieve(ctx context.Context) (aws.Credentials, error) {
	credentials, err := c.CredentialsProvider.Retrieve(ctx)
	if err != nil && ctx.Err() == nil {
		err = CredentialsError{Cause: err, Fix: c.Fix}
	}
	return credentials, err
}

// CredentialsError is a failure to find credentials. Its kind is [job.ErrForbidden].
type CredentialsError struct {
	Cause error
	Fix   string
}

func (e CredentialsError) Error() string {
	return "no AWS credentials: " + e.Fix + " (" + e.Cause.Error() + ")"
}

func (e CredentialsError) Unwrap() error { return job.ErrForbidden }
