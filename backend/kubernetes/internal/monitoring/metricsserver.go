package monitoring

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/job"
)

var podMetricsResource = kube.Resource{Group: "metrics.k8s.io", Version: "v1beta1", Plural: "pods"}

// AddPodMetrics adds one sample from metrics-server, if it answers.
func AddPodMetrics(ctx context.Context, api *kube.Client, namespace, selector string, pods map[string]*job.Telemetry) {
	type podMetrics struct {
		Metadata   metav1.ObjectMeta
		Timestamp  time.Time
		Containers []struct{ Usage corev1.ResourceList }
	}
	items, _, _ := kube.ListJSON[podMetrics](ctx, api, kube.Request{Path: podMetricsResource.Path(namespace), Query: kube.Labelled(selector), Once: true})
	for _, item := range items {
		if t := pods[item.Metadata.Name]; t != nil && len(item.Containers) > 0 {
			usage := job.Usage{Time: item.Timestamp, CPUs: new(0.0), MemoryBytes: new(int64(0))}
			for _, container := range item.Containers {
				*usage.CPUs += container.Usage.Cpu().AsApproximateFloat64()
				*usage.MemoryBytes += container.Usage.Memory().Value()
			}
			t.Usage = append(t.Usage, usage)
		}
	}
}
