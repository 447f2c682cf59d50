package view

import (
	"encoding/json"
	"fmt"
	"math/bits"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/stintml/stint/backend/kubernetes/internal/kinds"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

func endedPod(end corev1.ContainerStateTerminated) *corev1.Pod {
	end.StartedAt = metav1.Unix(100, 0)
	pod := &corev1.Pod{Spec: corev1.PodSpec{NodeName: "n", Containers: []corev1.Container{{Name: layout.MainContainer}}}}
	pod.Annotations = map[string]string{layout.AnnotationFirstRank: "0", batchv1.JobCompletionIndexAnnotation: "0"}
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: layout.MainContainer, State: corev1.ContainerState{Terminated: &end}}}
	return pod
}

func podWithVerdict(attempt job.Attempt, again bool) *corev1.Pod {
	text, _ := json.Marshal(jobdir.Record{Version: 1, Attempt: 1, Replica: job.Replica{Name: "main-0", State: attempt.State}, Verdict: &jobdir.Verdict{Attempt: attempt, Again: again}})
	return endedPod(corev1.ContainerStateTerminated{Message: string(text)})
}

func TestThePodsTellWhatTheAgentCouldNot(t *testing.T) {
	failed := batchv1.JobStatus{Conditions: []batchv1.JobCondition{{Type: batchv1.JobFailed, Status: corev1.ConditionTrue}}}
	preempted := job.Attempt{State: job.Failed, Reason: job.ReasonPreempted}
	killed := corev1.ContainerStateTerminated{ExitCode: 137, Reason: "OOMKilled"}
	for name, test := range map[string]struct {
		job  batchv1.JobStatus
		pods []*corev1.Pod
		// want is the state, reason, exit status and attempt, and then part of the message.
		want, message string
	}{
		"the whole container ran out of memory": {failed, []*corev1.Pod{endedPod(killed)}, "failed OutOfMemory 137 1", "more memory than its limit"},
		"and may yet be replaced":               {batchv1.JobStatus{}, []*corev1.Pod{endedPod(killed)}, "queued OutOfMemory 125 1", ""},
		"and was replaced": {batchv1.JobStatus{}, []*corev1.Pod{endedPod(killed), podWithVerdict(job.Attempt{State: job.Succeeded}, false)},
			"succeeded  0 2", ""},
		"the image has no gzip": {failed, []*corev1.Pod{endedPod(corev1.ContainerStateTerminated{ExitCode: 127, Message: "sh: gzip: not found\n"})},
			"failed SetupFailed 125 1", "gzip: not found"},
		"the image has no sh": {failed, []*corev1.Pod{endedPod(corev1.ContainerStateTerminated{ExitCode: 128, Reason: "StartError"})},
			"failed CannotStart 127 1", "needs sh"},
		"the pods are gone": {failed, nil, "failed Lost 125 0", "its pod is gone"},
		"each pod counted from 1": {batchv1.JobStatus{}, []*corev1.Pod{podWithVerdict(preempted, true), podWithVerdict(preempted, true)},
			"queued Preempted 125 2", ""},
	} {
		t.Run(name, func(t *testing.T) {
			batch := &batchv1.Job{Status: test.job}
			batch.Annotations = map[string]string{layout.AnnotationJob: `{"version": 1, "id": "abc", "roles": [{"name": "main", "count": 1}]}`}
			v, err := Of(kinds.BatchObject(batch), NoTrial)
			if err != nil {
				t.Fatal(err)
			}
			for i, pod := range test.pods {
				pod.UID = types.UID(fmt.Sprint(i))
				pod.CreationTimestamp = metav1.Unix(int64(i), 0)
			}
			v.SetPods(test.pods)
			s := v.Status()
			if got := fmt.Sprint(s.State, " ", s.Reason, " ", s.ExitStatus(), s.Attempt); got != test.want || !strings.Contains(s.Message, test.message) {
				t.Errorf("got %q (%s), want %q (%s)", got, s.Message, test.want, test.message)
			}
		})
	}
}

func TestATrialStaysCancelledWhenAPodStartsForIt(t *testing.T) {
	for name, test := range map[string]struct {
		key, mark string
		// want is the state and attempt of each of two trials, both of which have a running pod.
		want string
	}{
		"the sweep was cancelled while trial 0 ran": {layout.AnnotationCancelled, `{"running": "0"}`, "[running 1 cancelled 0]"},
		"the sweep was cancelled while none ran":    {layout.AnnotationCancelled, `{"running": ""}`, "[cancelled 0 cancelled 0]"},
		"trial 1 was cancelled while it waited":     {layout.TrialKey(layout.AnnotationCancelled, 1), `{"running": ""}`, "[running 1 cancelled 0]"},
		"it is not yet known which ran":             {layout.AnnotationCancelled, `{}`, "[running 1 running 1]"},
	} {
		t.Run(name, func(t *testing.T) {
			batch := new(batchv1.Job)
			batch.Annotations = map[string]string{
				layout.AnnotationJob: `{"version": 1, "id": "abc", "trials": 2, "roles": [{"name": "main", "count": 1}]}`,
				test.key:             test.mark,
			}
			v, err := Of(kinds.BatchObject(batch), NoTrial)
			if err != nil {
				t.Fatal(err)
			}
			var pods []*corev1.Pod
			for _, index := range []string{"0", "1"} {
				pod := endedPod(corev1.ContainerStateTerminated{})
				pod.UID = types.UID(index)
				pod.Annotations[batchv1.JobCompletionIndexAnnotation] = index
				pod.Status.ContainerStatuses[0].State = corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
				pods = append(pods, pod)
			}
			v.SetPods(pods)
			var got []any
			for _, trial := range v.Trials() {
				got = append(got, trial.State, trial.Attempt)
			}
			if fmt.Sprint(got) != test.want {
				t.Errorf("got %v, want %s", got, test.want)
			}
		})
	}
}

func FuzzParseIndexes(f *testing.F) {
	f.Add("1,3-5,9", uint64(0b1000111010))
	f.Fuzz(func(t *testing.T, text string, ended uint64) {
		parseIndexes(text).has(len(text))
		var spans []string
		for i := 0; i < 64; i++ {
			if run := bits.TrailingZeros64(^(ended >> i)); run > 0 {
				spans = append(spans, strings.TrimSuffix(fmt.Sprintf("%d-%d", i, i+run-1), fmt.Sprintf("-%d", i)))
				i += run
			}
		}
		for i := range 65 {
			if text := strings.Join(spans, ","); parseIndexes(text).has(i) != (ended>>i&1 == 1) {
				t.Errorf("wrong about %d in %s", i, text)
			}
		}
	})
}
