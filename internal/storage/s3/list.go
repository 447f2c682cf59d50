package s3

import (
	"context"
	"crypto/md5"
	"encoding/base64"
	"encoding/xml"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/stintml/stint/internal/storage"
)

type listPage struct {
	XMLName  xml.Name `xml:"ListBucketResult"`
	Contents []struct {
		Key          string
		Size         int64
		LastModified time.Time
	}
	CommonPrefixes        []struct{ Prefix string }
	NextContinuationToken string
	IsTruncated           bool
	EncodingType          string
}

// folderKey returns what the keys below dir start with.
func (s *Store) folderKey(dir string) (string, error) {
	key, err := s.key(dir)
	if key != "" {
		key += "/"
	}
	return key, err
}

// pages lists the keys that start with prefix, at most a thousand at a time.
func (s *Store) pages(ctx context.Context, prefix string, shallow bool, visit func(*listPage) error) error {
	query := url.Values{"list-type": {"2"}, "prefix": {prefix}, "encoding-type": {"url"}}
	if shallow {
		query.Set("delimiter", "/")
	}
	for {
		var page listPage
		if err := s.do(ctx, request{method: http.MethodGet, query: query}, decodeInto(&page)); err != nil {
			return err
		}
		page.unescape()
		if err := visit(&page); err != nil || !page.IsTruncated {
			return err
		}
		if page.NextContinuationToken == query.Get("continuation-token") {
			return fmt.Errorf("listing s3://%s/%s: the service gives no next page", s.bucket, prefix)
		}
		query.Set("continuation-token", page.NextContinuationToken)
	}
}

func (p *listPage) unescape() {
	unescape := func(key *string) {
		if plain, err := url.QueryUnescape(*key); err == nil && p.EncodingType == "url" {
			*key = plain
		}
	}
	for i := range p.Contents {
		unescape(&p.Contents[i].Key)
	}
	for i := range p.CommonPrefixes {
		unescape(&p.CommonPrefixes[i].Prefix)
	}
}

// List implements [storage.Store]. It leaves out folder markers, and keys such as a/../b that are no file's name.
func (s *Store) List(ctx context.Context, dir string) ([]storage.Entry, error) {
	prefix, err := s.folderKey(dir)
	if err != nil {
		return nil, err
	}
	top, _ := s.folderKey("")
	var entries []storage.Entry
	err = s.pages(ctx, prefix, false, func(page *listPage) error {
		for _, object := range page.Contents {
			if name, ok := strings.CutPrefix(object.Key, top); ok && isName(name) {
				// Stat has only whole seconds, and the two must agree.
				entries = append(entries, storage.Entry{Name: name, Size: object.Size, Mode: 0o644, ModTime: object.LastModified.Truncate(time.Second)})
			}
		}
		return nil
	})
	slices.SortFunc(entries, func(a, b storage.Entry) int { return strings.Compare(a.Name, b.Name) })
	return entries, err
}

func isName(name string) bool { return name != "" && name != "." && storage.CheckName(name) == nil }

// Children implements [storage.Store].
func (s *Store) Children(ctx context.Context, dir string) ([]string, error) {
	prefix, err := s.folderKey(dir)
	if err != nil {
		return nil, err
	}
	var names []string
	add := func(key string) {
		if name, ok := strings.CutPrefix(strings.TrimSuffix(key, "/"), prefix); ok && isName(name) {
			names = append(names, name)
		}
	}
	err = s.pages(ctx, prefix, true, func(page *listPage) error {
		for _, object := range page.Contents {
			add(object.Key)
		}
		for _, folder := range page.CommonPrefixes {
			add(folder.Prefix)
		}
		return nil
	})
	slices.Sort(names)
	return slices.Compact(names), err
}

// Remove implements [storage.Store].
func (s *Store) Remove(ctx context.Context, name string) error {
	prefix, err := s.folderKey(name)
	if err != nil {
		return err
	}
	if prefix == "" {
		return &fs.PathError{Op: "remove", Path: s.URI(name), Err: fs.ErrInvalid}
	}
	err = s.pages(ctx, prefix, false, func(page *listPage) error {
		var batch deletion
		for _, object := range page.Contents {
			if !strings.ContainsFunc(object.Key, unicode.IsControl) {
				batch.Objects = append(batch.Objects, deletedObject{object.Key})
			} else if err := s.removeKey(ctx, object.Key); err != nil { // XML cannot carry it
				return err
			}
		}
		return s.removeBatch(ctx, batch)
	})
	if err != nil {
		return err
	}
	return s.removeKey(ctx, strings.TrimSuffix(prefix, "/"))
}

func (s *Store) removeKey(ctx context.Context, key string) error {
	if err := s.do(ctx, request{method: http.MethodDelete, key: key}, discard); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

type deletion struct {
	XMLName xml.Name `xml:"Delete"`
	Quiet   bool
	Objects []deletedObject `xml:"Object"`
}

type deletedObject struct{ Key string }

func (s *Store) removeBatch(ctx context.Context, batch deletion) error {
	if len(batch.Objects) == 0 {
		return nil
	}
	batch.Quiet = true
	body, err := xml.Marshal(batch)
	if err != nil {
		return err
	}
	sum := md5.Sum(body)
	var reply struct{ Error []deletedObject }
	err = s.do(ctx, request{
		method: http.MethodPost, query: url.Values{"delete": {""}}, body: section(body),
		header: http.Header{"Content-Md5": {base64.StdEncoding.EncodeToString(sum[:])}},
	}, decodeInto(&reply))
	// Trying the failures singly retries what may pass, and reports the rest.
	for i := 0; err == nil && i < len(reply.Error); i++ {
		err = s.removeKey(ctx, reply.Error[i].Key)
	}
	return err
}
