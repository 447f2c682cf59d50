package kubernetes

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/job"
)

func TestAServerThatCannotBeReachedIsToldInTime(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	began := time.Now()
	_, err = clusterAt(t, "https://"+silent.Addr().String()).List(t.Context(), job.Filter{})
	if !errors.Is(err, job.ErrUnavailable) || !strings.Contains(err.Error(), silent.Addr().String()+": no reply in 7s") {
		t.Errorf("after %s: %v", time.Since(began), err)
	}
}

func TestRefusalsKeepTheServersWords(t *testing.T) {
	for code, want := range map[int]string{http.StatusForbidden: "policy 7 says no", http.StatusUnauthorized: "log in to the cluster again"} {
		c := stubServer(t, map[string]http.HandlerFunc{"GET /apis/batch/": func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, `{"kind": "Status", "message": "policy 7 says no"}`, code)
		}})
		if _, err := c.Get(t.Context(), "abc"); !errors.Is(err, job.ErrForbidden) || !strings.Contains(err.Error(), want) {
			t.Errorf("after %d: %v", code, err)
		}
	}
}

func TestAListIsPagedAndSurvivesItemsItCannotRead(t *testing.T) {
	item := func(name, jobRecord string) string {
		return fmt.Sprintf(`{"metadata": {"name": %q, "annotations": {%q: %q}}}`, name, layout.AnnotationJob, jobRecord)
	}
	c := stubServer(t, map[string]http.HandlerFunc{"GET /apis/batch/v1/namespaces/ml/jobs": func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("continue") == "" {
			fmt.Fprintf(w, `{"metadata": {"continue": "next"}, "items": [%s, %s]}`, item("good", `{"version": 1, "id": "good"}`), item("damaged", "{"))
		} else {
			fmt.Fprintf(w, `{"items": [%s]}`, item("newer", `{"version": 2, "id": {}}`))
		}
	}})
	list, err := c.List(t.Context(), job.Filter{})
	var got []string
	for _, status := range list {
		got = append(got, status.ID+" "+string(status.State))
	}
	if err != nil || !slices.Equal(got, []string{"good queued", "damaged unknown", "newer unknown"}) || !strings.Contains(list[2].Message, "upgrade stint") {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestMetricsServerTellsOfAJobWithNoAgent(t *testing.T) {
	c := stubServer(t, map[string]http.HandlerFunc{
		"GET /apis/batch/v1/namespaces/ml/jobs/theirs": replies(`{"metadata": {"name": "theirs", "namespace": "ml"}}`),
		"GET /api/v1/namespaces/ml/pods": replies(`{"items": [{"metadata": {"name": "theirs-x"}, "spec": {"containers": [{"name": "app"}]},
			"status": {"containerStatuses": [{"name": "app", "state": {"running": {}}}]}}]}`),
		"GET /apis/metrics.k8s.io/v1beta1/namespaces/ml/pods": replies(`{"items": [{"metadata": {"name": "theirs-x"},
			"timestamp": "2026-01-02T03:04:05Z", "window": "15s", "containers": [{"name": "app", "usage": {"cpu": "1500000000n", "memory": "2048Ki"}}]}]}`),
	})
	telemetry, err := c.Telemetry(t.Context(), "theirs")
	if err != nil || len(telemetry) != 1 || len(telemetry[0].Usage) != 1 {
		t.Fatalf("got %+v, %v", telemetry, err)
	}
	if usage := telemetry[0].Usage[0]; fmt.Sprintf("%.2f %d", *usage.CPUs, *usage.MemoryBytes) != "1.50 2097152" || usage.GPUs != nil {
		t.Errorf("got %+v", usage)
	}
}

func TestANewerFormatIsRefusedAndNotWrittenOver(t *testing.T) {
	for key, other := range map[string]string{layout.AnnotationJob: layout.AnnotationSavedHistory, layout.AnnotationSavedHistory: layout.AnnotationJob} {
		object := map[string]any{"metadata": map[string]any{"name": "abc", "annotations": map[string]string{key: `{"version": 2}`, other: `{"version": 1, "id": "abc"}`}}}
		c := stubServer(t, map[string]http.HandlerFunc{"GET /apis/batch/v1/namespaces/ml/jobs/abc": replies(object)})
		_, err := c.Get(t.Context(), "abc")
		for _, err := range []error{err, c.Cancel(t.Context(), "abc", ""), c.Delete(t.Context(), "abc")} {
			if !errors.Is(err, job.ErrUnsupported) || !strings.Contains(err.Error(), key+" of abc has version 2 and this stint reads up to 1: upgrade stint") {
				t.Errorf("%s: got %v", key, err)
			}
		}
	}
}
