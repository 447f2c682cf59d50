package s3

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/stintml/stint/internal/storage/awsapi"
)

// request calls send, which makes one request about key. The SDK does not follow a
// bucket to its region, so if the service names another, send is called again for that one.
func request[Reply any](ctx context.Context, s *Store, key string, send func(*s3.Client) (*Reply, error)) (*Reply, error) {
	client, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	reply, err := send(client)
	_, header := awsapi.Response(err)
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
	return reply, awsapi.Translate(err, "s3://"+s.bucket+"/"+key)
}
