package kubernetes

import (
	"encoding/json"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/internal/base/recent"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

func TestASweepsTrialsNeedNoRequestsThatGrowWithIt(t *testing.T) {
	success := job.Attempt{State: job.Succeeded}
	record, _ := json.Marshal(jobdir.Record{
		Version: jobdir.Version, Attempt: 1, Replica: job.Replica{Name: "main-0", State: job.Succeeded},
		Timing: job.Timing{PlacedAt: new(time.Now())}, Verdict: &jobdir.Verdict{Attempt: success},
	})
	ended := terminated(workerPod(0), corev1.ContainerStateTerminated{Message: string(record)})
	running := workerPod(1)
	running.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: layout.MainContainer, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}
	batch := new(batchv1.Job)
	batch.Name = layout.ObjectName("abc")
	batch.Namespace = "ml"
	batch.UID = "uid"
	batch.Annotations = map[string]string{layout.AnnotationJob: `{"version": 1, "id": "abc", "trials": 2, "roles": [{"name": "main", "count": 1}]}`}
	batch.Labels = map[string]string{layout.LabelSubmission: "abc-1"}
	spec := job.Spec{ID: "abc", Command: job.Args("true"), Sweep: &job.Sweep{Grid: []job.Axis{{Key: "n", Values: []string{"a", "b"}}}}}
	encoded, err := (&plan.Plan{Version: plan.Version, Spec: spec}).Encode()
	if err != nil {
		t.Fatal(err)
	}
	var planReads atomic.Int64
	c := stubServer(t, map[string]http.HandlerFunc{
		"GET /apis/batch/v1/namespaces/ml/jobs/" + batch.Name: replies(batch),
		"GET /api/v1/namespaces/ml/pods":                      replies(corev1.PodList{Items: []corev1.Pod{*ended, *running}}),
		"GET /api/v1/namespaces/ml/configmaps/{name}": func(w http.ResponseWriter, r *http.Request) {
			planReads.Add(1)
			replies(corev1.ConfigMap{Data: map[string]string{layout.KeyPlan: string(encoded)}})(w, r)
		},
	})

	// The Client asks again only for a trial that is listed without its Spec.
	trials, err := c.List(t.Context(), job.Filter{TrialsOf: "abc"})
	if err != nil || len(trials) != 2 || trials[0].Spec == nil || trials[1].Spec != nil {
		t.Fatalf("got %+v, %v", trials, err)
	}

	planReads.Store(0)
	began := time.Now()
	for range 20 {
		v, err := c.find(t.Context(), "abc.1")
		if err == nil {
			_, err = c.readPlan(t.Context(), v)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if most := 1 + int64(time.Since(began)/recent.Life); planReads.Load() > most {
		t.Errorf("the plan was read %d times, want at most %d", planReads.Load(), most)
	}
}
