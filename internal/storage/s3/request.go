package s3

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
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/stintml/stint/job"
)

const (
	maxTries = 9
	// maxDials is lower, because a service that cannot be reached at all is most often a wrong address.
	maxDials = 4
)

// request calls send, which makes one request about key. The SDK does not follow a
// bucket to its region, so if the service names another, send is called again for that one.
func request[Reply any](ctx context.Context, s *Store, key string, send func(*s3.Client) (*Reply, error)) (*Reply, error) {
	client, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	reply, err := send(client)
	_, header := responseOf(err)
	if region := header.Get("X-Amz-Bucket-Region"); region != "" && region != client.Options().Region {
		client = s3.New(client.Options(), func(o *s3.Options) { o.Region = region })
		s.mu.Lock()
		s.client = client
		s.mu.Unlock()
		reply, err = send(client)
	}
	if err != nil && ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return reply, translate(err, "s3://"+s.bucket+"/"+key)
}

// responseOf describes the response that an error of the SDK came from. The status is 0 if there was none.
func responseOf(err error) (status int, header http.Header) {
	if failure, ok := errors.AsType[*smithyhttp.ResponseError](err); ok {
		return failure.Response.StatusCode, failure.Response.Header
	}
	return 0, nil
}

// translate gives an error of the SDK its kind, and keeps of its text only the operation and the cause.
func translate(err error, uri string) error {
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
	described := fmt.Errorf("%s %s: %w", operation.Operation(), uri, cause)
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
	status, _ := responseOf(err)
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
	case e.status == http.StatusNotFound:
		return kind == fs.ErrNotExist
	case e.status == http.StatusForbidden, e.status == http.StatusUnauthorized, e.code == "ExpiredToken":
		return kind == job.ErrForbidden || kind == fs.ErrPermission
	}
	return false
}

func statusOf(err error) int {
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
		return sent && !badCertificate && !errors.Is(err, errShorter)
	}
	switch refusal.code {
	case "RequestTimeout", "SlowDown", "InternalError", "ConditionalRequestConflict", "XAmzContentSHA256Mismatch":
		return true
	}
	serverFault := refusal.status >= 500 && refusal.status != http.StatusNotImplemented
	return serverFault || refusal.status == http.StatusTooManyRequests
}

// newRetryer starts with shorter pauses than the SDK's own, and tries more often.
func newRetryer() aws.Retryer {
	return retry.NewStandard(func(o *retry.StandardOptions) {
		o.MaxAttempts = maxTries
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
			pause := 25 * time.Millisecond << try
			return pause/2 + rand.N(pause/2), nil
		})
	})
}
