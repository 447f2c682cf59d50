package agent

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/agent/supervise"
	"github.com/stintml/stint/internal/process/proc"
	"github.com/stintml/stint/internal/protocol/jobdir"
)

// An agent is two processes, so that either can clean up after the other is
// killed. The outer one, the guard, only passes on signals and waits.

// GuardFD is the inner process's end of its connection to the guard.
const GuardFD = 3

// guardState is what the guard needs to know if the inner process dies.
type guardState struct {
	Trial   int      `json:"trial,omitempty"`
	Attempt int      `json:"attempt,omitempty"`
	TempDir string   `json:"tempDir,omitempty"`
	OnExit  []string `json:"onExit,omitempty"`
	// Left means that the inner process finished normally.
	Left bool `json:"left,omitempty"`
	// Abandoned means that the job's processes must be killed, and nothing saved.
	Abandoned bool `json:"abandoned,omitempty"`
}

// Guard runs this program again with args, which must make it call [Run], and returns its exit code.
// If sentryVariable is set, a sentry watches the guard, as [startSentry] says.
func Guard(ctx context.Context, opts Options, args []string, sentryVariable string) (int, error) {
	parent := os.Getppid()
	signals := catchSignals()
	if sentryVariable != "" {
		opts.Token = rand.Text()
	}
	_ = proc.AdoptOrphans() // if this fails, the scheduler finds orphans by their token
	inner, conn, err := startInner(opts.Token, args)
	if err != nil {
		return 0, fmt.Errorf("starting the agent's inner process: %w", err)
	}
	defer conn.Close()
	if sentryVariable != "" {
		dismiss := startSentry(inner, opts.Token, sentryVariable)
		defer dismiss()
	}
	lastState := make(chan guardState)
	go func() {
		var last guardState
		// The inner process handles signals by the time it sends its first message.
		forward := sync.OnceFunc(func() { go forwardSignals(signals, inner) })
		decoder := json.NewDecoder(conn)
		for {
			var next guardState
			if decoder.Decode(&next) != nil {
				lastState <- last
				return
			}
			next.Abandoned = next.Abandoned || last.Abandoned
			last = next
			forward()
		}
	}()
	status := reapUntil(inner)
	last := <-lastState
	code := status.ExitStatus()
	if last.Abandoned {
		killJob(ctx)
	} else if !last.Left {
		code = recoverAfterKill(ctx, opts, last)
	}
	// A parent that is still alive sees the agent exit, and needs no OnExit command.
	if parent == 1 || os.Getppid() != parent {
		startOnExit(last.OnExit)
	}
	return code, nil
}

func startInner(token string, args []string) (pid int, conn *os.File, err error) {
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return 0, nil, err
	}
	syscall.CloseOnExec(ends[0])
	syscall.CloseOnExec(ends[1])
	defer syscall.Close(ends[1])
	conn = os.NewFile(uintptr(ends[0]), "guard")
	environ := os.Environ()
	if token != "" {
		environ = append(proc.WithoutToken(environ), proc.TokenVariable+"="+token)
	}
	// With its own process group, the inner process survives a kill of the guard's group.
	pid, err = syscall.ForkExec(executable(), append([]string{os.Args[0]}, args...), &syscall.ProcAttr{
		Env: environ, Files: []uintptr{0, 1, 2, GuardFD: uintptr(ends[1])}, Sys: &syscall.SysProcAttr{Setpgid: true},
	})
	if err != nil {
		conn.Close()
	}
	return pid, conn, err
}

func forwardSignals(signals <-chan os.Signal, pid int) {
	id, _ := proc.Identify(pid)
	// A scheduler may send its SIGCONT to the guard alone.
	resumed := make(chan os.Signal, 1)
	signal.Notify(resumed, syscall.SIGCONT)
	go func() {
		for range resumed {
			_ = id.Signal(syscall.SIGCONT) // it may have ended
		}
	}()
	for sig := range signals {
		// Both mean the same to the inner process, which can then tell a SIGTERM that was sent to the whole job.
		if sig == syscall.SIGTERM {
			sig = syscall.SIGINT
		}
		_ = id.Signal(sig.(syscall.Signal)) // it may have ended
		_ = id.Signal(syscall.SIGCONT)      // someone may have suspended it
	}
}

func reapUntil(pid int) (status syscall.WaitStatus) {
	for {
		if ended, err := syscall.Wait4(-1, &status, 0, nil); ended == pid || errors.Is(err, syscall.ECHILD) {
			return status
		}
	}
}

func killJob(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if err := proc.KillTree(ctx, os.Getpid()); err != nil {
		warn("%v", err)
	}
}

// recoverAfterKill stops the job's processes, saves its files and writes its last record, for an inner
// process that was killed. It returns the exit code.
func recoverAfterKill(ctx context.Context, opts Options, last guardState) int {
	killJob(ctx)
	if last.TempDir != "" {
		_ = os.RemoveAll(last.TempDir)
	}
	opts.Identity.Trial = last.Trial
	a, err := newAgent(ctx, opts)
	if err != nil || last.Attempt == 0 {
		warn("the agent was killed before it began")
		return killedCode
	}
	record, _ := jobdir.ReadRecord(ctx, a.root, a.jobID, last.Attempt, a.slot.Name())
	switch {
	case record == nil:
		record = a.newRecord(last.Attempt)
	case record.State.Final():
		return killedCode
	}
	a.history, _, _ = a.readHistory(ctx, last.Attempt)
	record.Warn(a.saveAfterKill(ctx, record))
	return a.exitCode(a.closeAbandoned(ctx, record))
}

// startOnExit starts the command without the agent's session, open files or token.
func startOnExit(argv []string) {
	if len(argv) == 0 {
		return
	}
	if err := supervise.Detach(argv, proc.WithoutToken(os.Environ())); err != nil {
		warn("%v", err)
	}
}

// guardLink is the inner process's connection to the guard. Without a guard it only holds the state.
type guardLink struct {
	conn *os.File
	// gone ends when the guard does.
	gone       context.Context
	guardState guardState
}

func newGuardLink(conn *os.File) *guardLink {
	g := &guardLink{conn: conn, gone: context.Background()}
	if conn == nil {
		return g
	}
	gone, cancel := context.WithCancel(g.gone)
	g.gone = gone
	go func() {
		defer cancel()
		_, _ = io.ReadFull(conn, make([]byte, 1)) // the guard never writes
	}()
	return g
}

func (g *guardLink) update(change func(*guardState)) {
	change(&g.guardState)
	if g.conn != nil {
		_ = json.NewEncoder(g.conn).Encode(g.guardState) // g.gone reports a guard that has died
	}
}

// abandon has the guard kill the job once this process has exited. Any goroutine may call it.
func (g *guardLink) abandon() {
	if g.conn != nil {
		_ = json.NewEncoder(g.conn).Encode(guardState{Abandoned: true}) // a pod ends with its guard
	}
}

func (g *guardLink) leave() {
	g.update(func(n *guardState) { n.Left = true })
	if g.conn == nil || g.gone.Err() != nil {
		startOnExit(g.guardState.OnExit)
		return
	}
	// The job ends when the guard does, which it cannot if someone has suspended it.
	_ = syscall.Kill(os.Getppid(), syscall.SIGCONT)
}
