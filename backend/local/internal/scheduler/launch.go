package scheduler

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/stintml/stint/backend/local/internal/ledger"
	"github.com/stintml/stint/backend/local/internal/machine"
	"github.com/stintml/stint/internal/process/proc"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// launch starts an agent as the job's submitter would have, and detached from this process.
// It returns no child for one that a deputy has started.
func (s *scheduler) launch(ctx context.Context, r run, a ledger.Agent, stderr *os.File) (*child, error) {
	if r.fault != nil {
		return nil, r.fault
	}
	program, err := s.agentProgram(r)
	if err != nil {
		return nil, err
	}
	planFile := path.Join(jobdir.Job(r.Root()), jobdir.PlanFile)
	if !s.planned[r.Root()] {
		if err := s.writePlan(ctx, r, planFile); err != nil {
			return nil, err
		}
		s.planned[r.Root()] = true
	}
	private, err := s.ReadPrivate(r.Root())
	if err != nil {
		return nil, fmt.Errorf("reading the submitter's environment: %w", err)
	}

	argv := []string{
		program, "run", "--plan", s.Path(planFile), "--rank", strconv.Itoa(a.Rank), "--attempt", strconv.Itoa(r.Attempt),
		"--token", a.Token, "--gpus", strings.Join(machine.Indexes(a.Devices), ","),
	}
	if _, trial, ok := job.SplitTrialID(r.ID); ok {
		argv = append(argv, "--trial", strconv.Itoa(trial))
	}
	if !a.Joined.IsZero() {
		argv = append(argv, "--nodes", strconv.Itoa(r.Run.Workers))
	}
	env := slices.DeleteFunc(private.Environ, func(entry string) bool { return strings.HasPrefix(entry, proc.TokenVariable+"=") })
	command := agentCommand{Argv: argv, Env: append(env, proc.TokenVariable+"="+a.Token), Umask: r.Launch.Umask}
	if deputy := s.deputyFor(r); deputy != nil {
		return nil, delegate(deputy, command, stderr)
	}

	c := &child{sweep: r.Root(), since: time.Now()}
	var stdin *os.File
	if reusable(r.Entry) {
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
	// What other goroutines create meanwhile is inside a folder that only the owner can enter.
	defer syscall.Umask(syscall.Umask(c.Umask))
	return os.StartProcess(c.Argv[0], c.Argv, &os.ProcAttr{
		Dir: "/", Env: c.Env, Files: []*os.File{cmp.Or(stdin, null), null, stderr}, Sys: &syscall.SysProcAttr{Setsid: true},
	})
}

// agentProgram prefers the agent that was installed with this scheduler to the
// submitter's, which an upgrade may have removed since.
func (s *scheduler) agentProgram(r run) (string, error) {
	for _, program := range []string{filepath.Join(filepath.Dir(s.self), "stint-agent"), r.Launch.Agent} {
		if _, err := os.Stat(program); err == nil {
			return program, nil
		}
	}
	_, err := os.Stat(s.self)
	s.uninstalled = err != nil
	return "", fmt.Errorf("%s is gone, and there is no stint-agent beside %s", r.Launch.Agent, s.self)
}

// writePlan names the folder and the programs as they are now, which may not be as they were at submit.
func (s *scheduler) writePlan(ctx context.Context, r run, name string) error {
	p := *r.plan
	p.Site.Root, p.Site.PrivateFile = s.Path(), s.PrivateFile(r.Root())
	p.Site.OnExit = []string{s.self, Command, s.Path()}
	// Setting limits costs a job a few milliseconds, and most would inherit the same.
	inherited := s.limits()
	inherited.Umask = r.Launch.Umask
	if p.Site.Limits != nil && p.Site.Limits.Equal(inherited) {
		p.Site.Limits = nil
	}
	data, err := p.Encode()
	if err != nil {
		return err
	}
	return s.tree.Put(ctx, name, bytes.NewReader(data))
}
