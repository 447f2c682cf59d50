package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/url"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func Labelled(selector string) url.Values { return url.Values{"labelSelector": {selector}} }

// ListPages decodes each page of a collection as an L, and returns the version to watch from.
func ListPages[L any](ctx context.Context, a *Client, r Request, each func(*L) metav1.ListMeta) (string, error) {
	query := url.Values{"limit": {pageSize}}
	maps.Copy(query, r.Query)
	for r.Query = query; ; {
		page := new(L)
		if err := a.Do(ctx, r, page); err != nil {
			return "", err
		}
		meta := each(page)
		if meta.Continue == "" {
			return meta.ResourceVersion, nil
		}
		query.Set("continue", meta.Continue)
	}
}

// ListAll returns the items of a collection, less any that cannot be read as a T.
func ListAll[T any](ctx context.Context, a *Client, r Request) (items []T, version string, err error) {
	type list struct {
		Metadata metav1.ListMeta
		Items    []json.RawMessage
	}
	version, err = ListPages(ctx, a, r, func(page *list) metav1.ListMeta {
		for _, raw := range page.Items {
			var item T
			if err := json.Unmarshal(raw, &item); err != nil {
				a.log.DebugContext(ctx, "skipping an item that cannot be read", "path", r.Path, "error", err)
				continue
			}
			items = append(items, item)
		}
		return page.Metadata
	})
	return items, version, err
}

func (a *Client) ListMetadata(ctx context.Context, collection, selector string) ([]metav1.PartialObjectMetadata, error) {
	items, _, err := ListAll[metav1.PartialObjectMetadata](ctx, a, Request{Path: collection, Query: Labelled(selector), Accept: acceptMetadata})
	return items, err
}

func (a *Client) ListPods(ctx context.Context, namespace string, query url.Values) (pods []*corev1.Pod, version string, err error) {
	version, err = ListPages(ctx, a, Request{Path: Pods.Path(namespace), Query: query, Accept: AcceptProtobuf},
		func(page *corev1.PodList) metav1.ListMeta {
			for i := range page.Items {
				pods = append(pods, &page.Items[i])
			}
			return page.ListMeta
		})
	return pods, version, err
}

func (a *Client) ListNodes(ctx context.Context, selector string) (nodes []*corev1.Node, err error) {
	_, err = ListPages(ctx, a, Request{Path: nodeResource.Path(""), Query: Labelled(selector), Accept: AcceptProtobuf},
		func(page *corev1.NodeList) metav1.ListMeta {
			for i := range page.Items {
				nodes = append(nodes, &page.Items[i])
			}
			return page.ListMeta
		})
	return nodes, err
}

// Events returns those of one object, oldest first.
func (a *Client) Events(ctx context.Context, namespace string, uid types.UID) (events []corev1.Event, err error) {
	r := Request{Path: eventResource.Path(namespace), Query: url.Values{"fieldSelector": {"involvedObject.uid=" + string(uid)}}, Accept: AcceptProtobuf}
	_, err = ListPages(ctx, a, r, func(page *corev1.EventList) metav1.ListMeta {
		events = append(events, page.Items...)
		return page.ListMeta
	})
	slices.SortStableFunc(events, func(a, b corev1.Event) int { return EventTime(&a).Compare(EventTime(&b)) })
	return events, err
}

func EventTime(e *corev1.Event) time.Time {
	if e.Series != nil {
		return e.Series.LastObservedTime.UTC()
	}
	return cmp.Or(e.LastTimestamp.Time, e.EventTime.Time, e.CreationTimestamp.Time).UTC()
}
