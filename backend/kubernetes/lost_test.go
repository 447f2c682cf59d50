package kubernetes

import (
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kinds"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/job"
)

func TestALostPodIsReleasedBeforeItsEvictionOnlyIfItIsOfNoMoreUse(t *testing.T) {
	for name, c := range map[string]struct {
		status job.Status
		want   bool
	}{
		"the job has ended":   {job.Status{State: job.Failed}, true},
		"the job runs":        {job.Status{State: job.Running}, false},
		"the pod holds files": {job.Status{State: job.Failed, Unpulled: true}, false},
	} {
		released := make(chan struct{}, 1)
		cluster := stubServer(t, map[string]http.HandlerFunc{
			"PATCH /api/v1/namespaces/ml/pods/peer/status": func(http.ResponseWriter, *http.Request) { released <- struct{}{} },
		})
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "peer", Namespace: "ml"}, Status: corev1.PodStatus{
			Phase:      corev1.PodRunning,
			Conditions: []corev1.PodCondition{{Type: corev1.ContainersReady, Status: corev1.ConditionTrue}, {Type: corev1.PodReady, Status: corev1.ConditionFalse}},
		}}
		v := &view.Job{Object: new(kinds.Object), Trial: view.NoTrial, Record: &layout.JobRecord{AgentsStay: true}, Pods: []*view.Pod{{Pod: kube.Pod{Pod: pod}}}}
		cluster.releaseLostPods(t.Context(), v, &c.status)
		if got := len(released) > 0; got != c.want {
			t.Errorf("%s: released is %t", name, got)
		}
	}
}
