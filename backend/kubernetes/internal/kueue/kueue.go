// Package kueue reads Kueue's queues, and reads and changes its Workloads.
package kueue

import (
	"context"
	"time"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/job"
)

const (
	Group = "kueue.x-k8s.io"
	// LabelQueue and LabelPriorityClass are on a job's object.
	LabelQueue         = Group + "/queue-name"
	LabelPriorityClass = Group + "/priority-class"
	labelJobUID        = Group + "/job-uid"
	// defaultQueue is the LocalQueue that Kueue gives to a job that names none.
	defaultQueue = "default"
	// workloadTimeout is how long Kueue may take to notice a new job.
	workloadTimeout = time.Minute
)

var versions = []string{"v1beta2", "v1beta1"}

// Client reads Kueue's objects, in whichever version the cluster serves.
type Client struct{ api *kube.Client }

func NewClient(api *kube.Client) *Client { return &Client{api} }

// served returns one of Kueue's resources, or [job.ErrNotFound] where Kueue is not installed.
func (c *Client) served(ctx context.Context, plural string) (kube.Resource, error) {
	r, ok, err := c.api.Require(ctx, Group, plural, versions...)
	if !ok && err == nil {
		err = job.Errorf(job.ErrNotFound, "Kueue is not installed on this cluster")
	}
	return r, err
}

func (c *Client) get(ctx context.Context, plural, namespace, name string, out any) error {
	r, err := c.served(ctx, plural)
	if err != nil {
		return err
	}
	return c.api.Get(ctx, r.Path(namespace, name), out)
}

func list[T any](ctx context.Context, c *Client, plural, namespace, selector string) ([]*T, error) {
	r, err := c.served(ctx, plural)
	if err != nil {
		return nil, err
	}
	items, _, err := kube.ListJSON[*T](ctx, c.api, kube.Request{Path: r.Path(namespace), Query: kube.Labelled(selector)})
	return items, err
}
