package jobdir

import (
	"fmt"
	"testing"
	"time"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// worker returns a record that, if it is final, ended at the given second.
func worker(rank int, state job.State, reason job.Reason, second int64) Record {
	r := Record{Job: id, Attempt: 1, Replica: job.Replica{Name: fmt.Sprint("worker-", rank), Rank: rank, State: state, Reason: reason}}
	if state.Final() {
		r.FinishedAt = new(time.Unix(second, 0))
	}
	return r
}

func withVerdict(r Record, again bool) Record {
	r.Verdict = &Verdict{Attempt: job.Attempt{State: r.State, Reason: r.Reason, FirstFailure: r.Name}, Again: again}
	return r
}

func TestFold(t *testing.T) {
	spec := &job.Spec{Nodes: job.Nodes{Min: 2, Max: 2}}
	for name, c := range map[string]struct {
		records []Record
		over    bool
		want    string
	}{
		"one has started": {[]Record{worker(1, job.Starting, "", 0)}, false, "starting   [queued starting]"},
		"all have ended, and the verdict may still come": {
			[]Record{worker(0, job.Succeeded, "", 1), worker(1, job.Succeeded, "", 1)}, false, "running   [succeeded succeeded]"},
		"all succeeded": {[]Record{worker(0, job.Succeeded, "", 1), worker(1, job.Succeeded, "", 1)}, true, "succeeded   [succeeded succeeded]"},
		"the first failure by time": {
			[]Record{worker(0, job.Failed, job.ReasonError, 2), worker(1, job.Failed, job.ReasonOutOfMemory, 1)}, true, "failed OutOfMemory worker-1 [failed failed]"},
		"a stopped one never wins": {
			[]Record{worker(0, job.Failed, job.ReasonStopped, 1), worker(1, job.Failed, job.ReasonError, 2)}, true, "failed Error worker-1 [failed failed]"},
		"the silent one is blamed": {
			[]Record{worker(0, job.Running, "", 0), worker(1, job.Failed, job.ReasonLost, 1)}, true, "failed Lost worker-0 [failed failed]"},
		"success is not guessed": {[]Record{worker(0, job.Succeeded, "", 1)}, true, "failed Lost worker-1 [succeeded failed]"},
		"the verdict decides": {
			[]Record{withVerdict(worker(0, job.Failed, job.ReasonHung, 2), false), worker(1, job.Running, "", 0)}, false, "failed Hung worker-0 [failed cancelled]"},
	} {
		a := Fold(spec, 1, c.records, c.over)
		if got := fmt.Sprint(a.State, " ", a.Reason, " ", a.FirstFailure, " ", []job.State{a.Replicas[0].State, a.Replicas[1].State}); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestApplyThroughAJobsLife(t *testing.T) {
	store := storage.NewDir(t.TempDir())
	reader := Reader{Store: store}
	want := func(over bool, want string) {
		t.Helper()
		s := job.Status{ID: id, State: job.Held}
		records, err := reader.AllRecords(t.Context(), id)
		check(t, err)
		Apply(&s, records, over)
		if got := fmt.Sprint(s.State, " ", s.Attempt, " ", len(s.Attempts), " ", s.Unpulled); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	want(false, "held 0 0 false")
	check(t, WriteRecord(t.Context(), store, new(withVerdict(worker(0, job.Failed, job.ReasonError, 1), true))))
	want(false, "queued 1 1 false")
	want(true, "failed 1 1 false")
	second := withVerdict(worker(0, job.Succeeded, "", 2), false)
	second.Attempt = 2
	second.ResultFiles = 1
	check(t, WriteRecord(t.Context(), store, &second))
	want(false, "succeeded 2 2 true")
	check(t, reader.MarkPulled(t.Context(), id, nil))
	if pulled, err := reader.Pulled(t.Context(), id); !pulled {
		t.Errorf("the job is not marked as pulled: %v", err)
	}
}

func TestStopAppliesToItsAttemptAndToTrials(t *testing.T) {
	store := storage.NewDir(t.TempDir())
	check(t, WriteStop(t.Context(), store, "sweep.1", Stop{Attempt: 2, Reason: job.ReasonPreempted}))
	if stop, err := ReadStop(t.Context(), store, "sweep.1", 3); stop != nil || err != nil {
		t.Errorf("another attempt got %+v, %v", stop, err)
	}
	check(t, WriteStop(t.Context(), store, "sweep", Stop{Reason: job.ReasonCancelled}))
	for attempt, want := range map[int]job.Reason{2: job.ReasonPreempted, 3: job.ReasonCancelled} {
		if stop, err := ReadStop(t.Context(), store, "sweep.1", attempt); stop == nil || stop.Reason != want {
			t.Errorf("attempt %d got %+v, %v", attempt, stop, err)
		}
	}
}
