package s3

import (
	"context"
	"fmt"
	"io/fs"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/stintml/stint/internal/storage"
)

// folderKey returns what the keys below dir start with.
func (s *Store) folderKey(dir string) (string, error) {
	key, err := s.key(dir)
	if key != "" {
		key += "/"
	}
	return key, err
}

// list returns the keys that start with prefix, as the names of entries. With a delimiter it also returns the folders.
func (s *Store) list(ctx context.Context, prefix string, delimiter *string) (entries []storage.Entry, err error) {
	input := &s3.ListObjectsV2Input{Bucket: &s.bucket, Prefix: &prefix, Delimiter: delimiter, EncodingType: types.EncodingTypeUrl}
	for {
		page, err := request(ctx, s, prefix, func(c *s3.Client) (*s3.ListObjectsV2Output, error) { return c.ListObjectsV2(ctx, input) })
		if err != nil {
			return nil, err
		}
		decode := func(key *string) string { return decodeKey(key, page.EncodingType) }
		for _, object := range page.Contents {
			// Stat has only whole seconds, and the two must agree.
			modified := aws.ToTime(object.LastModified).Truncate(time.Second)
			entries = append(entries, storage.Entry{Name: decode(object.Key), Size: aws.ToInt64(object.Size), Mode: 0o644, ModTime: modified})
		}
		for _, folder := range page.CommonPrefixes {
			entries = append(entries, storage.Entry{Name: decode(folder.Prefix)})
		}
		if !aws.ToBool(page.IsTruncated) {
			return entries, nil
		}
		if aws.ToString(page.NextContinuationToken) == aws.ToString(input.ContinuationToken) {
			return nil, fmt.Errorf("listing s3://%s/%s: the service gives no next page", s.bucket, prefix)
		}
		input.ContinuationToken = page.NextContinuationToken
	}
}

func decodeKey(key *string, encoding types.EncodingType) string {
	if plain, err := url.QueryUnescape(aws.ToString(key)); err == nil && encoding == types.EncodingTypeUrl {
		return plain
	}
	return aws.ToString(key)
}

// List implements [storage.Store]. It leaves out folder markers, and keys such as a/../b that are no file's name.
func (s *Store) List(ctx context.Context, dir string) ([]storage.Entry, error) {
	prefix, err := s.folderKey(dir)
	if err != nil {
		return nil, err
	}
	top, _ := s.folderKey("")
	objects, err := s.list(ctx, prefix, nil)
	entries := objects[:0]
	for _, entry := range objects {
		if name, ok := strings.CutPrefix(entry.Name, top); ok && isName(name) {
			entry.Name = name
			entries = append(entries, entry)
		}
	}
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
	entries, err := s.list(ctx, prefix, new("/"))
	var names []string
	for _, entry := range entries {
		if name, ok := strings.CutPrefix(strings.TrimSuffix(entry.Name, "/"), prefix); ok && isName(name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

// Remove implements [storage.Store].
func (s *Store) Remove(ctx context.Context, name string) error {
	const batchSize = 1000
	prefix, err := s.folderKey(name)
	if err != nil {
		return err
	}
	if prefix == "" {
		return &fs.PathError{Op: "remove", Path: s.URI(name), Err: fs.ErrInvalid}
	}
	below, err := s.list(ctx, prefix, nil)
	if err != nil {
		return err
	}
	var batched []types.ObjectIdentifier
	var single []string
	for _, object := range below {
		if strings.ContainsFunc(object.Name, unicode.IsControl) { // XML cannot carry it
			single = append(single, object.Name)
		} else {
			batched = append(batched, types.ObjectIdentifier{Key: &object.Name})
		}
	}
	for batch := range slices.Chunk(batched, batchSize) {
		input := &s3.DeleteObjectsInput{Bucket: &s.bucket, Delete: &types.Delete{Objects: batch, Quiet: new(true)}}
		reply, err := request(ctx, s, prefix, func(c *s3.Client) (*s3.DeleteObjectsOutput, error) {
			return c.DeleteObjects(ctx, input, s3.WithAPIOptions(useContentMD5))
		})
		if err != nil {
			return err
		}
		// Deleting these one by one retries the temporary failures, and reports the others.
		for _, failure := range reply.Errors {
			single = append(single, aws.ToString(failure.Key))
		}
	}
	for _, key := range append(single, strings.TrimSuffix(prefix, "/")) {
		if _, err := s.deleteKey(ctx, key, nil); err != nil {
			return err
		}
	}
	return nil
}

// useContentMD5 replaces the SDK's CRC32 by the older checksum, which many compatible services insist on.
func useContentMD5(stack *middleware.Stack) error {
	_, _ = stack.Finalize.Remove("AWSChecksum:ComputeInputPayloadChecksum") // without it there is nothing to replace
	return smithyhttp.AddContentChecksumMiddleware(stack)
}
