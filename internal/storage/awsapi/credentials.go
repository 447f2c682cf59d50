package awsapi

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/stintml/stint/job"
)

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
