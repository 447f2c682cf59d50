package scheduler

import (
	"cmp"
	"context"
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

	"github.com/stintml/stint/backend/local/internal/ledger"
	"github.com/stintml/stint/internal/process/proc"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// assignment is an agent's work in one attempt.
type assignment struct {
	token, id string
	attempt   int
}

func assign(e *ledger.Entry, a ledger.Agent) assignment { return assignment{a.Token, e.ID, e.Attempt} }

// agent is what this process knows of one [ledger.Agent].
type agent struct {
	// child is nil for one that a deputy or an earlier scheduler started.
	child *child
	// told is the Stop that it was last sent.
	told job.Reason
	// looked is when it was last checked for being suspended, and suspended since when it has been.
	looked, suspended time.Time
	// gone means that none of the job's processes is left, and failure says how the agent went if it left no final record.
	gone    bool
	failure string
}

// drive makes the processes match the ledger.
func (s *scheduler) drive(ctx context.Context, runs []run) {
	current := map[assignment]bool{}
	tokens := map[string]bool{}
	roots := map[string]bool{}
	for _, r := range runs {
		roots[r.Root()] = true
		for _, a := range r.Run.Agents {
			if work := assign(r.Entry, a); !a.Ended {
				current[work] = true
				tokens[a.Token] = true
				switch {
				case s.agents[work] != nil:
				case s.spares[a.Token] == nil && s.awaitsDeputy(r):
					s.lookAgainAt(time.Now().Add(deputyPoll))
				default:
					s.takeOn(ctx, r, a)
				}
			}
		}
		if r.Stop != nil {
			s.stop(ctx, r)
		}
		s.rouse(r)
	}
	for work := range s.agents {
		if !current[work] {
			if delete(s.agents, work); !tokens[work.token] && s.spares[work.token] == nil {
				_ = os.Remove(s.Path(ledger.AgentsDir, work.token)) // Collect takes what is left
			}
		}
	}
	maps.DeleteFunc(s.planned, func(root string, _ bool) bool { return !roots[root] })
}

// takeOn sees to it that an assignment has an agent, and learns of its end.
func (s *scheduler) takeOn(ctx context.Context, r run, a ledger.Agent) {
	work := assign(r.Entry, a)
	root := r.Root()
	engine := r.plan.Site.Container
	known := &agent{}
	s.agents[work] = known
	wait, fresh := s.attach(ctx, r, a, known)
	s.spawn(func() func() {
		how := wait()
		if how != "" && !fresh && !s.began(ctx, work, a) {
			// It was still there from other work, and left before it heard of this.
			return func() { delete(s.agents, work) }
		}
		failure := ""
		record, _ := jobdir.ReadRecord(ctx, s.tree, work.id, work.attempt, a.Name)
		if record == nil || !record.State.Final() || a.Succeeds(record) {
			failure = fmt.Sprintf("the agent of %s %s%s", a.Name, cmp.Or(how, "left no record of how the job ended"), s.lastWords(a.Token))
			if s.IsFull() {
				failure += fmt.Sprintf("; the disk that holds %s is full", s.Path())
			}
		}
		if failure != "" || record.Reason == job.ReasonLost {
			if err := s.killStrays(ctx, root, engine, a.Token); err != nil {
				return func() {} // the scheduler is leaving, and its successor tries again
			}
		}
		return func() {
			known.gone, known.failure = true, failure
			if how == "" {
				known.child.fit = failure == "" && known.told == ""
				s.spares[a.Token] = known.child
			}
		}
	})
}

// attach starts an agent, unless there is one. wait returns how it went, or nothing
// if it stays and asks for another trial. fresh means that no other may be tried.
//
// An agent's standard error is a file that is locked before it starts, and the
// lock lasts as long as it does. So a free lock means that it is not running,
// and a missing folder then means that it never ran the job.
func (s *scheduler) attach(ctx context.Context, r run, a ledger.Agent, known *agent) (wait func() string, fresh bool) {
	if spare := s.spares[a.Token]; spare != nil {
		delete(s.spares, a.Token)
		known.child = spare
		spare.give(r.Entry)
		return spare.wait, false
	}
	failed := func(err error) func() string {
		return func() string { return "could not be started: " + err.Error() }
	}
	stderr, err := os.OpenFile(s.Path(ledger.AgentsDir, a.Token), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return failed(err), true
	}
	free, err := tryLock(stderr)
	if err == nil && !free {
		stderr.Close()
		return s.untilUnlocked(a.Token), false
	}
	defer stderr.Close()
	if err != nil {
		return failed(err), true
	}
	if r.Stop != nil || s.began(ctx, assign(r.Entry, a), a) {
		return func() string { return wentAway }, true
	}
	known.child, err = s.launch(ctx, r, a, stderr)
	if err != nil {
		return failed(err), true
	}
	if known.child == nil {
		return s.untilUnlocked(a.Token), true
	}
	return known.child.wait, true
}

// untilUnlocked returns the wait for an agent that is not this process's child.
func (s *scheduler) untilUnlocked(token string) func() string {
	stderr, err := os.Open(s.Path(ledger.AgentsDir, token))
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

// killStrays returns when nothing that a dead agent started can still hold a GPU.
func (s *scheduler) killStrays(ctx context.Context, root, engine, token string) error {
	if err := proc.KillWithToken(ctx, token); err != nil || engine == "" {
		return err
	}
	// A container's processes are the engine's children, and only the submitter's environment finds the engine.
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

func (s *scheduler) began(ctx context.Context, work assignment, a ledger.Agent) bool {
	if !a.Joined.IsZero() {
		record, _ := jobdir.ReadRecord(ctx, s.tree, work.id, work.attempt, a.Name)
		return record != nil && !a.Succeeds(record)
	}
	_, err := os.Lstat(s.Path(jobdir.Replica(work.id, work.attempt, a.Name)))
	return err == nil
}

// lastWords returns the first thing that an agent reported of itself.
func (s *scheduler) lastWords(token string) string {
	stderr, err := os.Open(s.Path(ledger.AgentsDir, token))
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
