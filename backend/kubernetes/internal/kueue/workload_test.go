package kueue

import (
	"encoding/json"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAWorkloadReplacedInTheSameSecondIsNotTheNewest(t *testing.T) {
	made := func(name string) *Workload {
		return &Workload{ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.Unix(100, 0)}}
	}
	current := made("a")
	finished := made("b")
	deleted := made("c")
	finished.Status.Conditions = []metav1.Condition{{Type: "Finished", Status: metav1.ConditionTrue}}
	deleted.DeletionTimestamp = &deleted.CreationTimestamp
	for _, all := range [][]*Workload{{current, finished, deleted}, {finished, deleted, current}, {deleted, current, finished}} {
		if got := newestWorkload(all); got != current {
			t.Errorf("got %s, want %s", got.Name, current.Name)
		}
	}
}

func TestTheDemandIsWhatKueueCounts(t *testing.T) {
	var w Workload
	if err := json.Unmarshal([]byte(`{"spec": {"podSets": [{"name": "main", "count": 4, "minCount": 2,
"template": {"spec": {"containers": [{"resources": {"limits": {"cpu": "2"}}}]}}}]},
"status": {"resourceRequests": [{"name": "main", "resources": {"cpu": "2"}}]}}`), &w); err != nil {
		t.Fatal(err)
	}
	if got := w.demand()["cpu"]; got != 1 {
		t.Errorf("two pods of half a CPU need %v", got)
	}
}
