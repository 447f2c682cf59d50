// Package s3 is a [storage.Store] in a bucket of Amazon S3 or a compatible service.
package s3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/stintml/stint/internal/base/meter"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/awsapi"
	"github.com/stintml/stint/internal/storage/parts"
	"github.com/stintml/stint/job"
)

// Options says how to reach a bucket. What is left out comes from the AWS_* variables and AWS's configuration files.
type Options struct {
	// Endpoint is the URL of a compatible service, which is then addressed by path.
	Endpoint string
	// Region is a first guess. The service's correction is followed.
	Region string
	// Config is for a caller that has loaded the AWS configuration already. It also gives the region.
	Config *aws.Config
	// Getenv gives a job's environment, so that its secrets can hold the keys. The default is [os.Getenv].
	Getenv func(name string) string
	// Remote means that this is not the user's machine, which changes the advice when there are no credentials.
	Remote bool
	// SkipVerify accepts any certificate from the service.
	SkipVerify bool
	Upload     UploadOptions
	Progress   *meter.Uploads
}

// UploadOptions apply to each object that is written. They have the names that boto3 gives them.
type UploadOptions struct {
	ServerSideEncryption types.ServerSideEncryption
	SSEKMSKeyID          *string
	ACL                  types.ObjectCannedACL
	StorageClass         types.StorageClass
}

// Store is the tree below one prefix of a bucket. It keeps no modes or links.
type Store struct {
	bucket, prefix string
	opts           Options
	partSize       int64

	mu     sync.Mutex
	client *s3.Client
}

var _ storage.Store = (*Store)(nil)

// New returns the Store at s3://BUCKET/PREFIX. If that names an object, the
// object is the Store's ".". New opens nothing.
func New(uri string, opts Options) (*Store, error) {
	rest, isS3 := strings.CutPrefix(uri, "s3://")
	bucket, prefix, _ := strings.Cut(rest, "/")
	prefix = strings.TrimRight(prefix, "/")
	if !isS3 || !validBucket(bucket) || storage.CheckName(prefix) != nil {
		return nil, job.Errorf(job.ErrInvalid, "%q is not a place in S3: write s3://BUCKET/PREFIX", uri)
	}
	if opts.Getenv == nil {
		opts.Getenv = os.Getenv
	}
	opts.Endpoint = cmp.Or(opts.Endpoint, opts.Getenv("AWS_ENDPOINT_URL_S3"), opts.Getenv("AWS_ENDPOINT_URL"))
	if opts.Endpoint != "" && !validEndpoint(opts.Endpoint) {
		return nil, job.Errorf(job.ErrInvalid, "the S3 endpoint %q is not a URL: write https://HOST[:PORT]", opts.Endpoint)
	}
	return &Store{bucket: bucket, prefix: prefix, opts: opts, partSize: parts.Size}, nil
}

// validBucket accepts the names that need no escaping in a URL.
func validBucket(name string) bool {
	return name != "" && name[0] != '.' && escape(name) == name
}

func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

func validEndpoint(endpoint string) bool {
	u, err := url.Parse(endpoint)
	return err == nil && u.Host != "" && slices.Contains([]string{"http", "https"}, u.Scheme)
}

// Parallel is for [storage.Parallel].
func (s *Store) Parallel() int { return storage.ParallelInBucket }

// URI returns the s3:// address of a name.
func (s *Store) URI(name string) string { return "s3://" + path.Join(s.bucket, s.prefix, name) }

func (s *Store) key(name string) (string, error) {
	if key := path.Join(s.prefix, name); key != "." {
		return key, storage.CheckName(name)
	}
	return "", storage.CheckName(name)
}

// objectKey is key for a name that has to be an object, as the top of a bucket cannot.
func (s *Store) objectKey(name string) (string, error) {
	key, err := s.key(name)
	if err == nil && key == "" {
		err = &fs.PathError{Op: "open", Path: s.URI(name), Err: fs.ErrNotExist}
	}
	return key, err
}

// Stat implements [storage.Store].
func (s *Store) Stat(ctx context.Context, name string) (storage.Entry, error) {
	key, err := s.objectKey(name)
	if err != nil {
		return storage.Entry{}, err
	}
	head, err := request(ctx, s, key, func(c *s3.Client) (*s3.HeadObjectOutput, error) {
		return c.HeadObject(ctx, &s3.HeadObjectInput{Bucket: &s.bucket, Key: &key})
	})
	if err != nil {
		return storage.Entry{}, err
	}
	return storage.Entry{Name: path.Clean(name), Size: aws.ToInt64(head.ContentLength), Mode: 0o644, ModTime: aws.ToTime(head.LastModified)}, nil
}

// Open implements [storage.Store]. If the connection breaks, the download resumes where it was.
func (s *Store) Open(ctx context.Context, name string, offset int64) (io.ReadCloser, error) {
	key, err := s.objectKey(name)
	if err != nil {
		return nil, err
	}
	var etag *string
	return parts.Download(ctx, s.URI(name), offset, func(offset int64) (io.ReadCloser, error) {
		input := &s3.GetObjectInput{Bucket: &s.bucket, Key: &key, IfMatch: etag}
		if offset > 0 {
			input.Range = new(fmt.Sprintf("bytes=%d-", offset))
		}
		object, err := request(ctx, s, key, func(c *s3.Client) (*s3.GetObjectOutput, error) { return c.GetObject(ctx, input) })
		switch {
		case awsapi.Status(err) == http.StatusRequestedRangeNotSatisfiable:
			return http.NoBody, nil
		case awsapi.Status(err) == http.StatusPreconditionFailed:
			return nil, parts.Replaced(s.URI(name))
		case err != nil:
			return nil, err
		}
		if object.ContentRange == nil { // some services ignore the range
			if _, err := io.CopyN(io.Discard, object.Body, offset); err != nil && !errors.Is(err, io.EOF) {
				object.Body.Close()
				return nil, parts.Cut(s.URI(name), err)
			}
		}
		etag = object.ETag
		return object.Body, nil
	})
}
