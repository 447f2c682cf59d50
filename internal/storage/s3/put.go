package s3

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/awsapi"
	"github.com/stintml/stint/internal/storage/parts"
)

// copyParts is how many times larger a part is when the service copies it itself.
const copyParts = 8

// Put implements [storage.Store].
func (s *Store) Put(ctx context.Context, name string, content io.Reader) error {
	key, err := s.objectKey(name)
	if err != nil {
		return err
	}
	return parts.Put(ctx, &upload{store: s, key: key}, content, s.partSize, s.opts.Progress)
}

// Create writes a small file that does not exist yet, or returns [fs.ErrExist].
// The data must be unique to the call: see [storage.CheckCreated].
func (s *Store) Create(ctx context.Context, name string, data []byte) error {
	key, err := s.objectKey(name)
	if err != nil {
		return err
	}
	u := &upload{store: s, key: key, ifNoneMatch: new("*")}
	err = u.PutWhole(ctx, bytes.NewReader(data))
	if awsapi.Status(err) == http.StatusPreconditionFailed {
		return storage.CheckCreated(ctx, s, name, data)
	}
	return err
}

// Copy makes name a copy of the object at an s3:// URI of the same service. The content does not pass through here.
func (s *Store) Copy(ctx context.Context, name, uri string, size int64) error {
	key, err := s.objectKey(name)
	if err != nil {
		return err
	}
	from := strings.ReplaceAll(escape(strings.TrimPrefix(uri, "s3://")), "%2F", "/")
	if size <= copyParts*s.partSize {
		_, err := request(ctx, s, key, func(c *s3.Client) (*s3.CopyObjectOutput, error) {
			return c.CopyObject(ctx, &s3.CopyObjectInput{Bucket: &s.bucket, Key: &key, CopySource: &from})
		})
		return err
	}
	u := &upload{store: s, key: key}
	return parts.Fill(ctx, u, size, copyParts*s.partSize, func(ctx context.Context, number int32, offset, size int64) (string, error) {
		return u.copy(ctx, number, from, fmt.Sprintf("bytes=%d-%d", offset, offset+size-1))
	})
}

// upload implements [parts.Object].
type upload struct {
	store           *Store
	key             string
	ifNoneMatch, id *string
}

func (u *upload) PutWhole(ctx context.Context, content parts.Source) error {
	_, err := request(ctx, u.store, u.key, func(c *s3.Client) (*s3.PutObjectOutput, error) {
		o := u.store.opts.Upload
		return c.PutObject(ctx, &s3.PutObjectInput{
			Bucket: &u.store.bucket, Key: &u.key, Body: parts.NewBody(content), IfNoneMatch: u.ifNoneMatch,
			ServerSideEncryption: o.ServerSideEncryption, SSEKMSKeyId: o.SSEKMSKeyID, ACL: o.ACL, StorageClass: o.StorageClass,
		})
	})
	return err
}

func (u *upload) Start(ctx context.Context) error {
	started, err := request(ctx, u.store, u.key, func(c *s3.Client) (*s3.CreateMultipartUploadOutput, error) {
		o := u.store.opts.Upload
		return c.CreateMultipartUpload(ctx, &s3.CreateMultipartUploadInput{
			Bucket: &u.store.bucket, Key: &u.key,
			ServerSideEncryption: o.ServerSideEncryption, SSEKMSKeyId: o.SSEKMSKeyID, ACL: o.ACL, StorageClass: o.StorageClass,
		})
	})
	if err == nil {
		u.id = started.UploadId
	}
	return err
}

func (u *upload) Send(ctx context.Context, number int32, content parts.Source) (string, error) {
	sent, err := request(ctx, u.store, u.key, func(c *s3.Client) (*s3.UploadPartOutput, error) {
		return c.UploadPart(ctx, &s3.UploadPartInput{Bucket: &u.store.bucket, Key: &u.key, UploadId: u.id, PartNumber: &number, Body: parts.NewBody(content)})
	})
	if err != nil {
		return "", err
	}
	return aws.ToString(sent.ETag), nil
}

func (u *upload) copy(ctx context.Context, number int32, from, byteRange string) (string, error) {
	input := &s3.UploadPartCopyInput{Bucket: &u.store.bucket, Key: &u.key, UploadId: u.id, PartNumber: &number, CopySource: &from, CopySourceRange: &byteRange}
	copied, err := request(ctx, u.store, u.key, func(c *s3.Client) (*s3.UploadPartCopyOutput, error) { return c.UploadPartCopy(ctx, input) })
	if err != nil {
		return "", err
	}
	return aws.ToString(cmp.Or(copied.CopyPartResult, &types.CopyPartResult{}).ETag), nil
}

func (u *upload) Complete(ctx context.Context, sent []parts.Part) error {
	var list types.CompletedMultipartUpload
	for _, part := range sent {
		list.Parts = append(list.Parts, types.CompletedPart{PartNumber: &part.Number, ETag: &part.ETag})
	}
	input := &s3.CompleteMultipartUploadInput{Bucket: &u.store.bucket, Key: &u.key, UploadId: u.id, MultipartUpload: &list}
	_, err := request(ctx, u.store, u.key, func(c *s3.Client) (*s3.CompleteMultipartUploadOutput, error) {
		return c.CompleteMultipartUpload(ctx, input)
	})
	return err
}

func (u *upload) Abort(ctx context.Context) error {
	_, err := request(ctx, u.store, u.key, func(c *s3.Client) (*s3.AbortMultipartUploadOutput, error) {
		return c.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{Bucket: &u.store.bucket, Key: &u.key, UploadId: u.id})
	})
	return err
}
