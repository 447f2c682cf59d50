package lifecycle

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

type testRecord struct{ BaseRecord }

func (testRecord) MayHaveSecrets() bool { return true }

// testStore can be full or read-only, or lose the reply to the creation of a file.
type testStore struct {
	*storage.Dir
	losesReply bool
	readOnly   bool
	full       bool
}

func (s *testStore) Put(ctx context.Context, name string, content io.Reader) error {
	if s.full {
		return syscall.ENOSPC
	}
	return s.Dir.Put(ctx, name, content)
}

func (s *testStore) URI(name string) string { return "test:" + name }

func (s *testStore) Create(ctx context.Context, name string, data []byte) error {
	if err := s.Dir.Create(ctx, name, data); err != nil || !s.losesReply {
		return err
	}
	return job.ErrUnavailable
}

// site is a target whose scheduler runs nothing, and says what a test tells it to.
type site struct {
	*testing.T
	Jobs[testRecord]
	store   *testStore
	reports map[string]Report
	// refuses is the ID of a run that cannot be launched.
	refuses   string
	forgetErr error
	stopped   []string
}

func newSite(t *testing.T) *site {
	s := &site{T: t, store: &testStore{Dir: storage.NewDir(t.TempDir())}, reports: map[string]Report{}}
	s.Jobs = Jobs[testRecord]{
		Target: "here", Scheduler: s,
		OpenStore:  func(context.Context) (Store, error) { return s.store, nil },
		RecordFile: func(id string) string { return jobdir.Job(id) + "/record.json" },
	}
	return s
}

func (s *site) Observe(_ context.Context, _ *Job[testRecord], ids []string) (reports []Report, err error) {
	for _, id := range ids {
		report, launched := s.reports[id]
		report.NotLaunched = !launched
		reports = append(reports, report)
	}
	return reports, nil
}

func (s *site) Stop(_ context.Context, _ *Job[testRecord], live []Report, _ string) error {
	for _, report := range live {
		s.stopped = append(s.stopped, report.BackendID)
		s.reports[report.BackendID] = Report{State: job.Failed}
	}
	return nil
}

func (s *site) Forget(context.Context, *Job[testRecord]) error { return s.forgetErr }

func (s *site) submit(id string, trials ...string) error {
	req := &driver.Request{Spec: job.Spec{ID: id}, Code: job.Code{Digest: "code"}, Secrets: map[string]string{"A": "b"}}
	req.Bundles = []driver.Bundle{{Digest: "code", Pack: func(context.Context, io.Writer) error { return nil }}}
	if len(trials) > 0 {
		req.Spec.Sweep = &job.Sweep{Grid: []job.Axis{{Key: "k", Values: trials}}}
	}
	_, err := s.Submit(s.Context(), Submission[testRecord]{
		ID:    id,
		Files: &Delivery{Request: req, Plan: &plan.Plan{Spec: req.Spec, Code: req.Code}},
		NewRecord: func(createdAt time.Time) *testRecord {
			return &testRecord{BaseRecord{CreatedAt: createdAt, Spec: req.Spec}}
		},
		Launch: func(context.Context, *Job[testRecord]) (reports []Report, err error) {
			for _, id := range RunIDs(&req.Spec) {
				if id == s.refuses {
					return reports, job.ErrForbidden
				}
				s.reports[id] = Report{State: job.Queued, BackendID: id}
				reports = append(reports, s.reports[id])
			}
			return reports, nil
		},
	})
	return err
}

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *site) wantState(id string, want job.State) *job.Status {
	s.Helper()
	status, err := s.Get(s.Context(), id)
	s.must(err)
	if status.State != want {
		s.Errorf("%s is %s, want %s", id, status.State, want)
	}
	return status
}

func (s *site) wantFiles(want ...string) {
	s.Helper()
	if got := names(s.T, s.store); !slices.Equal(got, want) {
		s.Errorf("the store holds %q, want %q", got, want)
	}
}

func (s *testStore) Remove(ctx context.Context, name string) error {
	if s.readOnly {
		return job.ErrForbidden
	}
	return s.Dir.Remove(ctx, name)
}

func TestAReaderIsWarnedOnlyOfSecretsThatAreThere(t *testing.T) {
	s := newSite(t)
	s.must(s.submit("a"))
	s.reports["a"] = Report{State: job.Failed}
	s.store.readOnly = true
	before := s.wantState("a", job.Failed).Warnings
	s.must(s.store.Dir.Remove(t.Context(), "secrets/a"))
	if after := s.wantState("a", job.Failed).Warnings; len(before) != 1 || len(after) != 0 {
		t.Errorf("the warnings are %q with secrets, and %q without", before, after)
	}
}

func TestAnIDIsClaimedOnceThoughTheReplyIsLost(t *testing.T) {
	s := newSite(t)
	s.store.losesReply = true
	s.must(s.submit("a"))
	if err := s.submit("a"); !errors.Is(err, job.ErrExists) {
		t.Errorf("the second submit gave %v", err)
	}
	s.wantState("a", job.Queued)
	s.wantFiles("bundles/code.tar.zst", "jobs/a/plan.json", "jobs/a/record.json", "secrets/a/job.json")
}

func TestAFailedSubmitStopsWhatItLaunchedAndLeavesNoJob(t *testing.T) {
	s := newSite(t)
	s.refuses = "a.2"
	if err := s.submit("a", "x", "y", "z"); !errors.Is(err, job.ErrForbidden) || !slices.Equal(s.stopped, []string{"a.0", "a.1"}) {
		t.Errorf("got %v, and %q were stopped", err, s.stopped)
	}
	s.wantFiles("bundles/code.tar.zst")
}

func TestAnUndoThatFailsKeepsTheRecord(t *testing.T) {
	s := newSite(t)
	s.refuses = "a"
	s.forgetErr = job.ErrUnavailable
	err := s.submit("a")
	if !errors.Is(err, job.ErrForbidden) || errors.Is(err, job.ErrUnavailable) || !strings.Contains(err.Error(), "stint rm a") {
		t.Errorf("got %v", err)
	}
	s.forgetErr = nil
	s.must(s.Delete(t.Context(), "a"))
	s.wantFiles("bundles/code.tar.zst")
}

func TestASubmitThatNeverLaunched(t *testing.T) {
	s := newSite(t)
	for id, age := range map[string]time.Duration{"recent": 50 * time.Minute, "dead": 70 * time.Minute} {
		s.must(jobdir.WriteJSON(t.Context(), s.store, s.RecordFile(id), BaseRecord{CreatedAt: time.Now().Add(-age)}))
	}
	s.wantState("recent", job.Queued)
	s.wantState("dead", job.Unknown)
	s.must(s.Cancel(t.Context(), "recent", ""))
	s.wantState("recent", job.Cancelled)
}

func TestCancelKeepsItsFirstReasonAndErasesTheSecrets(t *testing.T) {
	s := newSite(t)
	s.must(s.submit("a", "x", "y"))
	s.must(s.Cancel(t.Context(), "a.1", "one"))
	s.wantState("a", job.Queued)
	s.must(s.Cancel(t.Context(), "a", "all"))
	if got := s.wantState("a.0", job.Cancelled).Message + " " + s.wantState("a.1", job.Cancelled).Message; got != "all one" {
		t.Errorf("the reasons are %q", got)
	}
	s.wantState("a", job.Cancelled)
	s.wantFiles("bundles/code.tar.zst", "jobs/a.1/stop.json", "jobs/a/plan.json", "jobs/a/record.json", "jobs/a/stop.json")
}

func TestCancelOnAFullDiskStopsOnlyALaunchedJob(t *testing.T) {
	s := newSite(t)
	s.must(errors.Join(s.submit("launched"), s.submit("early")))
	delete(s.reports, "early")
	s.store.full = true
	s.must(s.Cancel(t.Context(), "launched", ""))
	if err := s.Cancel(t.Context(), "early", ""); !errors.Is(err, syscall.ENOSPC) || !slices.Equal(s.stopped, []string{"launched"}) {
		t.Errorf("got %v, and %q were stopped", err, s.stopped)
	}
}

func TestAnUnconfirmedJobIsLeftAsItIs(t *testing.T) {
	s := newSite(t)
	s.must(s.submit("a"))
	for cause, want := range map[*job.Cause]error{
		{Reason: job.ReasonUnreachable}:                   job.ErrUnavailable,
		{Reason: job.ReasonOtherCluster, Permanent: true}: job.ErrState,
	} {
		s.reports["a"] = Report{State: job.Unknown, Unconfirmed: cause}
		_, _, confirmErr := s.Confirmed(t.Context(), "a")
		for _, err := range []error{confirmErr, s.Cancel(t.Context(), "a", ""), s.Delete(t.Context(), "a")} {
			if !errors.Is(err, want) {
				t.Errorf("%s: got %v, want %v", cause.Reason, err, want)
			}
		}
		s.wantFiles("bundles/code.tar.zst", "jobs/a/plan.json", "jobs/a/record.json", "secrets/a/job.json")
	}
	s.reports["a"] = Report{State: job.Unknown, Unconfirmed: &job.Cause{Reason: job.ReasonUnknownCluster, Permanent: true}}
	s.must(s.Delete(t.Context(), "a"))
	s.wantFiles("bundles/code.tar.zst")
}

func TestPruneErasesOnlyTheSecretsOfEndedJobs(t *testing.T) {
	s := newSite(t)
	s.must(errors.Join(s.submit("ended"), s.submit("waits")))
	s.reports["ended"] = Report{State: job.Failed}
	_, _, err := s.Prune(t.Context(), driver.PruneOptions{})
	s.must(err)
	if left, err := s.store.Children(t.Context(), "secrets"); err != nil || !slices.Equal(left, []string{"waits"}) {
		t.Errorf("the secrets of %q are left: %v", left, err)
	}
}

func TestAnEndedJobIsUnpulledUntilItIsMarked(t *testing.T) {
	s := newSite(t)
	s.must(s.submit("a"))
	record := ended(1, job.Succeeded, "", 0, false)
	record.Job = "a"
	record.Counted = true
	record.ResultFiles = 1
	s.must(jobdir.WriteRecord(t.Context(), s.store, &record))
	s.reports["a"] = Report{State: job.Succeeded}
	before := s.wantState("a", job.Succeeded).Unpulled
	s.must(s.MarkPulled(t.Context(), "a", nil))
	if after := s.wantState("a", job.Succeeded).Unpulled; !before || after {
		t.Errorf("unpulled is %v before the mark and %v after", before, after)
	}
}

func TestNewestReadsAllOfOneTimeAndNoMore(t *testing.T) {
	candidates := func(yield func(Candidate, error) bool) {
		for _, id := range []string{"3a", "2a", "2b", "1a"} {
			read := func(context.Context) (*job.Status, error) { return &job.Status{ID: id}, nil }
			if !yield(Candidate{CreatedAt: *at(int(id[0] - '0')), Read: read}, nil) {
				return
			}
		}
	}
	for limit, want := range []string{"3a 2a 2b 1a", "3a", "3a 2a 2b"} {
		found, err := Newest(t.Context(), job.Filter{Limit: limit}, candidates)
		var ids []string
		for _, status := range found {
			ids = append(ids, status.ID)
		}
		if got := strings.Join(ids, " "); err != nil || got != want {
			t.Errorf("a limit of %d gave %q, %v", limit, got, err)
		}
	}
}
