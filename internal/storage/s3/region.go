package s3

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/stintml/stint/internal/storage/awsapi"
)

// Region returns the bucket's region, or "" if the service does not say. S3 tells it even to a caller who may not use the bucket.
func (s *Store) Region(ctx context.Context) (string, error) {
	client, err := s.connect(ctx)
	if err != nil {
		return "", err
	}
	head, err := client.HeadBucket(ctx, &s3.HeadBucketInput{Bucket: &s.bucket})
	if err == nil {
		return aws.ToString(head.BucketRegion), nil
	}
	_, header := awsapi.Response(err)
	if region := header.Get("X-Amz-Bucket-Region"); region != "" {
		return region, nil
	}
	return "", awsapi.Translate(err, "s3://"+s.bucket)
}
