package kubernetes

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"path"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/stintml/stint/job"
)

// resource is a type of object, in one version.
type resource struct {
	Group, Version, Plural, Kind string
	// ClusterWide says that its objects are in no namespace.
	ClusterWide bool
}

var (
	podResource       = resource{Version: "v1", Plural: "pods", Kind: "Pod"}
	configMapResource = resource{Version: "v1", Plural: "configmaps", Kind: "ConfigMap"}
	secretResource    = resource{Version: "v1", Plural: "secrets", Kind: "Secret"}
	serviceResource   = resource{Version: "v1", Plural: "services", Kind: "Service"}
	eventResource     = resource{Version: "v1", Plural: "events", Kind: "Event"}
	claimResource     = resource{Version: "v1", Plural: "persistentvolumeclaims", Kind: "PersistentVolumeClaim"}
	nodeResource      = resource{Version: "v1", Plural: "nodes", Kind: "Node", ClusterWide: true}
	jobResource       = resource{Group: "batch", Version: "v1", Plural: "jobs", Kind: "Job"}
)

func (r resource) apiVersion() string { return path.Join(r.Group, r.Version) }

// path returns the address of an object, or with no name of its collection.
// With no namespace the collection spans them all.
func (r resource) path(namespace string, name ...string) string {
	parts := []string{"/apis", r.apiVersion()}
	if r.Group == "" {
		parts[0] = "/api"
	}
	if namespace != "" && !r.ClusterWide {
		parts = append(parts, "namespaces", namespace)
	}
	parts = append(parts, r.Plural)
	for _, element := range name {
		parts = append(parts, url.PathEscape(element))
	}
	return path.Join(parts...)
}

func isLabel(text string) bool { return len(validation.IsDNS1123Label(text)) == 0 }
func isName(text string) bool  { return len(validation.IsDNS1123Subdomain(text)) == 0 }

const (
	// Built-in types are several times cheaper to list as protocol buffers.
	acceptProtobuf = runtime.ContentTypeProtobuf + ", application/json"
	acceptMetadata = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1, application/json"
	pageSize       = "1000"
)

type protobufMessage interface{ Unmarshal([]byte) error }

func decodeBody(body []byte, out any) (err error) {
	envelope, isProtobuf := bytes.CutPrefix(body, []byte("k8s\x00"))
	if message, ok := out.(protobufMessage); ok && isProtobuf {
		var unknown runtime.Unknown
		if err = unknown.Unmarshal(envelope); err == nil {
			err = message.Unmarshal(unknown.Raw)
		}
	} else {
		err = json.Unmarshal(body, out)
	}
	if err != nil {
		return fmt.Errorf("reading the API server's reply: %w", err)
	}
	return nil
}

func (a *api) get(ctx context.Context, path string, out any) error {
	return a.do(ctx, request{path: path}, out)
}

func (a *api) create(ctx context.Context, collection string, body, out any) error {
	return a.do(ctx, request{method: http.MethodPost, path: collection, body: body, query: url.Values{"fieldValidation": {"Strict"}}}, out)
}

// rehearse has the server admit an object without keeping it.
func (a *api) rehearse(ctx context.Context, collection string, body, out any) error {
	return a.do(ctx, request{method: http.MethodPost, path: collection, body: body, query: url.Values{"dryRun": {"All"}, "fieldValidation": {"Strict"}}}, out)
}

// fields is part of an object, for a patch.
type fields = map[string]any

// patch applies a JSON merge patch.
func (a *api) patch(ctx context.Context, path string, patch fields) error {
	return a.do(ctx, request{method: http.MethodPatch, path: path, body: patch, contentType: "application/merge-patch+json"}, nil)
}

// remove deletes an object and what it owns. A missing one is no error.
func (a *api) remove(ctx context.Context, path string) error {
	err := a.do(ctx, request{method: http.MethodDelete, path: path, query: url.Values{"propagationPolicy": {"Background"}}}, nil)
	if errors.Is(err, job.ErrNotFound) {
		return nil
	}
	return err
}

func labelled(selector string) url.Values { return url.Values{"labelSelector": {selector}} }

// listPages decodes each page of a collection as an L, and returns the version to watch from.
func listPages[L any](ctx context.Context, a *api, r request, each func(*L) metav1.ListMeta) (string, error) {
	query := url.Values{"limit": {pageSize}}
	maps.Copy(query, r.query)
	for r.query = query; ; {
		page := new(L)
		if err := a.do(ctx, r, page); err != nil {
			return "", err
		}
		meta := each(page)
		if meta.Continue == "" {
			return meta.ResourceVersion, nil
		}
		query.Set("continue", meta.Continue)
	}
}

// listAll returns the items of a collection, less any that cannot be read as a T.
func listAll[T any](ctx context.Context, a *api, r request) (items []T, version string, err error) {
	type list struct {
		Metadata metav1.ListMeta
		Items    []json.RawMessage
	}
	version, err = listPages(ctx, a, r, func(page *list) metav1.ListMeta {
		for _, raw := range page.Items {
			var item T
			if err := json.Unmarshal(raw, &item); err != nil {
				a.log.DebugContext(ctx, "skipping an item that cannot be read", "path", r.path, "error", err)
				continue
			}
			items = append(items, item)
		}
		return page.Metadata
	})
	return items, version, err
}

func (a *api) listMetadata(ctx context.Context, collection, selector string) ([]metav1.PartialObjectMetadata, error) {
	items, _, err := listAll[metav1.PartialObjectMetadata](ctx, a, request{path: collection, query: labelled(selector), accept: acceptMetadata})
	return items, err
}

func (a *api) listPods(ctx context.Context, namespace string, query url.Values) (pods []*corev1.Pod, version string, err error) {
	version, err = listPages(ctx, a, request{path: podResource.path(namespace), query: query, accept: acceptProtobuf},
		func(page *corev1.PodList) metav1.ListMeta {
			for i := range page.Items {
				pods = append(pods, &page.Items[i])
			}
			return page.ListMeta
		})
	return pods, version, err
}
