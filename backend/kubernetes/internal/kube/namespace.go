package kube

import (
	"context"
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/job"
)

// Place identifies the cluster and the namespace in use, as a key for what this machine remembers of them.
func (a *Client) Place() string {
	conn, err := a.connect()
	if err != nil {
		return ""
	}
	return conn.server.String() + " " + conn.namespace
}

func (a *Client) LimitRanges(ctx context.Context, namespace string) ([]*corev1.LimitRange, error) {
	return List[corev1.LimitRange, corev1.LimitRangeList](ctx, a, Resource{Version: "v1", Plural: "limitranges"}.Path(namespace), nil)
}

func (a *Client) ResourceQuotas(ctx context.Context, namespace string) ([]*corev1.ResourceQuota, error) {
	return List[corev1.ResourceQuota, corev1.ResourceQuotaList](ctx, a, Resource{Version: "v1", Plural: "resourcequotas"}.Path(namespace), nil)
}

// OverQuota reports whether an object was refused only because a ResourceQuota has no room for it now.
// The quota is the server's last check.
func OverQuota(err error) bool {
	return errors.Is(err, job.ErrForbidden) && strings.Contains(err.Error(), "exceeded quota")
}
