// Package s3 is a [storage.Store] in a bucket of Amazon S3 or a compatible
// service. Of the AWS SDK it uses only the signer, which keeps the agent small.
package s3

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// Options says how to reach a bucket. What is left out comes from the AWS_* variables.
type Options struct {
	// Endpoint is the URL of a compatible service, which is then addressed by path.
	Endpoint string
	// Region is a first guess. The service's correction is followed.
	Region string
	// Credentials replaces the search of the environment, a web identity, the
	// container's endpoint and the instance's role. It should cache.
	Credentials aws.CredentialsProvider
	// Getenv replaces [os.Getenv], so that a job's secrets can hold the keys.
	Getenv func(name string) string
}

// Store is the tree below one prefix of a bucket. It keeps no modes or links.
type Store struct {
	bucket, prefix string
	endpoint       *url.URL
	region         atomic.Pointer[string]
	credentials    aws.CredentialsProvider
	// signer is not shared, because it caches keys by their ID alone.
	signer   *v4.Signer
	partSize int64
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
	getenv := opts.Getenv
	if getenv == nil {
		getenv = os.Getenv
	}
	region := cmp.Or(opts.Region, getenv("AWS_REGION"), getenv("AWS_DEFAULT_REGION"), "us-east-1")
	s := &Store{bucket: bucket, prefix: prefix, credentials: opts.Credentials, partSize: 8 << 20}
	s.signer = v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true })
	s.region.Store(&region)
	if s.credentials == nil {
		s.credentials = defaultCredentials(getenv, region)
	}
	if endpoint := cmp.Or(opts.Endpoint, getenv("AWS_ENDPOINT_URL_S3"), getenv("AWS_ENDPOINT_URL")); endpoint != "" {
		u, err := url.Parse(endpoint)
		if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
			return nil, job.Errorf(job.ErrInvalid, "the S3 endpoint %q is not a URL: write https://HOST[:PORT]", endpoint)
		}
		s.endpoint = u
	}
	return s, nil
}

func validBucket(name string) bool {
	return name != "" && name[0] != '.' && !strings.ContainsFunc(name, func(r rune) bool { return r > '~' || !unreserved(byte(r)) })
}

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
	entry := storage.Entry{Name: path.Clean(name), Mode: 0o644}
	err = s.do(ctx, request{method: http.MethodHead, key: key}, func(response *http.Response) error {
		entry.Size = response.ContentLength
		entry.ModTime, _ = http.ParseTime(response.Header.Get("Last-Modified"))
		return response.Body.Close()
	})
	return entry, err
}

// Open implements [storage.Store]. A download that is cut goes on from where it was.
func (s *Store) Open(ctx context.Context, name string, offset int64) (io.ReadCloser, error) {
	key, err := s.objectKey(name)
	if err != nil {
		return nil, err
	}
	d := &download{ctx: ctx, store: s, key: key, offset: offset}
	if err := d.open(); err != nil {
		return nil, err
	}
	return d, nil
}

type download struct {
	ctx       context.Context
	store     *Store
	key, etag string
	offset    int64
	body      io.ReadCloser
}

func (d *download) open() error {
	r := request{method: http.MethodGet, key: d.key, header: http.Header{}}
	if d.offset > 0 {
		r.header.Set("Range", "bytes="+strconv.FormatInt(d.offset, 10)+"-")
	}
	if d.etag != "" {
		r.header.Set("If-Match", d.etag)
	}
	d.body = http.NoBody
	err := d.store.do(d.ctx, r, func(response *http.Response) error {
		if d.offset > 0 && response.StatusCode != http.StatusPartialContent {
			if _, err := io.CopyN(io.Discard, response.Body, d.offset); err != nil && !errors.Is(err, io.EOF) {
				return errors.Join(err, response.Body.Close())
			}
		}
		d.body = response.Body
		d.etag = response.Header.Get("ETag")
		return nil
	})
	switch statusOf(err) {
	case http.StatusRequestedRangeNotSatisfiable:
		return nil
	case http.StatusPreconditionFailed:
		return job.Errorf(job.ErrUnavailable, "s3://%s/%s was replaced while it was being read", d.store.bucket, d.key)
	}
	return err
}

func (d *download) Read(p []byte) (int, error) {
	for try := 1; ; try++ {
		n, err := d.body.Read(p)
		d.offset += int64(n)
		switch {
		case err == nil || errors.Is(err, io.EOF) || d.ctx.Err() != nil:
			return n, err
		case n > 0:
			return n, nil
		case try == maxTries:
			return 0, job.Errorf(job.ErrUnavailable, "reading s3://%s/%s: %w", d.store.bucket, d.key, err)
		}
		d.body.Close()
		if err := d.open(); err != nil {
			d.body = failedBody{err}
			return 0, err
		}
	}
}

func (d *download) Close() error { return d.body.Close() }

// failedBody keeps a failed download from ever looking complete.
type failedBody struct{ err error }

func (f failedBody) Read([]byte) (int, error) { return 0, f.err }
func (failedBody) Close() error               { return nil }
