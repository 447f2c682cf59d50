package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/pager"
)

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
		var page struct {
			Metadata metav1.ListMeta
			Items    []json.RawMessage
		}
		if err := a.Do(ctx, r.page(token), &page); err != nil {
			return items, "", err
		}
		for _, raw := range page.Items {
			var item T
			if err := json.Unmarshal(raw, &item); err != nil {
				a.log.DebugContext(ctx, "skipping an item that cannot be read", "path", r.Path, "error", err)
				continue
			}
			items = append(items, item)
		}
		token = page.Metadata.Continue
		if token == "" {
			return items, page.Metadata.ResourceVersion, nil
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
