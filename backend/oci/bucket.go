package oci

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/oracle/oci-go-sdk/v65/objectstorage"
	"golang.org/x/sync/errgroup"

	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// bucket is a [storage.Store] in Object Storage.
type bucket struct {
	location
	connect func() (*services, error)
}

func (b *bucket) begin(name string) (*services, error) {
	if err := storage.CheckName(name); err != nil {
		return nil, err
	}
	return b.connect()
}

func (b *bucket) missing(name string, err error) error {
	if errors.Is(err, job.ErrNotFound) {
		return &fs.PathError{Op: "open", Path: b.uri(name), Err: fs.ErrNotExist}
	}
	return err
}

func (b *bucket) Stat(ctx context.Context, name string) (storage.Entry, error) {
	s, err := b.begin(name)
	if err != nil {
		return storage.Entry{}, err
	}
	head, err := call(ctx, s, "HeadObject", s.objects.HeadObject,
		objectstorage.HeadObjectRequest{NamespaceName: &b.namespace, BucketName: &b.name, ObjectName: new(b.key(name))})
	return storage.Entry{Name: name, Size: deref(head.ContentLength), Mode: 0o644, ModTime: deref(head.LastModified).Time}, b.missing(name, err)
}

// list returns what is below dir, by its name within dir. With a delimiter it also returns the folders.
func (b *bucket) list(ctx context.Context, dir, delimiter string) (files []storage.Entry, folders []string, err error) {
	s, err := b.begin(dir)
	if err != nil {
		return nil, nil, err
	}
	prefix := strings.TrimPrefix(b.key(dir)+"/", "/")
	request := objectstorage.ListObjectsRequest{
		NamespaceName: &b.namespace, BucketName: &b.name, Prefix: optional(prefix), Delimiter: optional(delimiter), Fields: new("name,size,timeModified"),
	}
	for {
		page, err := call(ctx, s, "ListObjects", s.objects.ListObjects, request)
		if err != nil {
			return nil, nil, err
		}
		for _, object := range page.Objects {
			name := strings.TrimPrefix(deref(object.Name), prefix)
			files = append(files, storage.Entry{Name: name, Size: deref(object.Size), Mode: 0o644, ModTime: deref(object.TimeModified).Time})
		}
		for _, folder := range page.Prefixes {
			folders = append(folders, strings.TrimSuffix(strings.TrimPrefix(folder, prefix), "/"))
		}
		request.Start = page.NextStartWith
		if deref(request.Start) == "" {
			return files, folders, nil
		}
	}
}

// notAFile is true of what a mount leaves: markers for folders, and files still being written.
func notAFile(entry storage.Entry) bool {
	return entry.Name == "" || strings.HasSuffix(entry.Name, "/") || storage.IsPartial(path.Base(entry.Name))
}

func (b *bucket) List(ctx context.Context, dir string) ([]storage.Entry, error) {
	files, _, err := b.list(ctx, dir, "")
	files = slices.DeleteFunc(files, notAFile)
	for i := range files {
		files[i].Name = path.Join(dir, files[i].Name)
	}
	return files, err
}

func (b *bucket) Children(ctx context.Context, dir string) ([]string, error) {
	files, names, err := b.list(ctx, dir, "/")
	for _, file := range slices.DeleteFunc(files, notAFile) {
		names = append(names, file.Name)
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

func (b *bucket) Open(ctx context.Context, name string, offset int64) (io.ReadCloser, error) {
	s, err := b.begin(name)
	if err != nil {
		return nil, err
	}
	request := objectstorage.GetObjectRequest{NamespaceName: &b.namespace, BucketName: &b.name, ObjectName: new(b.key(name))}
	if offset > 0 {
		request.Range = new("bytes=" + strconv.FormatInt(offset, 10) + "-")
	}
	object, err := call(ctx, s, "GetObject", s.objects.GetObject, request)
	if hasStatus(err, http.StatusRequestedRangeNotSatisfiable) {
		return http.NoBody, nil
	} else if err != nil {
		return nil, b.missing(name, err)
	}
	return download{object.Content}, nil
}

// download marks a cut as something that may pass.
type download struct{ io.ReadCloser }

func (d download) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = job.Errorf(job.ErrUnavailable, "reading from Object Storage: %w", err)
	}
	return n, err
}

// An object may have 10,000 parts.
const (
	partSize      = 16 << 20
	parallelParts = 4
)

func (b *bucket) Put(ctx context.Context, name string, content io.Reader) error {
	s, err := b.begin(name)
	if err != nil {
		return err
	}
	first, err := io.ReadAll(io.LimitReader(content, partSize))
	if err != nil {
		return err
	} else if len(first) == partSize {
		return b.putInParts(ctx, s, name, io.MultiReader(bytes.NewReader(first), content))
	}
	return b.putWhole(ctx, s, name, first, nil)
}

// create writes a small object unless there is one, which gives [job.ErrExists].
// data must be unique, since that is how a write whose reply was lost is recognised.
func (b *bucket) create(ctx context.Context, name string, data []byte) error {
	s, err := b.begin(name)
	if err != nil {
		return err
	}
	if err = b.putWhole(ctx, s, name, data, new("*")); errors.Is(err, job.ErrExists) {
		if stored, readErr := storage.ReadFile(ctx, b, name); readErr != nil || bytes.Equal(stored, data) {
			return readErr
		}
	}
	return err
}

func (b *bucket) putWhole(ctx context.Context, s *services, name string, data []byte, ifNoneMatch *string) error {
	_, err := repeat(ctx, s, "PutObject", func() (objectstorage.PutObjectResponse, error) {
		return s.objects.PutObject(ctx, objectstorage.PutObjectRequest{
			NamespaceName: &b.namespace, BucketName: &b.name, ObjectName: new(b.key(name)), IfNoneMatch: ifNoneMatch,
			ContentLength: new(int64(len(data))), PutObjectBody: seekableBody(data),
		})
	})
	return err
}

// seekableBody lets the SDK send the data again after it has refreshed a token.
func seekableBody(data []byte) io.ReadCloser { return io.NopCloser(bytes.NewReader(data)) }

func (b *bucket) putInParts(ctx context.Context, s *services, name string, content io.Reader) error {
	key := b.key(name)
	upload, err := call(ctx, s, "CreateMultipartUpload", s.objects.CreateMultipartUpload, objectstorage.CreateMultipartUploadRequest{
		NamespaceName: &b.namespace, BucketName: &b.name, CreateMultipartUploadDetails: objectstorage.CreateMultipartUploadDetails{Object: &key},
	})
	if err != nil {
		return err
	}
	parts, err := b.putParts(ctx, s, key, upload.UploadId, content)
	if err == nil {
		_, err = call(ctx, s, "CommitMultipartUpload", s.objects.CommitMultipartUpload, objectstorage.CommitMultipartUploadRequest{
			NamespaceName: &b.namespace, BucketName: &b.name, ObjectName: &key, UploadId: upload.UploadId,
			CommitMultipartUploadDetails: objectstorage.CommitMultipartUploadDetails{PartsToCommit: parts},
		})
	}
	if errors.Is(err, job.ErrNotFound) {
		// A commit whose reply was lost has used up the upload.
		if exists, _ := storage.Exists(ctx, b, name); exists {
			return nil
		}
	}
	if err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
		defer cancel()
		_, _ = call(ctx, s, "AbortMultipartUpload", s.objects.AbortMultipartUpload, // the first error is the one to tell
			objectstorage.AbortMultipartUploadRequest{NamespaceName: &b.namespace, BucketName: &b.name, ObjectName: &key, UploadId: upload.UploadId})
	}
	return err
}

func (b *bucket) putParts(ctx context.Context, s *services, key string, uploadID *string, content io.Reader) ([]objectstorage.CommitMultipartUploadPartDetails, error) {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelParts)
	var parts []objectstorage.CommitMultipartUploadPartDetails
	for ctx.Err() == nil {
		// Parts grow, so that the limit on their number is none on the object.
		data, err := io.ReadAll(io.LimitReader(content, partSize<<(len(parts)/2000)))
		if err != nil || len(data) == 0 {
			return parts, cmp.Or(group.Wait(), err)
		}
		part := objectstorage.CommitMultipartUploadPartDetails{PartNum: new(len(parts) + 1), Etag: new("")}
		parts = append(parts, part)
		group.Go(func() error {
			sent, err := repeat(ctx, s, "UploadPart", func() (objectstorage.UploadPartResponse, error) {
				return s.objects.UploadPart(ctx, objectstorage.UploadPartRequest{
					NamespaceName: &b.namespace, BucketName: &b.name, ObjectName: &key, UploadId: uploadID, UploadPartNum: part.PartNum,
					ContentLength: new(int64(len(data))), UploadPartBody: seekableBody(data),
				})
			})
			*part.Etag = deref(sent.ETag)
			return err
		})
	}
	return nil, cmp.Or(group.Wait(), ctx.Err())
}

func (b *bucket) Remove(ctx context.Context, name string) error {
	s, err := b.begin(name)
	if err != nil {
		return err
	}
	below, _, err := b.list(ctx, name, "")
	if err != nil {
		return err
	}
	keys := []string{b.key(name)}
	for _, entry := range below {
		keys = append(keys, b.key(name)+"/"+entry.Name)
	}
	return parallel.Each(ctx, keys, func(ctx context.Context, key string) error {
		_, err := call(ctx, s, "DeleteObject", s.objects.DeleteObject,
			objectstorage.DeleteObjectRequest{NamespaceName: &b.namespace, BucketName: &b.name, ObjectName: &key})
		return unlessNotFound(err)
	})
}
