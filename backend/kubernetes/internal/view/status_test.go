package view

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/stintml/stint/backend/kubernetes/internal/kinds"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/internal/base/merge"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// The times in these tests.
var (
	podStart  = time.Unix(100, 0).UTC()
	podEnd    = time.Unix(200, 0).UTC()
	jobEnd    = time.Unix(300, 0).UTC()
	cancelled = time.Unix(400, 0).UTC()
)

const cancelMark = `{"time": "1970-01-01T00:06:40Z", "reason": "by the user"}`

func podIn(state corev1.ContainerState) *corev1.Pod {
	pod := &corev1.Pod{Spec: corev1.PodSpec{NodeName: "n", Containers: []corev1.Container{{Name: layout.MainContainer}}}}
	pod.Annotations = map[string]string{layout.AnnotationFirstRank: "0", batchv1.JobCompletionIndexAnnotation: "0"}
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: layout.MainContainer, State: state}}
	return pod
}

func runningPod() *corev1.Pod {
	return podIn(corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(podStart)}})
}

func endedPod(code int32, reason, message string) *corev1.Pod {
	return podIn(corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
		ExitCode: code, Reason: reason, Message: message, StartedAt: metav1.NewTime(podStart), FinishedAt: metav1.NewTime(podEnd),
	}})
}

// outcome is how an attempt ended.
type outcome struct {
	state   job.State
	reason  job.Reason
	message string
	code    *int
}

var (
	running   = outcome{state: job.Running}
	succeeded = outcome{job.Succeeded, "", "", new(0)}
	failed    = outcome{job.Failed, job.ReasonError, "exit 3", new(3)}
	lost      = outcome{job.Failed, job.ReasonLost, "a peer went away", nil}
	preempted = outcome{job.Failed, job.ReasonPreempted, "evicted", nil}
)

func (o outcome) replica() job.Replica {
	return job.Replica{Name: "main-0", Role: job.RoleMain, Node: "n", State: o.state, Reason: o.reason, ExitCode: o.code}
}

// attempt returns an attempt of one replica.
func (o outcome) attempt(number int) job.Attempt {
	a := job.Attempt{Number: number, State: o.state, Reason: o.reason, Message: o.message, ExitCode: o.code, StartedAt: &podStart, Replicas: []job.Replica{o.replica()}}
	if o.state.Final() {
		a.FinishedAt = &podEnd
	}
	if o.state == job.Failed {
		a.FirstFailure = "main-0"
	}
	return a
}

// record returns what an agent writes in its first attempt. It asks for another only after a preemption.
func (o outcome) record(files int) jobdir.Record {
	a := o.attempt(1)
	record := jobdir.Record{Version: 1, Job: "abc", Attempt: 1, Replica: o.replica(), StartedAt: a.StartedAt, FinishedAt: a.FinishedAt, ResultFiles: files}
	if o.state.Final() {
		record.Verdict = &jobdir.Verdict{Attempt: a, Again: o.reason == job.ReasonPreempted}
	}
	return record
}

func (o outcome) pod(files int) *corev1.Pod {
	text, _ := json.Marshal(o.record(files))
	return endedPod(0, "", string(text))
}

// after returns the status of a job that ended as its last attempt did, with changes.
func after(change func(*job.Status), outcomes ...outcome) job.Status {
	var s job.Status
	for i, o := range outcomes {
		a := o.attempt(i + 1)
		s = job.Status{State: a.State, Reason: a.Reason, Message: a.Message, ExitCode: a.ExitCode, StartedAt: a.StartedAt, FinishedAt: a.FinishedAt,
			Attempt: a.Number, Attempts: append(s.Attempts, a), Replicas: a.Replicas}
	}
	if change != nil {
		change(&s)
	}
	return s
}

func requeued(s *job.Status) {
	s.State = job.Queued
	s.ExitCode = nil
	s.FinishedAt = nil
}

func unpulled(s *job.Status) { s.Unpulled = true }

// scene is what the cluster shows of a job of one replica, and the status that this must give.
type scene struct {
	kind, storage    string
	noAgent, deleted bool
	progress         kinds.Progress
	marks            map[string]string
	pods             []*corev1.Pod
	// logged is in the log of the first pod.
	logged, stored []jobdir.Record
	want           job.Status
}

func (s scene) view(t *testing.T, trials int) *Job {
	t.Helper()
	batch := new(batchv1.Job)
	batch.Annotations = merge.Maps(s.marks)
	if !s.noAgent {
		batch.Annotations[layout.AnnotationJob] = fmt.Sprintf(`{"version": 1, "id": "abc", "storage": %q, "trials": %d, "roles": [{"name": "main", "count": 1}]}`, s.storage, trials)
	}
	o := kinds.BatchObject(batch)
	var err error
	if s.deleted {
		o, err = kinds.DeletedObject(batch.ObjectMeta, &layout.Receipt{ID: "abc", Storage: "s3://b/p", Trials: trials})
	}
	if err != nil {
		t.Fatal(err)
	}
	v, err := Of(o, NoTrial)
	if err != nil {
		t.Fatal(err)
	}
	for i, pod := range s.pods {
		pod.Name = fmt.Sprint("p", i)
		pod.UID = types.UID(pod.Name)
		pod.CreationTimestamp = metav1.Unix(int64(i), 0)
		if s.noAgent {
			pod.Annotations = nil
		}
	}
	v.SetPods(s.pods)
	if s.logged != nil {
		v.Logged = map[types.UID][]jobdir.Record{"p0": s.logged}
	}
	v.Stored = s.stored
	v.Progress = s.progress
	v.Kind, err = kinds.Named(s.kind)
	if err != nil {
		t.Fatal(err)
	}
	return v
}

// onlyState leaves out the fields of a status that name the job.
var onlyState = cmpopts.IgnoreFields(job.Status{}, "ID", "Name", "Kind", "BackendID", "CreatedAt", "Foreign")

func TestStatus(t *testing.T) {
	var (
		jobFailed    = kinds.Progress{State: job.Failed, Reason: job.ReasonError, Message: "backoff limit", Finished: &jobEnd}
		jobSucceeded = kinds.Progress{State: job.Succeeded, Finished: &jobEnd}
		cancel       = map[string]string{layout.AnnotationCancelled: cancelMark}
		outOfMemory  = outcome{job.Failed, job.ReasonOutOfMemory, "pod p0 used more memory than its limit", new(137)}
	)
	pods := func(pods ...*corev1.Pod) []*corev1.Pod { return pods }
	stored := func(o outcome) []jobdir.Record { return []jobdir.Record{o.record(1)} }
	waiting := func(reason string) *corev1.Pod {
		return podIn(corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: "no such key"}})
	}
	cancelledLater := func(message string, at time.Time, unpulled bool) func(*job.Status) {
		return func(s *job.Status) {
			s.State = job.Cancelled
			s.Reason = job.ReasonCancelled
			s.Message = message
			s.FinishedAt = &at
			s.Unpulled = unpulled
		}
	}
	for name, test := range map[string]scene{
		"no pod yet":         {want: job.Status{State: job.Queued}},
		"suspended":          {progress: kinds.Progress{Suspended: true}, want: job.Status{State: job.Held}},
		"its pod has a node": {pods: pods(waiting("ContainerCreating")), want: job.Status{State: job.Starting}},
		"its container cannot start": {pods: pods(waiting("ConfigError")),
			want: job.Status{State: job.Starting, Reason: "ConfigError", Message: "container main of pod p0 cannot start: no such key"}},
		"running":                              {pods: pods(runningPod()), want: after(nil, running)},
		"the agent is ahead of the controller": {pods: pods(failed.pod(0)), want: after(nil, failed)},
		"with no storage, each pod counts attempts from 1": {pods: pods(preempted.pod(0), preempted.pod(0)), want: after(requeued, preempted, preempted)},
		"with storage, pods share the count":               {storage: "s3://b", pods: pods(preempted.pod(0), preempted.pod(0)), want: after(requeued, preempted)},
		"waiting to retry in the same pod":                 {pods: pods(runningPod()), logged: stored(preempted), want: after(requeued, preempted)},
		"files in storage":                                 {storage: "s3://b", progress: jobSucceeded, pods: pods(succeeded.pod(1)), want: after(unpulled, succeeded)},
		"files that went with their pod": {progress: jobSucceeded, pods: pods(succeeded.pod(1)),
			want: after(func(s *job.Status) { s.Warnings = []string{filesLost} }, succeeded)},

		"the whole container ran out of memory": {progress: jobFailed, pods: pods(endedPod(137, "OOMKilled", "")), want: after(nil, outOfMemory)},
		"and may yet be replaced":               {pods: pods(endedPod(137, "OOMKilled", "")), want: after(requeued, outOfMemory)},
		"and was replaced":                      {pods: pods(endedPod(137, "OOMKilled", ""), succeeded.pod(0)), want: after(nil, outOfMemory, succeeded)},
		"the image has no gzip": {progress: jobFailed, pods: pods(endedPod(127, "", "sh: gzip: not found\n")),
			want: after(nil, outcome{job.Failed, job.ReasonSetupFailed, "stint's agent could not start in pod p0 (code 127): sh: gzip: not found", nil})},
		"the image has no sh": {progress: jobFailed, pods: pods(endedPod(128, "StartError", "no sh")),
			want: after(nil, outcome{job.Failed, job.ReasonCannotStart, "the image needs sh, cat, gzip and chmod to start stint's agent: no sh", new(127)})},
		"it failed and its pods are gone": {progress: jobFailed,
			want: job.Status{State: job.Failed, Reason: job.ReasonLost, Message: "its pod is gone, with the record of how it ended", FinishedAt: &jobEnd}},
		"it succeeded and its pods are gone": {progress: jobSucceeded, want: job.Status{State: job.Succeeded, ExitCode: new(0), Attempt: 1, FinishedAt: &jobEnd}},

		"cancelled before it ran":                 {marks: cancel, want: job.Status{State: job.Cancelled, Reason: job.ReasonCancelled, Message: "by the user", FinishedAt: &cancelled}},
		"cancelled, and still running":            {marks: cancel, pods: pods(runningPod()), want: after(nil, running)},
		"cancelled between attempts":              {marks: cancel, pods: pods(preempted.pod(0)), want: after(cancelledLater("by the user", cancelled, false), preempted)},
		"cancelled after its retries had run out": {marks: cancel, pods: pods(lost.pod(0)), want: after(nil, lost)},
		"cancelled, and its agent was killed": {marks: cancel, pods: pods(endedPod(137, "OOMKilled", "")), logged: stored(running),
			want: after(func(s *job.Status) {
				cancelledLater("by the user", cancelled, false)(s)
				s.ExitCode = nil
				s.Replicas[0] = outOfMemory.replica()
			}, outcome{job.Cancelled, job.ReasonCancelled, "by the user", new(137)})},
		"cancelled too late": {marks: cancel, pods: pods(failed.pod(0)), want: after(nil, failed)},

		"HyperPod has yet to decide": {kind: "hyperpod", pods: pods(succeeded.pod(0)), want: after(func(s *job.Status) { s.Replicas[0] = succeeded.replica() }, running)},
		"HyperPod overrules a launcher that exited with 0": {kind: "hyperpod", progress: jobFailed, pods: pods(succeeded.pod(0)),
			want: after(func(s *job.Status) {
				s.Replicas[0] = succeeded.replica()
				s.Attempts[0].FirstFailure = ""
			}, outcome{job.Failed, job.ReasonError, "backoff limit", nil})},

		"no agent, waiting": {noAgent: true, pods: pods(waiting("ContainerCreating")), want: job.Status{State: job.Starting, Replicas: []job.Replica{outcome{state: job.Starting}.replica()}}},
		"no agent, running": {noAgent: true, pods: pods(runningPod()), want: after(nil, running)},
		"no agent, failed": {noAgent: true, progress: jobFailed, pods: pods(endedPod(3, "", "")), want: after(func(s *job.Status) {
			s.FinishedAt = &jobEnd
			s.Attempts[0].FinishedAt = &jobEnd
		}, outcome{job.Failed, job.ReasonError, "backoff limit", new(3)})},

		"deleted after its end":                {deleted: true, stored: stored(succeeded), want: after(unpulled, succeeded)},
		"deleted after a pull":                 {deleted: true, stored: stored(succeeded), marks: map[string]string{layout.AnnotationPulled: "true"}, want: after(nil, succeeded)},
		"deleted while it ran":                 {deleted: true, stored: stored(preempted), want: after(cancelledLater("it was deleted from the cluster before it had ended", podEnd, true), preempted)},
		"deleted, and its pod is still saving": {deleted: true, stored: stored(running), pods: pods(runningPod()), want: after(nil, running)},
		"deleted before it ran":                {deleted: true, want: job.Status{State: job.Unknown, Message: "it was deleted from the cluster, and left no record in storage"}},
		"deleted after a cancel":               {deleted: true, marks: cancel, want: job.Status{State: job.Cancelled, Reason: job.ReasonCancelled, Message: "by the user", FinishedAt: &cancelled}},
	} {
		t.Run(name, func(t *testing.T) {
			v := test.view(t, 0)
			got := v.Status()
			if diff := cmp.Diff(&test.want, got, onlyState); diff != "" {
				t.Errorf("(-want +got)\n%s", diff)
			}
			// A list shows a deleted job that has ended from its summary, which has no attempts.
			var summarized *job.Status
			if test.deleted && test.want.State.Final() {
				summarized = &test.want
				summarized.Attempts = nil
			}
			v.Annotations[layout.AnnotationSummary] = v.SummaryToSave(*got)
			if diff := cmp.Diff(summarized, Summary(&v.ObjectMeta), onlyState); diff != "" {
				t.Errorf("the summary (-want +got)\n%s", diff)
			}
		})
	}
}

func TestTheTrialsOfADeletedSweepAreReadFromStorage(t *testing.T) {
	records := []jobdir.Record{succeeded.record(1), failed.record(1)}
	for i := range records {
		records[i].Job = job.TrialID("abc", i)
	}
	v := scene{deleted: true, stored: records, marks: map[string]string{layout.TrialKey(layout.AnnotationPulled, 0): "true"}}.view(t, 2)
	if diff := cmp.Diff([]job.Status{after(nil, succeeded), after(unpulled, failed)}, v.Trials(), onlyState); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
	if sweep := v.Status(); sweep.State != job.Failed || !sweep.Unpulled {
		t.Errorf("the sweep is %+v", sweep)
	}
}

func TestATrialStaysCancelledWhenAPodStartsForIt(t *testing.T) {
	runs := after(nil, running)
	stays := job.Status{State: job.Cancelled, Reason: job.ReasonCancelled, FinishedAt: new(time.Time)}
	for name, test := range map[string]struct {
		key, mark string
		// want has two trials, both of which have a running pod.
		want []job.Status
	}{
		"the sweep was cancelled while trial 0 ran": {layout.AnnotationCancelled, `{"running": "0"}`, []job.Status{runs, stays}},
		"the sweep was cancelled while none ran":    {layout.AnnotationCancelled, `{"running": ""}`, []job.Status{stays, stays}},
		"trial 1 was cancelled while it waited":     {layout.TrialKey(layout.AnnotationCancelled, 1), `{"running": ""}`, []job.Status{runs, stays}},
		"it is not yet known which ran":             {layout.AnnotationCancelled, `{}`, []job.Status{runs, runs}},
	} {
		pods := []*corev1.Pod{runningPod(), runningPod()}
		pods[1].Annotations[batchv1.JobCompletionIndexAnnotation] = "1"
		v := scene{pods: pods, marks: map[string]string{test.key: test.mark}}.view(t, 2)
		if diff := cmp.Diff(test.want, v.Trials(), onlyState); diff != "" {
			t.Errorf("%s (-want +got)\n%s", name, diff)
		}
	}
}
