// Package oci is a [storage.Store] in a bucket of OCI Object Storage.
// It also has the retries and errors that all requests to OCI share.
package oci

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/base/meter"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/parts"
	"github.com/stintml/stint/job"
)

// Store is the tree below one prefix of a bucket. It keeps no modes or links.
type Store struct {
	Location
	// Connect is called for every request, so that credentials are read only when needed. It should cache.
	Connect  func() (Client, error)
	Progress *meter.Uploads
}

// Parallel is for [storage.Parallel].
func (s *Store) Parallel() int { return storage.ParallelInBucket }

// fileError turns OCI's "not found" into a Store's.
func (s *Store) fileError(name string, err error) error {
	if errors.Is(err, job.ErrNotFound) {
		return &fs.PathError{Op: "open", Path: s.URI(name), Err: fs.ErrNotExist}
	}
	return err
}

// Stat implements [storage.Store].
func (s *Store) Stat(ctx context.Context, name string) (storage.Entry, error) {
	if err := storage.CheckName(name); err != nil {
		return storage.Entry{}, err
	}
	head, err := s.send(ctx, request{operation: "HeadObject", method: http.MethodHead, path: "o/" + s.key(name)})
	if err != nil {
		return storage.Entry{}, s.fileError(name, err)
	}
	modified, _ := http.ParseTime(head.Header.Get("Last-Modified"))
	return storage.Entry{Name: name, Size: head.ContentLength, Mode: 0o644, ModTime: modified}, nil
}

// list returns what is below dir, by its name within dir. Unless it is deep, it returns the folders in place of what they hold.
func (s *Store) list(ctx context.Context, dir string, deep bool) (files []storage.Entry, folders []string, err error) {
	if err := storage.CheckName(dir); err != nil {
		return nil, nil, err
	}
	query := url.Values{"fields": {"name,size,timeModified"}}
	prefix := s.folderKey(dir)
	if prefix != "" {
		query.Set("prefix", prefix)
	}
	if !deep {
		query.Set("delimiter", "/")
	}
	for {
		var page struct {
			Objects []struct {
				Name         string
				Size         int64
				TimeModified time.Time
			}
			Prefixes      []string
			NextStartWith string
		}
		if _, err := s.send(ctx, request{operation: "ListObjects", method: http.MethodGet, path: "o", query: query, reply: &page}); err != nil {
			return nil, nil, err
		}
		for _, object := range page.Objects {
			// Stat has only whole seconds, and the two must agree.
			modified := object.TimeModified.Truncate(time.Second)
			files = append(files, storage.Entry{Name: strings.TrimPrefix(object.Name, prefix), Size: object.Size, Mode: 0o644, ModTime: modified})
		}
		for _, folder := range page.Prefixes {
			folders = append(folders, strings.TrimSuffix(strings.TrimPrefix(folder, prefix), "/"))
		}
		if page.NextStartWith == "" {
			return files, folders, nil
		}
		query.Set("start", page.NextStartWith)
	}
}

// notAFile is true of what a mount leaves: markers for folders, and files still being written.
func notAFile(entry storage.Entry) bool {
	return entry.Name == "" || strings.HasSuffix(entry.Name, "/") || storage.IsPartial(path.Base(entry.Name))
}

// List implements [storage.Store].
func (s *Store) List(ctx context.Context, dir string) ([]storage.Entry, error) {
	files, _, err := s.list(ctx, dir, true)
	files = slices.DeleteFunc(files, notAFile)
	for i := range files {
		files[i].Name = path.Join(dir, files[i].Name)
	}
	return files, err
}

// Children implements [storage.Store].
func (s *Store) Children(ctx context.Context, dir string) ([]string, error) {
	files, names, err := s.list(ctx, dir, false)
	for _, file := range slices.DeleteFunc(files, notAFile) {
		names = append(names, file.Name)
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

// Open implements [storage.Store]. If the connection breaks, the download resumes where it was.
func (s *Store) Open(ctx context.Context, name string, offset int64) (io.ReadCloser, error) {
	if err := storage.CheckName(name); err != nil {
		return nil, err
	}
	header := http.Header{}
	return parts.Download(ctx, s.URI(name), offset, func(offset int64) (io.ReadCloser, error) {
		if offset > 0 {
			header.Set("Range", "bytes="+strconv.FormatInt(offset, 10)+"-")
		}
		object, err := s.send(ctx, request{operation: "GetObject", method: http.MethodGet, path: "o/" + s.key(name), header: header, stream: true})
		switch {
		case HasStatus(err, http.StatusRequestedRangeNotSatisfiable):
			return http.NoBody, nil
		case HasStatus(err, http.StatusPreconditionFailed):
			return nil, parts.Replaced(s.URI(name))
		case err != nil:
			return nil, s.fileError(name, err)
		}
		header.Set("If-Match", object.Header.Get("ETag"))
		return object.Body, nil
	})
}

// Remove implements [storage.Store].
func (s *Store) Remove(ctx context.Context, name string) error {
	below, _, err := s.list(ctx, name, true)
	if err != nil {
		return err
	}
	keys := []string{s.key(name)}
	for _, entry := range below {
		keys = append(keys, s.folderKey(name)+entry.Name)
	}
	return parallel.Each(ctx, keys, func(ctx context.Context, key string) error {
		_, err := s.send(ctx, request{operation: "DeleteObject", method: http.MethodDelete, path: "o/" + key})
		return ignore.Errors(err, job.ErrNotFound)
	})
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

// folderKey returns what the keys below dir start with.
func (l Location) folderKey(dir string) string { return strings.TrimPrefix(l.key(dir)+"/", "/") }
