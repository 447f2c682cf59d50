package kubernetes

import (
	"net/http"
	"path"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/driver"
)

func TestAnOldOrphanedRuntimeAndAHelperThatNeverStartedAreCollected(t *testing.T) {
	const runtimes = "/apis/trainer.kubeflow.org/v1alpha1/namespaces/ml/trainingruntimes"
	item := func(name, label, value string, age time.Duration) map[string]any {
		return map[string]any{"metadata": metav1.ObjectMeta{Name: name, Labels: map[string]string{label: value}, CreationTimestamp: metav1.NewTime(time.Now().Add(-age))}}
	}
	list := func(items ...any) http.HandlerFunc { return replies(map[string]any{"items": items}) }
	removed := make(chan string, 10)
	c := stubServer(t, map[string]http.HandlerFunc{
		"GET /apis":                             replies(`{"items": [{"metadata": {"name": "trainer.kubeflow.org"}, "versions": [{"version": "v1alpha1", "resources": [{"resource": "trainingruntimes"}]}]}]}`),
		"GET /apis/batch/v1/namespaces/ml/jobs": list(),
		"GET /api/v1/namespaces/ml/configmaps":  list(),
		"GET /api/v1/namespaces/ml/pods":        list(item("stuck", layout.LabelPart, layout.PartHelper, 2*time.Hour), item("starting", layout.LabelPart, layout.PartHelper, 0)),
		"GET " + runtimes:                       list(item("old", layout.LabelSubmission, "old", 2*time.Hour), item("new", layout.LabelSubmission, "new", 0)),
		"DELETE /":                              func(_ http.ResponseWriter, r *http.Request) { removed <- path.Base(r.URL.Path) },
	})
	_, _, err := c.Prune(t.Context(), driver.PruneOptions{})
	close(removed)
	var got []string
	for name := range removed {
		got = append(got, name)
	}
	if err != nil || !slices.Equal(got, []string{"stuck", "old"}) {
		t.Errorf("removed %q, %v", got, err)
	}
}
