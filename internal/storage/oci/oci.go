// Package oci is a [storage.Store] in a bucket of OCI Object Storage.
// It also has the retries and errors that all requests to OCI share.
package oci

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/objectstorage"

	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// Store is the tree below one prefix of a bucket. It keeps no modes or links.
type Store struct {
	Location
	// Connect is called for every request, so that credentials are read only when needed. It should cache.
	Connect func() (Client, error)
}

// Client is a connection to Object Storage.
type Client struct {
	Caller
	Objects objectstorage.ObjectStorageClient
}

// client checks the name and connects.
func (s *Store) client(name string) (Client, error) {
	if err := storage.CheckName(name); err != nil {
		return Client{}, err
	}
	return s.Connect()
}

// fileError turns OCI's "not found" into a Store's.
func (s *Store) fileError(name string, err error) error {
	if errors.Is(err, job.ErrNotFound) {
		return &fs.PathError{Op: "open", Path: s.URI(name), Err: fs.ErrNotExist}
	}
	return err
}

// Stat implements [storage.Store].
func (s *Store) Stat(ctx context.Context, name string) (storage.Entry, error) {
	c, err := s.client(name)
	if err != nil {
		return storage.Entry{}, err
	}
	request := objectstorage.HeadObjectRequest{NamespaceName: &s.Namespace, BucketName: &s.Bucket, ObjectName: new(s.key(name))}
	head, err := Call(ctx, c.Caller, "HeadObject", c.Objects.HeadObject, request)
	entry := storage.Entry{Name: name, Size: deref(head.ContentLength), Mode: 0o644, ModTime: deref(head.LastModified).Time}
	return entry, s.fileError(name, err)
}

// list returns what is below dir, by its name within dir. With a delimiter it also returns the folders.
func (s *Store) list(ctx context.Context, dir string, delimiter *string) (files []storage.Entry, folders []string, err error) {
	c, err := s.client(dir)
	if err != nil {
		return nil, nil, err
	}
	request := objectstorage.ListObjectsRequest{NamespaceName: &s.Namespace, BucketName: &s.Bucket, Delimiter: delimiter, Fields: new("name,size,timeModified")}
	prefix := strings.TrimPrefix(s.key(dir)+"/", "/")
	if prefix != "" {
		request.Prefix = &prefix
	}
	for {
		page, err := Call(ctx, c.Caller, "ListObjects", c.Objects.ListObjects, request)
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

// List implements [storage.Store].
func (s *Store) List(ctx context.Context, dir string) ([]storage.Entry, error) {
	files, _, err := s.list(ctx, dir, nil)
	files = slices.DeleteFunc(files, notAFile)
	for i := range files {
		files[i].Name = path.Join(dir, files[i].Name)
	}
	return files, err
}

// Children implements [storage.Store].
func (s *Store) Children(ctx context.Context, dir string) ([]string, error) {
	files, names, err := s.list(ctx, dir, new("/"))
	for _, file := range slices.DeleteFunc(files, notAFile) {
		names = append(names, file.Name)
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

// Open implements [storage.Store].
func (s *Store) Open(ctx context.Context, name string, offset int64) (io.ReadCloser, error) {
	c, err := s.client(name)
	if err != nil {
		return nil, err
	}
	request := objectstorage.GetObjectRequest{NamespaceName: &s.Namespace, BucketName: &s.Bucket, ObjectName: new(s.key(name))}
	if offset > 0 {
		request.Range = new("bytes=" + strconv.FormatInt(offset, 10) + "-")
	}
	object, err := Call(ctx, c.Caller, "GetObject", c.Objects.GetObject, request)
	if HasStatus(err, http.StatusRequestedRangeNotSatisfiable) {
		return http.NoBody, nil
	} else if err != nil {
		return nil, s.fileError(name, err)
	}
	return download{object.Content}, nil
}

// download marks a broken connection as a temporary error.
type download struct{ io.ReadCloser }

func (d download) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = job.Errorf(job.ErrUnavailable, "reading from Object Storage: %w", err)
	}
	return n, err
}

// Remove implements [storage.Store].
func (s *Store) Remove(ctx context.Context, name string) error {
	c, err := s.client(name)
	if err != nil {
		return err
	}
	below, _, err := s.list(ctx, name, nil)
	if err != nil {
		return err
	}
	keys := []string{s.key(name)}
	for _, entry := range below {
		keys = append(keys, s.key(name)+"/"+entry.Name)
	}
	return parallel.Each(ctx, keys, func(ctx context.Context, key string) error {
		request := objectstorage.DeleteObjectRequest{NamespaceName: &s.Namespace, BucketName: &s.Bucket, ObjectName: &key}
		_, err := Call(ctx, c.Caller, "DeleteObject", c.Objects.DeleteObject, request)
		return ignore.Errors(err, job.ErrNotFound)
	})
}

func deref[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}

// Location is a place in Object Storage.
type Location struct{ Namespace, Bucket, Prefix string }

// ParseLocation reads oci://BUCKET@NAMESPACE/PREFIX. what names it in the error.
func ParseLocation(what, uri string) (Location, error) {
	rest, hasScheme := strings.CutPrefix(uri, "oci://")
	authority, prefix, _ := strings.Cut(rest, "/")
	bucket, namespace, _ := strings.Cut(authority, "@")
	prefix = strings.Trim(prefix, "/")
	validPrefix := prefix != "." && storage.CheckName(prefix) == nil
	if !hasScheme || !validName(bucket) || !validName(namespace) || !validPrefix {
		return Location{}, job.Errorf(job.ErrInvalid, "%s is %q: write oci://BUCKET@NAMESPACE/PATH", what, uri)
	}
	return Location{Namespace: namespace, Bucket: bucket, Prefix: prefix}, nil
}

func validName(name string) bool {
	matched, _ := regexp.MatchString(`^\.*[\w-][\w.-]*$`, name)
	return matched
}

// URI returns the oci:// address of a name.
func (l Location) URI(name string) string {
	return strings.TrimSuffix("oci://"+l.Bucket+"@"+l.Namespace+"/"+l.key(name), "/")
}

func (l Location) key(name string) string {
	if name == "." {
		name = ""
	}
	return path.Join(l.Prefix, name)
}
