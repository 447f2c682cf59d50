package scheduler

import (
	"encoding/json"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stintml/stint/backend/local/internal/ledger"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

const (
	wentAway = "went away"
	// Starting an agent costs more than a very short trial does, so one that is
	// younger than reuseAge goes on to its sweep's next trial, under the same token.
	reuseAge = 10 * time.Second
)

// child is an agent that this process started.
type child struct {
	process *os.Process
	since   time.Time
	sweep   string
	// more is where it asks for another trial. It is nil for one that runs a single attempt.
	more *os.File
	// fit means that its last trial ended in good order, and that it was sent no signal.
	fit bool
}

// reusable leaves out trials with GPUs, whose agents are told their devices as they start.
func reusable(e *ledger.Entry) bool {
	return e.IsTrial() && len(e.Demand.Replicas) == 1 && e.GPUs == 0
}

func socketPair() (ours, theirs *os.File, err error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	unix.CloseOnExec(ends[0])
	unix.CloseOnExec(ends[1])
	return os.NewFile(uintptr(ends[0]), "agent"), os.NewFile(uintptr(ends[1]), "scheduler"), nil
}

// wait returns how the agent exited, or nothing when it asks for another trial.
func (c *child) wait() string {
	if c.more != nil {
		if _, err := c.more.Read(make([]byte, 1)); err == nil {
			return ""
		}
		c.more.Close()
	}
	state, err := c.process.Wait()
	if err != nil {
		return wentAway
	}
	if status := state.Sys().(syscall.WaitStatus); status.Signaled() {
		return "was ended by " + unix.SignalName(status.Signal())
	}
	return fmt.Sprintf("exited with %d and no record of how the job ended", state.ExitCode())
}

func (c *child) give(trial *ledger.Entry) {
	_, number, _ := job.SplitTrialID(trial.ID)
	_ = json.NewEncoder(c.more).Encode(plan.NextTrial{Trial: number, Attempt: trial.Attempt}) // wait tells if it has gone
}

// takeSpare removes from spares an agent that can run the trial, and returns its token.
func takeSpare(spares map[string]*child, trial *ledger.Entry) (string, bool) {
	for token, c := range spares {
		if c.fit && c.sweep == trial.Root() && time.Since(c.since) < reuseAge {
			delete(spares, token)
			return token, true
		}
	}
	return "", false
}

func (s *scheduler) dismissSpares() {
	for token, c := range s.spares {
		delete(s.spares, token)
		c.more.Close()
		_ = os.Remove(s.Path(ledger.AgentsDir, token)) // Collect takes what is left
		go c.process.Wait()                            //nolint:errcheck // its trials are all recorded
	}
}
