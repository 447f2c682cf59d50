package scheduler

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stintml/stint/backend/local/internal/jobdb"
	"github.com/stintml/stint/internal/gpu"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/process/proc"
	"github.com/stintml/stint/job"
)

// launch starts an agent as the job's submitter would have, and detached from this process.
// It returns no child for one that a launcher has started.
func (s *scheduler) launch(ctx context.Context, r activeJob, a jobdb.Allocation, stderr *os.File) (*child, error) {
	if r.planErr != nil {
		return nil, r.planErr
	}
	program, err := s.agentProgram(r)
	if err != nil {
		return nil, err
	}
	planFile := lifecycle.PlanFile(r.RootID())
	if !s.plansWritten[r.RootID()] {
		if err := s.writePlan(ctx, r, planFile); err != nil {
			return nil, err
		}
		s.plansWritten[r.RootID()] = true
	}
	private, err := s.ReadPrivate(r.RootID())
	if err != nil {
		return nil, fmt.Errorf("reading the submitter's environment: %w", err)
	}

	argv := []string{
		program, "run", "--plan", s.Path(planFile), "--rank", strconv.Itoa(a.Rank), "--attempt", strconv.Itoa(r.Attempt),
		"--token", a.Token, "--gpus", strings.Join(r.machine.Names(a.Devices), ","),
	}
	if _, trial, ok := job.SplitTrialID(r.ID); ok {
		argv = append(argv, "--trial", strconv.Itoa(trial))
	}
	if !a.Joined.IsZero() {
		argv = append(argv, "--nodes", strconv.Itoa(r.Current.Workers))
	}
	env := append(proc.WithoutToken(private.Environ), proc.TokenVariable+"="+a.Token, gpu.VendorVariable+"="+string(r.machine.GPUVendor()))
	command := agentCommand{Argv: argv, Env: env, Umask: r.Submitter.Umask}
	if launcher := s.dialLauncher(r); launcher != nil {
		return nil, startThrough(launcher, command, stderr)
	}

	c := &child{sweep: r.RootID(), since: time.Now()}
	var stdin *os.File
	// An agent with GPUs may not run further trials, since it is given its devices as it starts.
	if r.IsTrial() && len(r.Demand.Replicas) == 1 && r.GPUs == 0 {
		c.more, stdin, err = socketPair()
		if err != nil {
			return nil, err
		}
		defer stdin.Close()
		command.Argv = append(argv, "--more")
	}
	c.process, err = command.start(stdin, stderr)
	if err != nil {
		c.more.Close()
		return nil, err
	}
	return c, nil
}

// agentCommand is how an agent is started.
type agentCommand struct {
	Argv, Env []string
	Umask     int
}

// start gives the agent the null device where stdin is nil.
func (c agentCommand) start(stdin, stderr *os.File) (*os.Process, error) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	// The umask applies to all goroutines, which is safe because they write in a folder that only the owner can enter.
	previous := syscall.Umask(c.Umask)
	defer syscall.Umask(previous)
	return os.StartProcess(c.Argv[0], c.Argv, &os.ProcAttr{
		Dir: "/", Env: c.Env, Files: []*os.File{cmp.Or(stdin, null), null, stderr}, Sys: &syscall.SysProcAttr{Setsid: true},
	})
}

// agentProgram prefers the agent that was installed with this scheduler to the
// submitter's, which an upgrade may have removed since.
func (s *scheduler) agentProgram(r activeJob) (string, error) {
	for _, program := range []string{filepath.Join(filepath.Dir(s.self), "stint-agent"), r.Submitter.AgentProgram} {
		if _, err := os.Stat(program); err == nil {
			return program, nil
		}
	}
	_, err := os.Stat(s.self)
	s.uninstalled = err != nil
	return "", fmt.Errorf("%s is gone, and there is no stint-agent beside %s", r.Submitter.AgentProgram, s.self)
}

// writePlan puts the plan in the job tree. It updates the paths, since the folder and the programs may have moved since the submit.
func (s *scheduler) writePlan(ctx context.Context, r activeJob, name string) error {
	p := *r.plan
	p.Site.Root = s.Path()
	p.Site.PrivateFile = s.PrivateFile(r.RootID())
	p.Site.OnExit = []string{s.self, Command, s.Path()}
	// Setting limits costs a job a few milliseconds, so it is skipped if the job would inherit the same ones.
	inherited := s.limits()
	inherited.Umask = r.Submitter.Umask
	if p.Site.Limits != nil && p.Site.Limits.Equal(inherited) {
		p.Site.Limits = nil
	}
	data, err := p.Encode()
	if err != nil {
		return err
	}
	return s.tree.Put(ctx, name, bytes.NewReader(data))
}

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
