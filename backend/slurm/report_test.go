package slurm

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/internal/storage/ssh"
	"github.com/stintml/stint/job"
)

// These are the endings that a test cluster cannot stage, and the moments too short to catch there.
func TestStatus(t *testing.T) {
	type fact func(*run)
	rank0 := job.Replica{Name: "main-0", Role: "main", State: job.Running}
	slurmSays := func(row row) fact { return func(r *run) { r.row = &row } }
	launched := func(r *run) { r.Launches[1] = &slurmjob.Launch{Rank0: rank0} }
	running := func(r *run) {
		launched(r)
		r.Records = []jobdir.Record{{Attempt: 1, Replica: rank0}}
	}
	stopping := func(r *run) { r.Launches[1].Stopping = job.ReasonPreempted }
	verdict := func(state job.State, reason job.Reason, again bool) fact {
		return func(r *run) {
			running(r)
			r.Records[0].State = state
			r.Records[0].Verdict = &jobdir.Verdict{Attempt: job.Attempt{State: state, Reason: reason}, Again: again}
		}
	}
	cancelled := func(r *run) { r.Stop = &jobdir.Stop{Reason: job.ReasonCancelled} }
	away := func(r *run) { r.unconfirmed = unreachable(errors.New("no answer")) }
	elsewhere := func(r *run) { r.unconfirmed = &job.Cause{Reason: job.ReasonOtherCluster} }
	submittedHeld := func(r *run) { r.Entry.Held = true }
	released := func(r *run) { r.Hold = &slurmjob.Hold{Time: time.Now()} }
	unsubmitted := func(age time.Duration) fact {
		return func(r *run) {
			r.SlurmID = ""
			r.Entry.CreatedAt = time.Now().Add(-age)
		}
	}
	preempted := verdict(job.Failed, job.ReasonPreempted, true)
	store := ssh.NewStore(ssh.Host{Folder: t.TempDir()})

	for name, c := range map[string]struct {
		facts []fact
		// want is the state, the reason and each attempt's reason.
		want string
	}{
		"being submitted":                {[]fact{unsubmitted(0)}, "queued  []"},
		"its submitter was killed":       {[]fact{unsubmitted(2 * time.Hour)}, "unknown  []"},
		"in the prolog":                  {[]fact{slurmSays(row{state: "CONFIGURING"})}, "starting  []"},
		"the row is out of date":         {[]fact{running, slurmSays(row{state: "PENDING", reason: "Priority"})}, "running  []"},
		"the controller is away":         {[]fact{running, away}, "running  []"},
		"held while it is away":          {[]fact{submittedHeld, away}, "held  []"},
		"released before it left":        {[]fact{submittedHeld, released, away}, "queued  []"},
		"cancelled before it left":       {[]fact{cancelled, away}, "cancelled Cancelled []"},
		"on another cluster":             {[]fact{running, elsewhere}, "running  []"},
		"about to be requeued":           {[]fact{preempted, slurmSays(row{state: "RUNNING"})}, "queued Preempted [Preempted]"},
		"starting again":                 {[]fact{preempted, slurmSays(row{state: "RUNNING", restarts: 1})}, "starting  [Preempted]"},
		"requeued from a dead node":      {[]fact{running, slurmSays(row{state: "PENDING", restarts: 1})}, "queued Lost [Lost]"},
		"requeued while it saves":        {[]fact{running, slurmSays(row{state: "COMPLETING", restarts: 1})}, "running  []"},
		"killed while it saved":          {[]fact{running, stopping, slurmSays(row{state: "PENDING", restarts: 1})}, "queued Preempted [Preempted]"},
		"cancelled between tries":        {[]fact{preempted, cancelled}, "cancelled Cancelled [Preempted]"},
		"preempted for good":             {[]fact{preempted, slurmSays(row{state: "PREEMPTED"})}, "failed Preempted [Preempted]"},
		"killed for memory":              {[]fact{running, slurmSays(row{state: "OUT_OF_MEMORY"})}, "failed OutOfMemory [OutOfMemory]"},
		"killed at the limit":            {[]fact{running, stopping, slurmSays(row{state: "TIMEOUT"})}, "failed TimedOut [TimedOut]"},
		"its storage is not shared":      {[]fact{slurmSays(row{state: "FAILED"})}, "failed SetupFailed []"},
		"success is not guessed":         {[]fact{running, slurmSays(row{state: "COMPLETED"})}, "failed Lost [Lost]"},
		"forgotten while it ran":         {[]fact{running}, "unknown  []"},
		"lost, then its sweep cancelled": {[]fact{verdict(job.Failed, job.ReasonLost, false), cancelled}, "failed Lost [Lost]"},
		"killed before it wrote":         {[]fact{launched, slurmSays(row{state: "TIMEOUT"})}, "failed TimedOut [TimedOut]"},
		"scancelled while it ran":        {[]fact{preempted, slurmSays(row{state: "CANCELLED"})}, "cancelled Cancelled [Preempted]"},
		"its record wins":                {[]fact{verdict(job.Succeeded, "", false), cancelled, slurmSays(row{state: "TIMEOUT"})}, "succeeded  []"},
	} {
		folder := slurmjob.Folders{}.Of("abc")
		folder.Entry = &slurmjob.Entry{}
		folder.SlurmID = "7"
		r := &run{Folder: folder, id: "abc"}
		for _, apply := range c.facts {
			apply(r)
		}
		j := &slurmJob{ID: r.id, Record: &record{Entry: *r.Entry, folder: folder}, Store: store}
		status, err := new(cluster).StatusFrom(t.Context(), j, []lifecycle.Report{r.report()})
		must(t, err)
		var reasons []job.Reason
		for _, attempt := range status.Attempts {
			reasons = append(reasons, attempt.Reason)
		}
		if got := fmt.Sprint(status.State, " ", status.Reason, " ", reasons); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
