package scheduler

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"os/exec"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stintml/stint/backend/local/internal/jobdb"
	"github.com/stintml/stint/internal/process/proc"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// assignment is an agent's work in one attempt. An agent that runs several trials has one for each.
type assignment struct {
	token, id string
	attempt   int
}

func assignmentOf(j *jobdb.JobRecord, a jobdb.Allocation) assignment {
	return assignment{a.Token, j.ID, j.Attempt}
}

// agentProcess is what the scheduler knows of the agent that has an assignment.
type agentProcess struct {
	token string
	// child is nil for an agent that a launcher or an earlier scheduler started.
	child *child
	// told is the reason with which it was last told to stop.
	told job.Reason
	// checkedAt is when it was last checked for being suspended, and suspendedAt is when it was first found so.
	checkedAt, suspendedAt time.Time
	// gone means that none of the replica's processes is left.
	gone bool
	// failure says how the agent died, if it left no final record.
	failure string
}

// reconcile starts and stops processes to match the database.
func (s *scheduler) reconcile(ctx context.Context, active []activeJob) {
	current := map[assignment]bool{}
	tokens := map[string]bool{}
	roots := map[string]bool{}
	for _, r := range active {
		roots[r.RootID()] = true
		for _, a := range r.Current.Allocations {
			if a.Ended {
				continue
			}
			work := assignmentOf(r.JobRecord, a)
			current[work] = true
			tokens[a.Token] = true
			switch {
			case s.agents[work] != nil:
			case s.idleAgents[a.Token] == nil && s.awaitsLauncher(r):
				s.lookAgainAt(time.Now().Add(launcherPoll))
			default:
				s.watchAgent(ctx, r, a)
			}
		}
		if r.Stop != nil {
			s.stop(ctx, r)
		}
		s.resumeSuspended(r)
	}
	for work := range s.agents {
		if !current[work] {
			delete(s.agents, work)
		}
		if !tokens[work.token] && s.idleAgents[work.token] == nil {
			_ = s.Remove(jobdb.AgentsDir, work.token) // a prune removes what is left
		}
	}
	maps.DeleteFunc(s.plansWritten, func(root string, _ bool) bool { return !roots[root] })
}

// watchAgent makes sure that an allocation has an agent, and waits for its end in the background.
func (s *scheduler) watchAgent(ctx context.Context, r activeJob, a jobdb.Allocation) {
	// The goroutine must not read r, which later passes change.
	work := assignmentOf(r.JobRecord, a)
	root := r.RootID()
	engine := r.plan.Site.Container
	agent := &agentProcess{token: a.Token}
	s.agents[work] = agent
	wait, existed, err := s.findOrStart(ctx, r, a, agent)
	if err != nil {
		wait = func() string { return "could not be started: " + err.Error() }
	}
	s.spawn(func() func() {
		exit := wait()
		if exit != "" && existed && !s.began(ctx, work, a) {
			// The agent was left from earlier work, and exited before it heard of this. The next pass starts another.
			return func() { delete(s.agents, work) }
		}
		failure := ""
		record, _ := jobdir.ReadRecord(ctx, s.tree, work.id, work.attempt, a.Name)
		if record == nil || !record.State.Final() || a.Replaced(record) {
			failure = fmt.Sprintf("the agent of %s %s%s", a.Name, cmp.Or(exit, "left no record of how the job ended"), s.firstError(a.Token))
			if s.IsFull() {
				failure += fmt.Sprintf("; the disk that holds %s is full", s.Path())
			}
		}
		if failure != "" || record.Reason == job.ReasonLost {
			if err := s.killOrphans(ctx, root, engine, a.Token); err != nil {
				return func() {} // this scheduler is exiting, and the next one tries again
			}
		}
		return func() {
			agent.gone = true
			agent.failure = failure
			if exit == "" {
				agent.child.healthy = failure == "" && agent.told == ""
				s.idleAgents[a.Token] = agent.child
			}
		}
	})
}

// findOrStart starts an agent, unless one existed. wait blocks and then says how
// the agent exited. It returns "" if the agent stays and asks for another trial.
//
// An agent's standard error is a file that is locked before the agent starts, and stays locked while
// it lives. So a free lock means that it is not running. If its folder is missing too, it never ran.
func (s *scheduler) findOrStart(ctx context.Context, r activeJob, a jobdb.Allocation, agent *agentProcess) (wait func() string, existed bool, _ error) {
	if idle := s.idleAgents[a.Token]; idle != nil {
		delete(s.idleAgents, a.Token)
		agent.child = idle
		_, trial, _ := job.SplitTrialID(r.ID)
		_ = json.NewEncoder(idle.more).Encode(plan.NextTrial{Trial: trial, Attempt: r.Attempt}) // if the agent has gone, wait says so
		return idle.wait, true, nil
	}
	stderr, err := os.OpenFile(s.Path(jobdb.AgentsDir, a.Token), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, false, err
	}
	defer stderr.Close()
	free, err := tryLock(stderr)
	switch {
	case err != nil:
		return nil, false, err
	case !free:
		return s.untilUnlocked(a.Token), true, nil
	case r.Stop != nil || s.began(ctx, assignmentOf(r.JobRecord, a), a):
		return func() string { return wentAway }, false, nil
	}
	agent.child, err = s.launch(ctx, r, a, stderr)
	if err == nil && agent.child == nil {
		return s.untilUnlocked(a.Token), false, nil
	}
	return agent.child.wait, false, err
}

// untilUnlocked returns the function that waits for an agent that is not this process's child.
func (s *scheduler) untilUnlocked(token string) func() string {
	stderr, err := os.Open(s.Path(jobdb.AgentsDir, token))
	return func() string {
		if err != nil {
			return "could not be watched: " + err.Error()
		}
		defer stderr.Close()
		for errors.Is(unix.Flock(int(stderr.Fd()), unix.LOCK_EX), unix.EINTR) {
		}
		return wentAway
	}
}

// killOrphans returns when nothing that a dead agent started can still hold a GPU.
func (s *scheduler) killOrphans(ctx context.Context, root, engine, token string) error {
	if err := proc.KillWithToken(ctx, token); err != nil || engine == "" {
		return err
	}
	// A container's processes belong to the engine, so it must remove them. Finding it takes the submitter's environment.
	const script = `ids=$("$0" ps --all --quiet --filter "label=stint.token=$1") && { [ -z "$ids" ] || "$0" rm --force $ids; }`
	private, _ := s.ReadPrivate(root)
	limited, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	cmd := exec.CommandContext(limited, "/bin/sh", "-c", script, engine, token)
	cmd.Env = private.Environ
	cmd.WaitDelay = time.Second
	if output, err := cmd.CombinedOutput(); err != nil {
		log.Printf("job %s: removing its containers: %v: %s", root, err, output)
	}
	return ctx.Err()
}

// began reports whether an agent ever started on its work.
func (s *scheduler) began(ctx context.Context, work assignment, a jobdb.Allocation) bool {
	if !a.Joined.IsZero() {
		record, _ := jobdir.ReadRecord(ctx, s.tree, work.id, work.attempt, a.Name)
		return record != nil && !a.Replaced(record)
	}
	_, err := os.Lstat(s.Path(jobdir.Replica(work.id, work.attempt, a.Name)))
	return err == nil
}

// firstError returns a colon and the first line of an agent's standard error, if there is one.
func (s *scheduler) firstError(token string) string {
	stderr, err := os.Open(s.Path(jobdb.AgentsDir, token))
	if err != nil {
		return ""
	}
	defer stderr.Close()
	text, _ := io.ReadAll(io.LimitReader(stderr, 500))
	line, _, _ := strings.Cut(strings.TrimSpace(string(text)), "\n")
	if line == "" {
		return ""
	}
	return ": " + strings.ToValidUTF8(line, "?")
}
