package awsbatch

import (
	"context"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
)

// rateLimit lets through as many requests in a second as it has capacity.
type rateLimit chan struct{}

// take waits for a request's turn. The turn ends a second after done is called, so a delayed request cannot exceed the rate.
func (l rateLimit) take(ctx context.Context) (done func(), err error) {
	select {
	case l <- struct{}{}:
		return func() { time.AfterFunc(time.Second, func() { <-l }) }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// limitedClient applies a limit to every request, including the SDK's retries.
type limitedClient struct {
	aws.HTTPClient
	limit rateLimit
}

func (c limitedClient) Do(request *http.Request) (*http.Response, error) {
	done, err := c.limit.take(request.Context())
	if err != nil {
		return nil, err
	}
	defer done()
	return c.HTTPClient.Do(request)
}
