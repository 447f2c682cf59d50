package scheduler

import (
	"encoding/json"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stintml/stint/backend/local/internal/jobdb"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

const (
	wentAway = "went away"
	// Starting an agent costs more than a very short trial does. So an agent that is
	// younger than reuseAge goes on to its sweep's next trial, with the same token.
	reuseAge = 10 * time.Second
)

// child is an agent that this process started.
type child struct {
	process *os.Process
	since   time.Time
	sweep   string
	// more is the socket on which it asks for another trial. It is nil for one that runs a single attempt.
	more *os.File
	// healthy means that its last trial left a final record, and that it was sent no signal.
	healthy bool
}

// reusable reports whether a job's agent may run further trials. One with GPUs may not, since it is given its devices as it starts.
func reusable(j *jobdb.JobRecord) bool {
	return j.IsTrial() && len(j.Demand.Replicas) == 1 && j.GPUs == 0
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

// wait says how the agent exited. It returns "" when it asks for another trial.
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

func (c *child) sendTrial(trial *jobdb.JobRecord) {
	_, number, _ := job.SplitTrialID(trial.ID)
	_ = json.NewEncoder(c.more).Encode(plan.NextTrial{Trial: number, Attempt: trial.Attempt}) // if the agent has gone, wait says so
}

// takeIdleAgent removes from idleAgents an agent that can run the trial, and returns its token.
func takeIdleAgent(idleAgents map[string]*child, trial *jobdb.JobRecord) (string, bool) {
	for token, c := range idleAgents {
		if c.healthy && c.sweep == trial.RootID() && time.Since(c.since) < reuseAge {
			delete(idleAgents, token)
			return token, true
		}
	}
	return "", false
}

func (s *scheduler) dismissIdleAgents() {
	for token, c := range s.idleAgents {
		delete(s.idleAgents, token)
		c.more.Close()
		_ = s.Remove(jobdb.AgentsDir, token) // a prune removes what is left
		go c.process.Wait()                  //nolint:errcheck // its trials are all recorded
	}
}
