// Package supervise starts a job's processes, reaps them and all that they leave
// behind, and stops them. A program may have one Supervisor at work at a time,
// and must start no process by other means while that has children.
package supervise

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/internal/process/limits"
	"github.com/stintml/stint/internal/process/proc"
)

// Class says when a process, with all below it, is stopped.
type Class int

const (
	// Work is the job itself. It is asked to stop first, and is given the grace period.
	Work Class = iota
	// Service is asked to stop once the work has.
	Service
	// Auxiliary is not part of the job, and is killed last.
	Auxiliary
)

// Command is a process to start, in a session of its own.
type Command struct {
	Argv  []string
	Env   map[string]string
	Dir   string
	Class Class
	// Stdin, Stdout and Stderr are the null device when nil.
	Stdin, Stdout, Stderr *os.File
	// Terminal makes Stdin the controlling terminal.
	Terminal bool
	// Forwards means that it passes SIGTERM on to its children, so the supervisor must not signal them too.
	Forwards bool
	// EndsLast means that it is a shell which must not act on SIGTERM until the others have saved.
	EndsLast bool
	// Limits, when set, replace those that it would inherit.
	Limits *limits.Limits
}

// Child is a process that was started.
type Child struct {
	PID int
	// Unmet names those of its limits that the system refused.
	Unmet []string
	// Done is closed when it has ended, and the fields below are set.
	Done chan struct{}
	// Code is its exit code, or 128+N if it was ended by Signal N.
	Code   int
	Signal syscall.Signal
	CPU    time.Duration

	class    Class
	forwards bool
	terminal bool
	endsLast bool
}

// ErrStopping refuses a process because the others are being stopped.
var ErrStopping = errors.New("the job is stopping")

// Supervisor is the parent of a job's processes.
type Supervisor struct {
	// Log, if it is set before Stop, takes what a process prints to a pipe whose reader has been stopped.
	Log io.Writer
	// SparesSrun means that Stop sends srun no SIGTERM, which it would answer by killing its tasks. The caller has those signalled.
	SparesSrun atomic.Bool

	// adopts is false where orphans go to init, and can be reached only by their process group.
	adopts bool
	// insideDir and enter are set by StartInside.
	insideDir string
	enter     []string

	mu       sync.Mutex
	children map[int]*Child
	started  int
	// childless is closed while this process has no children.
	childless chan struct{}
	stopping  bool
	asked     map[proc.ID]bool
	groups    []int
	// postponed holds the processes that are marked as asked but have not yet been sent SIGTERM.
	postponed map[proc.ID]stillNeeded
	// lastCall is when a shell that ends last gets its SIGTERM even if others are still saving, so that its trap has time to run.
	lastCall time.Time
	// daemons holds the processes that ran before the command.
	daemons map[proc.ID]bool
	// keptPipes holds the pipes that the supervisor drains once their readers have exited.
	keptPipes  map[proc.Pipe]*os.File
	pipeDrains sync.WaitGroup
}

var self = os.Getpid()

// New makes this process adopt its descendants' orphans.
func New() *Supervisor {
	s := &Supervisor{
		adopts:    proc.AdoptOrphans() == nil,
		children:  map[int]*Child{},
		childless: make(chan struct{}),
		asked:     map[proc.ID]bool{},
		postponed: map[proc.ID]stillNeeded{},
		daemons:   map[proc.ID]bool{},
		keptPipes: map[proc.Pipe]*os.File{},
	}
	close(s.childless)
	return s
}

// StartInside has every process start in dir, through the command enter, which
// runs its arguments in another mount namespace. It must come before any Start.
func (s *Supervisor) StartInside(dir string, enter []string) {
	s.insideDir = dir
	s.enter = enter
}

// Start starts a process. If the program is at fault, the error is a [launch.ExitError].
func (s *Supervisor) Start(c Command) (*Child, error) {
	c.Dir = cmp.Or(s.insideDir, c.Dir)
	program, err := lookPath(c)
	if err != nil {
		return nil, err
	}
	if s.enter != nil {
		program = s.enter[0]
		c.Argv = slices.Concat(s.enter, c.Argv)
	}
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	attr := &syscall.ProcAttr{Dir: c.Dir, Env: envvars.List(c.Env), Sys: &syscall.SysProcAttr{Setsid: true, Setctty: c.Terminal}}
	for _, file := range []*os.File{c.Stdin, c.Stdout, c.Stderr} {
		attr.Files = append(attr.Files, cmp.Or(file, null).Fd())
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopping {
		return nil, ErrStopping
	}
	var unmet []string
	start := syscall.ForkExec
	if c.Limits != nil {
		start = limitedStarter(*c.Limits, &unmet)
	}
	pid, err := forkExec(start, program, c.Argv, attr)
	if err != nil {
		return nil, err
	}
	child := &Child{PID: pid, Unmet: unmet, Done: make(chan struct{}), class: c.Class, forwards: c.Forwards, terminal: c.Terminal, endsLast: c.EndsLast}
	s.children[pid] = child
	s.started++
	if isClosed(s.childless) {
		s.childless = make(chan struct{})
		go s.reap(s.started)
	}
	return child, nil
}

// Run starts a process and waits for it, as [Supervisor.Wait] does. If stdout is not nil, it replaces c.Stdout.
func (s *Supervisor) Run(ctx context.Context, c Command, stdout io.Writer, grace time.Duration) (child *Child, code int, err error) {
	if stdout != nil {
		pump, err := PipeTo(stdout)
		if err != nil {
			return nil, 0, err
		}
		defer pump.Close()
		c.Stdout = pump.Input
	}
	child, err = s.Start(c)
	if err != nil {
		return nil, 0, err
	}
	return child, s.Wait(ctx, child, grace), nil
}

// RunCombined is Run with both of the process's streams going to output, and no grace period.
func (s *Supervisor) RunCombined(ctx context.Context, c Command, output io.Writer) (code int, err error) {
	pump, err := PipeTo(output)
	if err != nil {
		return 0, err
	}
	defer pump.Close()
	c.Stdout = pump.Input
	c.Stderr = pump.Input
	_, code, err = s.Run(ctx, c, nil, 0)
	return code, err
}

// StartServices comes just before the job's command. It starts the services, each with the command that
// describe gives, and returns a channel that delivers each one that ends.
func (s *Supervisor) StartServices(services []launch.Process, describe func(launch.Process, Class) Command) (<-chan *Child, error) {
	s.markDaemons()
	ended := make(chan *Child, len(services))
	for _, service := range services {
		child, err := s.Start(describe(service, Service))
		if err != nil {
			return nil, err
		}
		go func() {
			<-child.Done
			ended <- child
		}()
	}
	return ended, nil
}

// reap waits for children until there is none.
func (s *Supervisor) reap(started int) {
	for {
		var status syscall.WaitStatus
		var usage syscall.Rusage
		pid, err := syscall.Wait4(-1, &status, 0, &usage)

		s.mu.Lock()
		if errors.Is(err, syscall.ECHILD) && started == s.started {
			close(s.childless)
			s.mu.Unlock()
			return
		}
		started = s.started
		if child := s.children[pid]; child != nil {
			delete(s.children, pid)
			child.Code = status.ExitStatus()
			if status.Signaled() {
				child.Signal = status.Signal()
				child.Code = 128 + int(status.Signal())
			}
			child.CPU = time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
			if !s.adopts && syscall.Kill(-pid, 0) == nil {
				s.groups = append(s.groups, pid)
			}
			close(child.Done)
		}
		s.mu.Unlock()
	}
}

// Signal sends sig to a child, unless it has ended.
func (s *Supervisor) Signal(child *Child, sig syscall.Signal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.children[child.PID] == child {
		_ = syscall.Kill(child.PID, sig)
	}
}

// Wait returns a child's exit code. When ctx ends, the child and all below it
// are sent SIGTERM, and are killed if the child outlives grace.
func (s *Supervisor) Wait(ctx context.Context, child *Child, grace time.Duration) int {
	select {
	case <-child.Done:
		return child.Code
	case <-ctx.Done():
	}
	isChild := func(root proc.Info) bool { return root.PID == child.PID }
	s.askToStop(s.trees(isChild))
	select {
	case <-child.Done:
	case <-time.After(grace):
		for _, tree := range s.trees(isChild) {
			proc.KillTogether(tree)
		}
		select {
		case <-child.Done:
		case <-time.After(killTimeout):
			return 128 + int(syscall.SIGKILL)
		}
	}
	return child.Code
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
