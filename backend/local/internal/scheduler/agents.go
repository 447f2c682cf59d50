package scheduler

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stintml/stint/backend/local/internal/ledger"
	"github.com/stintml/stint/internal/jobdir"
	"github.com/stintml/stint/internal/proc"
	"github.com/stintml/stint/job"
)

// stopPatience is how long after its grace period an agent may take to save results before it is killed.
const stopPatience = 10 * time.Minute

// agent is what this process knows of one [ledger.Agent].
type agent struct {
	// process is nil for one that an earlier scheduler started.
	process *os.Process
	// told is the Stop that it was last sent.
	told job.Reason
	// gone means that none of its processes is left, and failure says how it went if it left no final record.
	gone    bool
	failure string
}

// drive makes the processes match the ledger.
func (s *scheduler) drive(ctx context.Context, runs []run) {
	current, roots := map[string]bool{}, map[string]bool{}
	for _, r := range runs {
		roots[r.Root()] = true
		for _, a := range r.Run.Agents {
			if current[a.Token] = !a.Ended; !a.Ended && s.agents[a.Token] == nil {
				s.agents[a.Token] = &agent{}
				s.takeOn(ctx, r, a)
			}
		}
		if r.Stop != nil {
			s.stop(ctx, r)
		}
	}
	for token := range s.agents {
		if !current[token] {
			delete(s.agents, token)
			_ = os.Remove(s.Path(ledger.AgentsDir, token)) // Collect takes what is left
		}
	}
	for root := range s.planned {
		if !roots[root] {
			delete(s.planned, root)
		}
	}
}

// takeOn starts an agent, unless an earlier scheduler did.
//
// An agent's standard error is a file that is locked before it starts, and the
// lock lasts as long as it does. So a free lock means that it is not running,
// and a missing folder then means that it never ran the job.
func (s *scheduler) takeOn(ctx context.Context, r run, a ledger.Agent) {
	known, id, root, attempt, engine := s.agents[a.Token], r.ID, r.Root(), r.Attempt, r.plan.Site.Container
	wait := func() string { return "went away" }
	stderr, err := os.OpenFile(s.Path(ledger.AgentsDir, a.Token), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	free := false
	if err == nil {
		free, err = tryLock(stderr)
	}
	switch {
	case err != nil:
	case !free:
		wait = func() string {
			for errors.Is(unix.Flock(int(stderr.Fd()), unix.LOCK_EX), unix.EINTR) {
			}
			return "went away"
		}
	case r.Stop == nil && !s.began(ctx, r, a):
		if known.process, err = s.launch(ctx, r, a, stderr); err == nil {
			process := known.process
			wait = func() string { return describeExit(process.Wait()) }
		}
	}
	s.spawn(func() func() {
		defer stderr.Close()
		how := wait()
		if err != nil {
			how = "could not be started: " + err.Error()
		}
		failure := ""
		record, _ := jobdir.ReadRecord(ctx, s.tree, id, attempt, a.Name)
		if record == nil || !record.State.Final() || a.Succeeds(record) {
			failure = fmt.Sprintf("the agent of %s %s%s", a.Name, how, lastWords(stderr))
		}
		if failure != "" || record.Reason == job.ReasonLost {
			if err := s.killStrays(ctx, root, engine, a.Token); err != nil {
				return func() {} // the scheduler is leaving, and its successor tries again
			}
		}
		return func() { known.gone, known.failure = true, failure }
	})
}

// killStrays returns when nothing that a dead agent started can still hold a GPU.
func (s *scheduler) killStrays(ctx context.Context, root, engine, token string) error {
	if err := proc.KillBearing(ctx, token); err != nil || engine == "" {
		return err
	}
	// A container's processes are the engine's children, and only the submitter's environment finds the engine.
	const script = `ids=$("$0" ps --all --quiet --filter "label=stint.token=$1") && { [ -z "$ids" ] || "$0" rm --force $ids; }`
	private, _ := s.ReadPrivate(root)
	limited, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	cmd := exec.CommandContext(limited, "/bin/sh", "-c", script, engine, token)
	cmd.Env, cmd.WaitDelay = private.Environ, time.Second
	if output, err := cmd.CombinedOutput(); err != nil {
		log.Printf("job %s: removing its containers: %v: %s", root, err, output)
	}
	return ctx.Err()
}

func (s *scheduler) began(ctx context.Context, r run, a ledger.Agent) bool {
	if !a.Joined.IsZero() {
		record, _ := jobdir.ReadRecord(ctx, s.tree, r.ID, r.Attempt, a.Name)
		return record != nil && !a.Succeeds(record)
	}
	_, err := os.Lstat(s.Path(jobdir.Replica(r.ID, r.Attempt, a.Name)))
	return err == nil
}

func describeExit(state *os.ProcessState, err error) string {
	if err != nil {
		return "went away"
	}
	if status := state.Sys().(syscall.WaitStatus); status.Signaled() {
		return "was ended by " + unix.SignalName(status.Signal())
	}
	return fmt.Sprintf("exited with %d and no record of how the job ended", state.ExitCode())
}

// lastWords returns the first thing that an agent reported of itself.
func lastWords(stderr *os.File) string {
	if stderr == nil {
		return ""
	}
	text, _ := io.ReadAll(io.NewSectionReader(stderr, 0, 500))
	line, _, _ := strings.Cut(strings.TrimSpace(string(text)), "\n")
	if line == "" {
		return ""
	}
	return ": " + strings.ToValidUTF8(line, "?")
}

// stop tells the agents of a run to end, and why.
func (s *scheduler) stop(ctx context.Context, r run) {
	deadline := r.Stop.At.Add(r.plan.Spec.GracePeriod()).Add(stopPatience)
	overdue := time.Now().After(deadline)
	if !overdue {
		s.lookAgainAt(deadline)
	}
	written := false
	for _, a := range r.Run.Agents {
		known := s.agents[a.Token]
		switch {
		case known == nil || known.gone:
		case overdue:
			known.signal(a.Token, syscall.SIGKILL)
		case known.told != r.Stop.Reason:
			if !written {
				// Without it the agents take the signal for a preemption, which the ledger puts right.
				if err := jobdir.WriteStop(ctx, s.tree, r.ID, jobdir.Stop{Attempt: r.Attempt, Reason: r.Stop.Reason, Message: r.Stop.Message}); err != nil {
					log.Printf("job %s: %v", r.ID, err)
				}
				written = true
			}
			known.told = r.Stop.Reason
			known.signal(a.Token, syscall.SIGTERM)
		}
	}
}

// signal ignores failure, which means that the agent has just ended.
func (a *agent) signal(token string, sig syscall.Signal) {
	if a.process != nil {
		_ = a.process.Signal(sig)
		return
	}
	bearers := proc.Bearing(token)
	for _, bearer := range bearers {
		if !slices.ContainsFunc(bearers, func(parent proc.Info) bool { return parent.PID == bearer.Parent }) {
			_ = bearer.ID().Signal(sig)
		}
	}
}
