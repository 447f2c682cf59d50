package view

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kinds"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

func TestStorageTellsHowADeletedJobEnded(t *testing.T) {
	running := func(id string) jobdir.Record {
		return jobdir.Record{Job: id, Attempt: 1, Replica: job.Replica{Name: "main-0", State: job.Running}}
	}
	ended := func(id string, state job.State, reason job.Reason) jobdir.Record {
		record := running(id)
		record.State = state
		record.ResultFiles = 1
		record.Counted = true
		record.Verdict = &jobdir.Verdict{Attempt: job.Attempt{State: state, Reason: reason}, Again: reason == job.ReasonPreempted}
		return record
	}
	saving := endedPod(corev1.ContainerStateTerminated{})
	saving.Status.ContainerStatuses[0].State = corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
	for name, test := range map[string]struct {
		trials int
		marks  map[string]string
		stored []jobdir.Record
		pods   []*corev1.Pod
		// want is the state, the reason and whether there are files to pull.
		want string
	}{
		"after its end":          {stored: []jobdir.Record{ended("abc", job.Succeeded, "")}, want: "succeeded  true"},
		"after a pull":           {stored: []jobdir.Record{ended("abc", job.Succeeded, "")}, marks: map[string]string{layout.AnnotationPulled: "true"}, want: "succeeded  false"},
		"while it ran":           {stored: []jobdir.Record{ended("abc", job.Failed, job.ReasonPreempted)}, want: "cancelled Cancelled true"},
		"and its pod is leaving": {stored: []jobdir.Record{running("abc")}, pods: []*corev1.Pod{saving}, want: "running  false"},
		"before it ran":          {want: "unknown  false"},
		"after a cancel":         {marks: map[string]string{layout.AnnotationCancelled: "{}"}, want: "cancelled Cancelled false"},
		"a sweep, half pulled": {trials: 2, stored: []jobdir.Record{ended("abc.0", job.Succeeded, ""), ended("abc.1", job.Failed, job.ReasonError)},
			marks: map[string]string{layout.TrialKey(layout.AnnotationPulled, 0): "true"}, want: "failed Error true"},
	} {
		t.Run(name, func(t *testing.T) {
			o, err := kinds.DeletedObject(metav1.ObjectMeta{Annotations: test.marks}, &layout.Receipt{ID: "abc", Storage: "s3://b/p", Trials: test.trials})
			if err != nil {
				t.Fatal(err)
			}
			v, err := Of(o, NoTrial)
			if err != nil {
				t.Fatal(err)
			}
			v.Stored = test.stored
			v.SetPods(test.pods)
			tell := func(s *job.Status) string { return fmt.Sprint(s.State, " ", s.Reason, " ", s.Unpulled) }
			status := v.Status()
			if got := tell(status); got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
			// Only an ended job is summed up for the next list.
			o.Annotations[layout.AnnotationSummary] = v.SummaryToSave(*status)
			if listed := Summary(&o.ObjectMeta); (listed != nil) != status.State.Final() || listed != nil && tell(listed) != test.want {
				t.Errorf("the summary is %+v", listed)
			}
		})
	}
}
