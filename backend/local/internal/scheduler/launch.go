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

	"github.com/stintml/stint/backend/local/internal/jobdb"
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
		"--token", a.Token, "--gpus", strings.Join(a.Devices.Indexes(), ","),
	}
	if _, trial, ok := job.SplitTrialID(r.ID); ok {
		argv = append(argv, "--trial", strconv.Itoa(trial))
	}
	if !a.Joined.IsZero() {
		argv = append(argv, "--nodes", strconv.Itoa(r.Current.Workers))
	}
	env := append(proc.WithoutToken(private.Environ), proc.TokenVariable+"="+a.Token)
	command := agentCommand{Argv: argv, Env: env, Umask: r.Submitter.Umask}
	if launcher := s.dialLauncher(r); launcher != nil {
		return nil, startThrough(launcher, command, stderr)
	}

	c := &child{sweep: r.RootID(), since: time.Now()}
	var stdin *os.File
	if reusable(r.JobRecord) {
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
