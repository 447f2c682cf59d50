package s3

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/stintml/stint/internal/storage"
)

var _ storage.Versioned = (*Store)(nil)

// VersionRights implements [storage.Versioned].
func (*Store) VersionRights() string { return "s3:ListBucketVersions and s3:DeleteObjectVersion" }

// Versions implements [storage.Versioned].
func (s *Store) Versions(ctx context.Context, name string) (versions []storage.Version, err error) {
	prefix, err := s.objectKey(name)
	if err != nil {
		return nil, err
	}
	top, _ := s.folderKey("")
	input := &s3.ListObjectVersionsInput{Bucket: &s.bucket, Prefix: &prefix, EncodingType: types.EncodingTypeUrl}
	for {
		page, err := request(ctx, s, prefix, func(c *s3.Client) (*s3.ListObjectVersionsOutput, error) { return c.ListObjectVersions(ctx, input) })
		if err != nil {
			return nil, err
		}
		add := func(key, id *string) {
			versions = append(versions, storage.Version{Name: strings.TrimPrefix(decodeKey(key, page.EncodingType), top), ID: aws.ToString(id)})
		}
		// Markers go last, since deleting one first would bring its object back.
		for _, version := range page.Versions {
			add(version.Key, version.VersionId)
		}
		for _, marker := range page.DeleteMarkers {
			add(marker.Key, marker.VersionId)
		}
		if !aws.ToBool(page.IsTruncated) {
			return versions, nil
		}
		next := decodeKey(page.NextKeyMarker, page.EncodingType)
		if next == aws.ToString(input.KeyMarker) && aws.ToString(page.NextVersionIdMarker) == aws.ToString(input.VersionIdMarker) {
			return nil, fmt.Errorf("listing the versions of s3://%s/%s: the service gives no next page", s.bucket, prefix)
		}
		input.KeyMarker = &next
		input.VersionIdMarker = page.NextVersionIdMarker
	}
}

// DeleteVersion implements [storage.Versioned].
func (s *Store) DeleteVersion(ctx context.Context, v storage.Version) (kept bool, err error) {
	key, err := s.objectKey(strings.TrimSuffix(v.Name, "/"))
	if err != nil {
		return false, err
	}
	if strings.HasSuffix(v.Name, "/") { // a folder's marker
		key += "/"
	}
	if v.ID == "" {
		return s.deleteKey(ctx, key, nil)
	}
	_, err = s.deleteKey(ctx, key, &v.ID)
	return false, err
}

// deleteKey reports whether the service put a marker in the object's place.
func (s *Store) deleteKey(ctx context.Context, key string, version *string) (marked bool, err error) {
	reply, err := request(ctx, s, key, func(c *s3.Client) (*s3.DeleteObjectOutput, error) {
		return c.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &s.bucket, Key: &key, VersionId: version})
	})
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	// While versioning is suspended, the marker is the version "null" and replaces the content.
	return err == nil && aws.ToBool(reply.DeleteMarker) && aws.ToString(reply.VersionId) != "null", err
}
