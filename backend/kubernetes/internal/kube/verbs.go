package kube

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/pager"

	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/job"
)

const (
	// Built-in types are several times cheaper to list as protocol buffers.
	AcceptProtobuf = runtime.ContentTypeProtobuf + ", application/json"
	acceptMetadata = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1, application/json"
)

type protobufMessage interface{ Unmarshal([]byte) error }

// DecodeBody reads a reply in JSON or in protocol buffers.
func DecodeBody(body []byte, out any) (err error) {
	envelope, isProtobuf := bytes.CutPrefix(body, []byte("k8s\x00"))
	if message, ok := out.(protobufMessage); ok && isProtobuf {
		var unknown runtime.Unknown
		err = unknown.Unmarshal(envelope)
		if err == nil {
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

func (a *Client) Get(ctx context.Context, path string, out any) error {
	return a.Do(ctx, Request{Path: path}, out)
}

func (a *Client) Create(ctx context.Context, collection string, body, out any) error {
	return a.Do(ctx, Request{Method: http.MethodPost, Path: collection, Body: body, Query: url.Values{"fieldValidation": {"Strict"}}}, out)
}

// DryRun asks the server to validate and admit an object without storing it.
func (a *Client) DryRun(ctx context.Context, collection string, body, out any) error {
	return a.Do(ctx, Request{Method: http.MethodPost, Path: collection, Body: body, Query: url.Values{"dryRun": {"All"}, "fieldValidation": {"Strict"}}}, out)
}

// Fields is part of an object, for a patch.
type Fields = map[string]any

// Patch applies a JSON merge patch.
func (a *Client) Patch(ctx context.Context, path string, patch Fields) error {
	return a.Do(ctx, Request{Method: http.MethodPatch, Path: path, Body: patch, ContentType: "application/merge-patch+json"}, nil)
}

// PatchMetadata merges labels, annotations or other fields into an object's metadata.
func (a *Client) PatchMetadata(ctx context.Context, path string, metadata Fields) error {
	return a.Patch(ctx, path, Fields{"metadata": metadata})
}

// Remove deletes an object and what it owns. A missing object is not an error.
func (a *Client) Remove(ctx context.Context, path string) error {
	err := a.Do(ctx, Request{Method: http.MethodDelete, Path: path, Query: url.Values{"propagationPolicy": {"Background"}}}, nil)
	return ignore.Errors(err, job.ErrNotFound)
}

const pageSize = 1000

// Labelled returns the query for the objects that a label selector matches.
func Labelled(selector string) url.Values { return url.Values{"labelSelector": {selector}} }

// Named returns the query for the object of one name.
func Named(name string) url.Values { return url.Values{"fieldSelector": {"metadata.name=" + name}} }

// page returns the request for the page of a list that a continue token names.
func (r Request) page(token string) Request {
	query := url.Values{"limit": {strconv.Itoa(pageSize)}}
	maps.Copy(query, r.Query)
	if token != "" {
		query.Set("continue", token)
	}
	r.Query = query
	return r
}

// List returns the objects of a built-in type T, whose list type is L.
func List[T, L any](ctx context.Context, a *Client, collection string, query url.Values) (items []*T, err error) {
	r := Request{Path: collection, Query: query, Accept: AcceptProtobuf}
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		page := any(new(L)).(runtime.Object)
		return page, a.Do(ctx, r.page(options.Continue), page)
	})
	err = pages.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		items = append(items, any(item).(*T))
		return nil
	})
	return items, err
}

// ListJSON returns the objects of any collection, and the version to watch from. It skips those that cannot be read as a T.
func ListJSON[T any](ctx context.Context, a *Client, r Request) (items []T, version string, err error) {
	for token := ""; ; {
		var page metav1.List
		if err := a.Do(ctx, r.page(token), &page); err != nil {
			return items, "", err
		}
		for _, raw := range page.Items {
			var item T
			if err := json.Unmarshal(raw.Raw, &item); err != nil {
				a.log.DebugContext(ctx, "skipping an item that cannot be read", "path", r.Path, "error", err)
				continue
			}
			items = append(items, item)
		}
		token = page.Continue
		if token == "" {
			return items, page.ResourceVersion, nil
		}
	}
}

func (a *Client) ListMetadata(ctx context.Context, collection, selector string) ([]metav1.PartialObjectMetadata, error) {
	items, _, err := ListJSON[metav1.PartialObjectMetadata](ctx, a, Request{Path: collection, Query: Labelled(selector), Accept: acceptMetadata})
	return items, err
}

func (a *Client) ListPods(ctx context.Context, namespace string, query url.Values) ([]*corev1.Pod, error) {
	return List[corev1.Pod, corev1.PodList](ctx, a, Pods.Path(namespace), query)
}

func (a *Client) ListNodes(ctx context.Context, selector string) ([]*corev1.Node, error) {
	return List[corev1.Node, corev1.NodeList](ctx, a, nodeResource.Path(""), Labelled(selector))
}

// Events returns the events of one object, oldest first.
func (a *Client) Events(ctx context.Context, namespace string, uid types.UID) ([]*corev1.Event, error) {
	query := url.Values{"fieldSelector": {"involvedObject.uid=" + string(uid)}}
	events, err := List[corev1.Event, corev1.EventList](ctx, a, eventResource.Path(namespace), query)
	slices.SortStableFunc(events, func(a, b *corev1.Event) int { return EventTime(a).Compare(EventTime(b)) })
	return events, err
}

func EventTime(e *corev1.Event) time.Time {
	if e.Series != nil {
		return e.Series.LastObservedTime.UTC()
	}
	return cmp.Or(e.LastTimestamp.Time, e.EventTime.Time, e.CreationTimestamp.Time).UTC()
}
