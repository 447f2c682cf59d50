package oci

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

var _ storage.Versioned = (*Store)(nil)

// VersionRights implements [storage.Versioned].
func (*Store) VersionRights() string {
	return "the permission OBJECT_VERSION_DELETE, which is part of `manage objects`"
}

// Versions implements [storage.Versioned].
func (s *Store) Versions(ctx context.Context, name string) ([]storage.Version, error) {
	if err := storage.CheckName(name); err != nil {
		return nil, err
	}
	var versions, markers []storage.Version
	query := url.Values{"prefix": {s.key(name)}}
	for {
		var page struct {
			Items []struct {
				Name, VersionID string
				IsDeleteMarker  bool
			}
		}
		response, err := s.send(ctx, request{operation: "ListObjectVersions", method: http.MethodGet, path: "objectversions", query: query, reply: &page})
		if err != nil {
			return nil, err
		}
		for _, item := range page.Items {
			version := storage.Version{Name: strings.TrimPrefix(item.Name, s.folderKey(".")), ID: item.VersionID}
			if item.IsDeleteMarker {
				markers = append(markers, version)
			} else {
				versions = append(versions, version)
			}
		}
		query.Set("page", response.Header.Get("opc-next-page"))
		if query.Get("page") == "" {
			// Markers go last, since deleting one first would bring its object back.
			return append(versions, markers...), nil
		}
	}
}

// DeleteVersion implements [storage.Versioned].
func (s *Store) DeleteVersion(ctx context.Context, v storage.Version) (kept bool, err error) {
	if err := storage.CheckName(strings.TrimSuffix(v.Name, "/")); err != nil {
		return false, err
	}
	r := request{operation: "DeleteObject", method: http.MethodDelete, path: "o/" + s.folderKey(".") + v.Name}
	if v.ID != "" {
		r.query = url.Values{"versionId": {v.ID}}
	}
	response, err := s.send(ctx, r)
	if errors.Is(err, job.ErrNotFound) {
		return false, nil
	}
	return err == nil && v.ID == "" && response.Header.Get("is-delete-marker") == "true", err
}
