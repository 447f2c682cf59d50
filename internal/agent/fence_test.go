package agent_test

import (
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

const savesWhenStopped = `trap 'mark saved; exit 1' TERM; mark up; test $STINT_ATTEMPT = 2 || { sleep 600 & wait; }`

func TestAReplacedAgentKillsItsJobAndSavesNothing(t *testing.T) {
	t.Parallel()
	s, mirror := newRemoteSite(t, savesWhenStopped, job.Spec{Retries: 1})
	s.plan.Site.Replacement = new(plan.Replacement)
	cutOff := s.start()
	s.awaitMark("up")
	successor := s.elsewhere().start()
	cutOff.exits(plan.ExitDisrupted)
	successor.exits(0)
	s.leavesNoProcess()
	wantEqual(t, "that the first copy saved", exists(filepath.Join(s.gates, "saved")), false)
	wantVerdict(t, recordIn(t, mirror, s.id(), 1, "main-0"), "failed/Lost/", true)
}

func TestAnAgentWritesNothingIntoAJobThatWasRemoved(t *testing.T) {
	t.Parallel()
	s, mirror := newRemoteSite(t, savesWhenStopped, job.Spec{})
	s.plan.Site.Replacement = new(plan.Replacement)
	cutOff := s.start()
	s.awaitMark("up")
	check(t, mirror.Remove(t.Context(), jobdir.Job(s.id())+"/"+jobdir.HoldersDir))
	cutOff.signal(syscall.SIGTERM)
	cutOff.exits(plan.ExitDisrupted)
	s.leavesNoProcess()
	wantEqual(t, "that it saved", exists(filepath.Join(s.gates, "saved")), false)
}
