package oci

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/oracle/oci-go-sdk/v65/common"
	"github.com/oracle/oci-go-sdk/v65/objectstorage"
	"github.com/oracle/oci-go-sdk/v65/objectstorage/transfer"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

const (
	// partSize allows objects of 156 GiB, since an object may have 10,000 parts.
	partSize      = 16 << 20
	parallelParts = 4
	partTries     = 10
)

// Put implements [storage.Store]. It holds a few parts in memory at a time.
func (s *Store) Put(ctx context.Context, name string, content io.Reader) error {
	c, err := s.client(name)
	if err != nil {
		return err
	}
	first, err := io.ReadAll(io.LimitReader(content, partSize))
	if err != nil {
		return err
	}
	if len(first) < partSize {
		return s.putWhole(ctx, c, name, first, nil)
	}
	return s.putInParts(ctx, c, name, io.MultiReader(bytes.NewReader(first), content))
}

// Create writes a small file that does not exist yet, or returns [fs.ErrExist].
// The data must be unique to the call: see [storage.CheckCreated].
func (s *Store) Create(ctx context.Context, name string, data []byte) error {
	c, err := s.client(name)
	if err != nil {
		return err
	}
	err = s.putWhole(ctx, c, name, data, new("*"))
	if errors.Is(err, job.ErrExists) {
		return storage.CheckCreated(ctx, s, name, data)
	}
	return err
}

func (s *Store) putWhole(ctx context.Context, c Client, name string, data []byte, ifNoneMatch *string) error {
	_, err := Repeat(ctx, c.Caller, "PutObject", func() (objectstorage.PutObjectResponse, error) {
		return c.Objects.PutObject(ctx, objectstorage.PutObjectRequest{
			NamespaceName: &s.Namespace, BucketName: &s.Bucket, ObjectName: new(s.key(name)), IfNoneMatch: ifNoneMatch,
			ContentLength: new(int64(len(data))), PutObjectBody: io.NopCloser(bytes.NewReader(data)),
		})
	})
	return err
}

// putInParts uses the SDK's upload manager. On its own, that takes a failed read for the end of
// the content, carries on after a failed part, and never aborts an upload. So the first failure
// cancels its context, which also keeps it from committing, and the abort is made here.
func (s *Store) putInParts(ctx context.Context, c Client, name string, content io.Reader) error {
	const operation = "multipart upload"
	uploading, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	retries := common.NewRetryPolicy(partTries,
		func(r common.OCIOperationResponse) bool {
			return r.Error != nil && errors.Is(c.translate(operation, r.Error), job.ErrUnavailable)
		},
		func(r common.OCIOperationResponse) time.Duration { return 50 * time.Millisecond << r.AttemptNumber })
	c.Objects.Configuration.RetryPolicy = &retries
	key := s.key(name)
	upload, err := transfer.NewUploadManager().UploadStream(uploading, transfer.UploadStreamRequest{
		StreamReader: guardedReader{uploading, fail, content},
		UploadRequest: transfer.UploadRequest{
			NamespaceName: &s.Namespace, BucketName: &s.Bucket, ObjectName: &key,
			PartSize: new(int64(partSize)), NumberOfGoroutines: new(parallelParts),
			ObjectStorageClient: &c.Objects, RequestMetadata: common.RequestMetadata{RetryPolicy: &retries},
			CallBack: func(part transfer.MultiPartUploadPart) {
				if part.Err != nil {
					fail(c.translate(operation, part.Err))
				}
			},
		},
	})
	if err == nil {
		return nil
	}
	err = cmp.Or(context.Cause(uploading), c.translate(operation, err))
	if upload.MultipartUploadResponse == nil {
		return err
	}
	if uploading.Err() == nil && errors.Is(err, job.ErrNotFound) {
		// A commit whose reply was lost has used up the upload.
		if exists, _ := storage.Exists(ctx, s, name); exists {
			return nil
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	_, _ = c.Objects.AbortMultipartUpload(ctx, objectstorage.AbortMultipartUploadRequest{ // the first error is the one to report
		NamespaceName: &s.Namespace, BucketName: &s.Bucket, ObjectName: &key, UploadId: upload.UploadID,
	})
	return err
}

// guardedReader cancels ctx when a read fails, and ends once ctx has.
type guardedReader struct {
	ctx     context.Context
	fail    context.CancelCauseFunc
	content io.Reader
}

func (g guardedReader) Read(p []byte) (int, error) {
	if g.ctx.Err() != nil {
		return 0, io.EOF
	}
	n, err := g.content.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // a wrapped EOF is a failure
		g.fail(err)
	}
	return n, err
}
