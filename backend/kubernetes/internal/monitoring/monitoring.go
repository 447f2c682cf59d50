// Package monitoring reads what the cluster measures of pods, from metrics-server and Prometheus.
package monitoring

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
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

const (
	gpuHistory        = 5 * time.Minute
	gpuStep           = 15 * time.Second
	prometheusTimeout = 10 * time.Second
	// prometheusSelector finds the Service that Arena's charts install.
	prometheusSelector = "kubernetes.io/service-name=prometheus-server"

	dcgmMetrics  = "DCGM_FI_DEV_GPU_UTIL|DCGM_FI_DEV_FB_USED|DCGM_FI_DEV_FB_FREE|DCGM_FI_DEV_FB_RESERVED"
	arenaMetrics = "nvidia_gpu_duty_cycle|nvidia_gpu_memory_used_bytes|nvidia_gpu_memory_total_bytes"
)

// series is one metric of one device over time. Each value is a time in seconds and a number as text.
type series struct {
	Metric map[string]string
	Values [][2]any
}

// AddGPUMetrics adds what DCGM's or Arena's exporter measured of each pod, where there is a Prometheus.
// With no address, it looks for a Service.
func AddGPUMetrics(ctx context.Context, api *kube.Client, address, namespace string, pods map[string]*job.Telemetry) error {
	address, err := prometheusAddress(ctx, api, address)
	if address == "" {
		return kube.Optional(err)
	}
	var names []string
	for name := range pods {
		names = append(names, regexp.QuoteMeta(name))
	}
	ctx, cancel := context.WithTimeout(ctx, prometheusTimeout)
	defer cancel()
	// Prometheus renames an exporter's labels when its own would clash with them.
	for _, label := range [][3]string{{dcgmMetrics, "namespace", "pod"}, {dcgmMetrics, "exported_namespace", "exported_pod"}, {arenaMetrics, "namespace_name", "pod_name"}} {
		found, err := queryRange(ctx, api, address, fmt.Sprintf("{__name__=~%q,%s=%q,%s=~%q}", label[0], label[1], namespace, label[2], strings.Join(names, "|")))
		if err != nil {
			return err
		}
		for name, t := range pods {
			samples := map[time.Time]map[string]deviceSample{}
			for _, s := range found {
				if s.Metric[label[2]] == name {
					s.addTo(samples)
				}
			}
			mergeGPUs(t, samples)
		}
		if len(found) > 0 {
			break
		}
	}
	return nil
}

// deviceSample maps metrics to their values for one device at one time.
type deviceSample map[string]float64

func (s series) addTo(samples map[time.Time]map[string]deviceSample) {
	device := cmp.Or(s.Metric["gpu"], s.Metric["minor_number"])
	for _, pair := range s.Values {
		seconds, _ := pair[0].(float64)
		text, _ := pair[1].(string)
		value, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(value) || math.IsInf(value, 0) {
			continue
		}
		at := time.Unix(int64(seconds), 0).UTC()
		if samples[at] == nil {
			samples[at] = map[string]deviceSample{}
		}
		if samples[at][device] == nil {
			samples[at][device] = deviceSample{}
		}
		samples[at][device][s.Metric["__name__"]] = value
	}
}

func (d deviceSample) usage(id string) job.GPUUsage {
	usage := job.GPUUsage{ID: id}
	for name, value := range d {
		switch name {
		case "DCGM_FI_DEV_GPU_UTIL", "nvidia_gpu_duty_cycle":
			usage.Percent = &value
		case "DCGM_FI_DEV_FB_USED":
			usage.MemoryBytes = new(int64(value * float64(job.MiB)))
		case "DCGM_FI_DEV_FB_FREE":
			if used, ok := d["DCGM_FI_DEV_FB_USED"]; ok {
				usage.MemoryTotalBytes = new(int64((value + used + d["DCGM_FI_DEV_FB_RESERVED"]) * float64(job.MiB)))
			}
		case "nvidia_gpu_memory_used_bytes":
			usage.MemoryBytes = new(int64(value))
		case "nvidia_gpu_memory_total_bytes":
			usage.MemoryTotalBytes = new(int64(value))
		}
	}
	return usage
}

// mergeGPUs gives each sample the devices' figures of that time, and adds samples for the time before the first.
func mergeGPUs(t *job.Telemetry, samples map[time.Time]map[string]deviceSample) {
	times := slices.SortedFunc(maps.Keys(samples), time.Time.Compare)
	if len(times) == 0 {
		return
	}
	devices := func(at time.Time) (gpus []job.GPUUsage) {
		for _, id := range slices.Sorted(maps.Keys(samples[at])) {
			gpus = append(gpus, samples[at][id].usage(id))
		}
		return gpus
	}
	for i, usage := range t.Usage {
		nearest := slices.MinFunc(times, func(a, b time.Time) int { return cmp.Compare(usage.Time.Sub(a).Abs(), usage.Time.Sub(b).Abs()) })
		if usage.Time.Sub(nearest).Abs() <= 2*gpuStep {
			t.Usage[i].GPUs = devices(nearest)
		}
	}
	var earlier []job.Usage
	for _, at := range times {
		if len(t.Usage) == 0 || at.Before(t.Usage[0].Time) {
			earlier = append(earlier, job.Usage{Time: at, GPUs: devices(at)})
		}
	}
	t.Usage = append(earlier, t.Usage...)
}

func prometheusAddress(ctx context.Context, api *kube.Client, given string) (string, error) {
	if address := cmp.Or(given, os.Getenv("PROMETHEUS_ADDRESS")); address != "" {
		return address, nil
	}
	services, _, err := kube.ListJSON[corev1.Service](ctx, api, kube.Request{Path: kube.Services.Path(""), Query: kube.Labelled(prometheusSelector)})
	if len(services) == 0 || len(services[0].Spec.Ports) == 0 {
		return "", err
	}
	return fmt.Sprintf("%s/%s:%d", services[0].Namespace, services[0].Name, services[0].Spec.Ports[0].Port), nil
}

func queryRange(ctx context.Context, api *kube.Client, address, expression string) ([]series, error) {
	now := time.Now()
	query := url.Values{
		"query": {expression}, "step": {gpuStep.String()},
		"start": {strconv.FormatInt(now.Add(-gpuHistory).Unix(), 10)}, "end": {strconv.FormatInt(now.Unix(), 10)},
	}
	var reply struct{ Data struct{ Result []series } }
	if !strings.Contains(address, "://") {
		namespace, service, _ := strings.Cut(address, "/")
		err := api.Do(ctx, kube.Request{Path: kube.Services.Path(namespace, service, "proxy", "api", "v1", "query_range"), Query: query, Once: true}, &reply)
		return reply.Data.Result, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(address, "/")+"/api/v1/query_range?"+query.Encode(), nil)
	if err != nil {
		return nil, fmt.Errorf("the address of Prometheus is not a URL: %w", errors.Unwrap(err))
	}
	response, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %s", req.URL.Host, response.Status)
	}
	err = json.NewDecoder(io.LimitReader(response.Body, 64<<20)).Decode(&reply)
	return reply.Data.Result, err
}
