package lifecycle

import (
	"errors"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// withEndedSweep returns a site whose sweep "a" has so many trials, which have all succeeded.
func withEndedSweep(t *testing.T, trials int) *site {
	s := newSite(t)
	s.must(s.submit("a", slices.Repeat([]string{"x"}, trials)...))
	for _, id := range trialIDs("a", trials) {
		record := ended(1, job.Succeeded, "", 0, false)
		record.Job = id
		record.Counted = true
		s.must(jobdir.WriteRecord(t.Context(), s.store, &record))
		s.reports[id] = Report{State: job.Succeeded}
	}
	return s
}

func TestASweepIsReadSeveralTrialsAtATimeAndItsRecordOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const trials = 4 * parallel.Limit
		s := withEndedSweep(t, trials)
		bucket := &farBucket{testStore: s.store}
		s.use(bucket)
		roundTrips := roundTripsOf(func() {
			s.wantState("a", job.Succeeded)
			listed, err := s.Trials(t.Context(), "a")
			if err != nil || len(listed) != trials {
				t.Errorf("got %d trials, %v", len(listed), err)
			}
		})
		for _, id := range trialIDs("a", trials) {
			s.wantState(id, job.Succeeded)
			_, err := s.ListFiles(t.Context(), id, driver.FileSet{})
			s.must(err)
		}
		if reads := bucket.recordReads.Load(); roundTrips > trials/4 || reads != 1 {
			t.Errorf("%d trials took %d round trips, and their record was read %d times", trials, roundTrips, reads)
		}
	})
}

func TestARemovedSweepsTrialsAreGoneAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := withEndedSweep(t, 200)
		s.use(asFolder(s))
		s.wantState("a.1", job.Succeeded)
		roundTrips := roundTripsOf(func() { s.must(s.Delete(t.Context(), "a")) })
		if _, err := s.Get(t.Context(), "a.1"); !errors.Is(err, job.ErrNotFound) || roundTrips > 8 {
			t.Errorf("after a removal that took %d round trips, a trial gives %v", roundTrips, err)
		}
		s.wantFiles("bundles/code.tar.zst")
	})
}

func TestAJobsReplicasAreReadTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.must(s.submit("a"))
		s.reports["a"] = Report{State: job.Running}
		for rank := range parallel.Limit {
			replica := job.Replica{Name: "main-" + strconv.Itoa(rank), Rank: rank, State: job.Running}
			s.must(jobdir.WriteRecord(t.Context(), s.store, &jobdir.Record{Job: "a", Attempt: 1, Replica: replica}))
		}
		s.use(asBucket(s))
		var replicas []job.Replica
		if got := roundTripsOf(func() { replicas = s.wantState("a", job.Running).Replicas }); got != 4 || len(replicas) != parallel.Limit {
			t.Errorf("%d replicas took %d round trips", len(replicas), got)
		}
	})
}
