package slurm

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/job"
)

// These are the endings that a test cluster cannot stage, and the moments too short to catch there.
func TestStatus(t *testing.T) {
	type fact func(*unit)
	chief := job.Replica{Name: "main-0", Role: "main", State: job.Running}
	slurmSays := func(r row) fact { return func(u *unit) { u.row = &r } }
	launched := func(u *unit) { u.folder.Launches[1] = &slurmjob.Launch{Chief: chief} }
	running := func(u *unit) {
		launched(u)
		u.folder.Records = []jobdir.Record{{Attempt: 1, Replica: chief}}
	}
	stopping := func(u *unit) { u.folder.Launches[1].Stopping = job.ReasonPreempted }
	verdict := func(state job.State, reason job.Reason, again bool) fact {
		return func(u *unit) {
			running(u)
			u.folder.Records[0].State = state
			u.folder.Records[0].Verdict = &jobdir.Verdict{Attempt: job.Attempt{State: state, Reason: reason}, Again: again}
		}
	}
	cancelled := func(u *unit) { u.top.Cancellation = &slurmjob.Cancellation{} }
	silent := func(u *unit) { u.doubt = unreachable(errors.New("no answer")) }
	elsewhere := func(u *unit) { u.doubt = &job.Cause{Reason: job.ReasonOtherCluster} }
	submittedHeld := func(u *unit) { u.top.Entry.Held = true }
	released := func(u *unit) { u.top.Hold = &slurmjob.Hold{Time: time.Now()} }
	unsubmitted := func(age time.Duration) fact {
		return func(u *unit) { u.top.SlurmID, u.top.Entry.CreatedAt = "", time.Now().Add(-age) }
	}
	preempted := verdict(job.Failed, job.ReasonPreempted, true)

	for name, c := range map[string]struct {
		facts []fact
		// want is the state, the reason and each attempt's reason.
		want string
	}{
		"being submitted":           {[]fact{unsubmitted(0)}, "queued  []"},
		"its submitter was killed":  {[]fact{unsubmitted(time.Hour)}, "unknown  []"},
		"in the prolog":             {[]fact{slurmSays(row{state: "CONFIGURING"})}, "starting  []"},
		"the row is out of date":    {[]fact{running, slurmSays(row{state: "PENDING", reason: "Priority"})}, "running  []"},
		"the controller is away":    {[]fact{running, silent}, "running  []"},
		"held while it is away":     {[]fact{submittedHeld, silent}, "held  []"},
		"released before it left":   {[]fact{submittedHeld, released, silent}, "queued  []"},
		"cancelled before it left":  {[]fact{cancelled, silent}, "cancelled Cancelled []"},
		"on another cluster":        {[]fact{running, elsewhere}, "running  []"},
		"about to be requeued":      {[]fact{preempted, slurmSays(row{state: "RUNNING"})}, "queued Preempted [Preempted]"},
		"starting again":            {[]fact{preempted, slurmSays(row{state: "RUNNING", restarts: 1})}, "starting  [Preempted]"},
		"requeued from a dead node": {[]fact{running, slurmSays(row{state: "PENDING", restarts: 1})}, "queued Lost [Lost]"},
		"killed while it saved":     {[]fact{running, stopping, slurmSays(row{state: "PENDING", restarts: 1})}, "queued Preempted [Preempted]"},
		"cancelled between tries":   {[]fact{preempted, cancelled}, "cancelled Cancelled [Preempted]"},
		"preempted for good":        {[]fact{preempted, slurmSays(row{state: "PREEMPTED"})}, "failed Preempted [Preempted]"},
		"killed for memory":         {[]fact{running, slurmSays(row{state: "OUT_OF_MEMORY"})}, "failed OutOfMemory [OutOfMemory]"},
		"killed at the limit":       {[]fact{running, stopping, slurmSays(row{state: "TIMEOUT"})}, "failed TimedOut [TimedOut]"},
		"its storage is not shared": {[]fact{slurmSays(row{state: "FAILED"})}, "failed SetupFailed []"},
		"success is not guessed":    {[]fact{running, slurmSays(row{state: "COMPLETED"})}, "failed Lost [Lost]"},
		"forgotten while it ran":    {[]fact{running}, "unknown  []"},
		"its record wins":           {[]fact{verdict(job.Succeeded, "", false), cancelled, slurmSays(row{state: "TIMEOUT"})}, "succeeded  []"},
	} {
		folder := slurmjob.Folders{}.Of("abc")
		folder.Entry = &slurmjob.Entry{}
		folder.SlurmID = "7"
		u := &unit{id: "abc", folder: folder, top: folder}
		for _, apply := range c.facts {
			apply(u)
		}
		status := u.status()
		var reasons []job.Reason
		for _, attempt := range status.Attempts {
			reasons = append(reasons, attempt.Reason)
		}
		if got := fmt.Sprint(status.State, " ", status.Reason, " ", reasons); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
