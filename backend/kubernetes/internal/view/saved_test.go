package view

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/stintml/stint/internal/protocol/jobdir"
)

func TestTheAttemptOfALivingPodIsCountedOnce(t *testing.T) {
	v := scene{pods: []*corev1.Pod{preempted.pod(0), runningPod()}}.view(t, 0)
	v.Logged = map[types.UID][]jobdir.Record{v.Pods[1].UID: {preempted.record(0)}}
	for range 3 {
		status, h := v.StatusAndHistory()
		if len(status.Attempts) != 2 {
			t.Fatalf("two pods with one attempt each give %d", len(status.Attempts))
		}
		if saved, _ := v.HistoryToSave(status, h); saved != nil {
			v.Recall(saved)
		}
	}
}
