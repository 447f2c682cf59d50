package jobdir

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stintml/stint/job"
)

func TestMetricsSpanAttemptsAndReplicas(t *testing.T) {
	type (
		values = map[string]float64
		ranges = map[string]job.Range
	)
	var status job.Status
	AddMetrics(&status, []Record{{
		Metrics:      values{"loss": 3, "early": 1, "diverges": 1, "abridged": 1},
		MetricRanges: ranges{"loss": {Min: 2, Max: 9}, "early": {Min: 1, Max: 1}, "diverges": {Min: 1, Max: 1}},
	}})
	AddMetrics(&status, []Record{
		{
			Replica:      job.Replica{Rank: 1},
			Metrics:      values{"loss": 0, "val_acc": 7},
			MetricRanges: ranges{"loss": {}, "val_acc": {Min: 6, Max: 8}},
		},
		{
			Metrics:      values{"loss": 4, "abridged": 2},
			MetricRanges: ranges{"loss": {Min: 4, Max: 5}, "diverges": {Min: 2, Max: 2}, "abridged": {Min: 2, Max: 2}},
		},
	})
	want := job.Status{
		Metrics:      values{"loss": 4, "early": 1, "val_acc": 7, "abridged": 2},
		MetricRanges: ranges{"loss": {Min: 2, Max: 9}, "early": {Min: 1, Max: 1}, "val_acc": {Min: 6, Max: 8}, "diverges": {Min: 1, Max: 2}},
	}
	if diff := cmp.Diff(want, status); diff != "" {
		t.Error(diff)
	}
}
