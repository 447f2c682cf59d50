package kubernetes

import (
	"encoding/json"
	"fmt"
	"net/http"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/stintml/stint/backend/kubernetes/internal/kinds"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

func TestAWorkerThatItsNodeReportsLateIsNotTakenForStopped(t *testing.T) {
	pod := func(rank int, ended bool) *corev1.Pod {
		p := &corev1.Pod{Spec: corev1.PodSpec{NodeName: "n", Containers: []corev1.Container{{Name: layout.MainContainer}}}}
		p.Name = fmt.Sprint("worker-", rank)
		p.Namespace = "ml"
		p.UID = types.UID(p.Name)
		p.Annotations = map[string]string{layout.AnnotationFirstRank: "0", batchv1.JobCompletionIndexAnnotation: fmt.Sprint(rank)}
		record := jobdir.Record{Version: jobdir.Version, Attempt: 1, Replica: job.Replica{Name: p.Name, Rank: rank, State: job.Succeeded}}
		if rank == 0 {
			record.Verdict = &jobdir.Verdict{Attempt: job.Attempt{State: job.Succeeded}}
		}
		if ended {
			text, _ := json.Marshal(record)
			end := &corev1.ContainerStateTerminated{Message: string(text)}
			p.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: layout.MainContainer, State: corev1.ContainerState{Terminated: end}}}
		}
		return p
	}
	c := stubServer(t, map[string]http.HandlerFunc{"/api/v1/namespaces/ml/pods/worker-1": replies(pod(1, true))})
	batch := new(batchv1.Job)
	batch.Annotations = map[string]string{layout.AnnotationJob: `{"version": 1, "id": "abc", "roles": [{"name": "worker", "count": 2}]}`}
	v, err := c.newView(kinds.BatchObject(batch), view.NoTrial)
	if err != nil {
		t.Fatal(err)
	}
	v.SetPods([]*corev1.Pod{pod(0, true), pod(1, false)})
	if err := c.loadRecords(t.Context(), v); err != nil {
		t.Fatal(err)
	}
	if worker := v.Status().Replicas[1]; worker.State != job.Succeeded {
		t.Errorf("the worker is %+v, want it to have succeeded", worker)
	}
}
