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

// workerPod returns a running pod of a job with two workers.
func workerPod(rank int) *corev1.Pod {
	p := &corev1.Pod{Spec: corev1.PodSpec{NodeName: "n", Containers: []corev1.Container{{Name: layout.MainContainer}}}}
	p.Name = fmt.Sprint("worker-", rank)
	p.Namespace = "ml"
	p.UID = types.UID(p.Name)
	p.Annotations = map[string]string{layout.AnnotationFirstRank: "0", batchv1.JobCompletionIndexAnnotation: fmt.Sprint(rank)}
	p.Status.Phase = corev1.PodRunning
	return p
}

func terminated(p *corev1.Pod, end corev1.ContainerStateTerminated) *corev1.Pod {
	p.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: layout.MainContainer, State: corev1.ContainerState{Terminated: &end}}}
	return p
}

// recordedPod returns a pod whose agent has left its last record.
func recordedPod(rank int, outcome job.Attempt) *corev1.Pod {
	p := workerPod(rank)
	record := jobdir.Record{Version: jobdir.Version, Attempt: 1, Replica: job.Replica{Name: p.Name, Rank: rank, State: outcome.State}}
	if rank == 0 {
		record.Verdict = &jobdir.Verdict{Attempt: outcome}
	}
	text, _ := json.Marshal(record)
	return terminated(p, corev1.ContainerStateTerminated{Message: string(text)})
}

// statusWithLateWorker returns the status of a job whose second pod is first seen as early, and later as late.
func statusWithLateWorker(t *testing.T, chief, early, late *corev1.Pod) *job.Status {
	c := stubServer(t, map[string]http.HandlerFunc{"/api/v1/namespaces/ml/pods/worker-1": replies(late)})
	batch := new(batchv1.Job)
	batch.Annotations = map[string]string{layout.AnnotationJob: `{"version": 1, "id": "abc", "roles": [{"name": "worker", "count": 2}]}`}
	v, err := c.newView(kinds.BatchObject(batch), view.NoTrial)
	if err != nil {
		t.Fatal(err)
	}
	v.SetPods([]*corev1.Pod{chief, early})
	if err := c.loadRecords(t.Context(), v); err != nil {
		t.Fatal(err)
	}
	return v.Status()
}

func TestAWorkerThatItsNodeReportsLateIsNotTakenForStopped(t *testing.T) {
	success := job.Attempt{State: job.Succeeded}
	status := statusWithLateWorker(t, recordedPod(0, success), workerPod(1), recordedPod(1, success))
	if worker := status.Replicas[1]; worker.State != job.Succeeded {
		t.Errorf("the worker is %+v, want it to have succeeded", worker)
	}
}

func TestAnEvictionThatIsReportedLateIsNotTakenForALoss(t *testing.T) {
	killed := corev1.ContainerStateTerminated{ExitCode: 137}
	evicted := terminated(workerPod(1), killed)
	evicted.Status.Phase = corev1.PodFailed
	evicted.Status.Reason = "Evicted"
	evicted.Status.Message = "Pod ephemeral local storage usage exceeds the total limit of containers 30Mi."
	chief := recordedPod(0, job.Attempt{State: job.Failed, Reason: job.ReasonLost})
	for name, early := range map[string]*corev1.Pod{"running": workerPod(1), "killed": terminated(workerPod(1), killed)} {
		if status := statusWithLateWorker(t, chief, early, evicted); status.Reason != job.ReasonDiskFull {
			t.Errorf("with the worker first seen as %s, the job's reason is %q", name, status.Reason)
		}
	}
}
