package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"strings"
	"syscall"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/agent/supervise"
	"github.com/stintml/stint/internal/protocol/control"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

const (
	// handoverTime is how long the agent of the previous attempt may take to leave.
	handoverTime = 10 * time.Second
	// hangUpTime is how long a command may outlive the user who ran it.
	hangUpTime = 2 * time.Second
)

// listen opens the control socket. An agent that has claimed no attempt learns here that it is a second one.
func (a *agent) listen(server *control.Server) error {
	names := []string{a.slot.Name()}
	if a.slot.Rank == 0 {
		names = append(names, "")
	}
	deadline := time.Now().Add(handoverTime)
	for _, name := range names {
		address := control.Address{Root: a.plan.Site.Root, Job: a.jobID, Replica: name}
		err := server.Listen(address)
		for errors.Is(err, syscall.EADDRINUSE) && time.Now().Before(deadline) && sleep(a.interrupted, 10*time.Millisecond) {
			err = server.Listen(address)
		}
		switch {
		case errors.Is(err, syscall.EADDRINUSE) && a.id.Attempt == 0:
			return job.Errorf(job.ErrExists, "another agent is running %s of job %s", a.slot.Name(), a.jobID)
		case err != nil:
			a.warnings = append(a.warnings, "exec and attach cannot reach this job: "+err.Error())
		}
	}
	return nil
}

func (a *agent) handle(ctx context.Context, req control.Request, streams driver.Streams) (int, error) {
	a.mu.Lock()
	at := a.current
	leader := a.leader
	a.mu.Unlock()
	switch req.Verb {
	case control.VerbStop:
		a.interrupt(req.Reason, req.Message)
		return 0, nil
	case control.VerbRelease:
		defer a.release()
		_ = a.root.Put(ctx, path.Join(jobdir.Job(a.jobID), jobdir.PulledFile), strings.NewReader("")) // it only spares them from prune
		return 0, nil
	case control.VerbLogRead:
		a.lingering.logRead.Store(int64(req.Attempt))
		return 0, nil
	case control.VerbScale:
		if a.slot.Rank != 0 || leader == nil || a.plan.Site.Operator {
			return 0, job.Errorf(job.ErrState, "%s does not lead job %s, so it cannot scale it", a.slot.Name(), a.jobID)
		}
		return 0, leader.Scale(req.Workers)
	case control.VerbSync:
		if at == nil {
			return 0, nil
		}
		return 0, at.copies.sync(ctx)
	case control.VerbExec, control.VerbAttach:
		if at == nil {
			return 0, job.Errorf(job.ErrState, "%s is waiting for the job's other replicas", a.slot.Name())
		}
		if req.Verb == control.VerbAttach {
			return 0, at.attach(ctx, streams)
		}
		return at.exec(ctx, req.Argv, streams)
	}
	return 0, job.Errorf(job.ErrUnsupported, "the job's agent does not know the request %q", req.Verb)
}

func (at *attempt) exec(ctx context.Context, argv []string, streams driver.Streams) (int, error) {
	at.mu.Lock()
	env := maps.Clone(at.env)
	enter := at.launch.Enter
	at.mu.Unlock()
	if env == nil || at.running.Err() != nil {
		return 0, job.Errorf(job.ErrState, "%s is not running", at.agent.slot.Name())
	}
	if streams.Terminal != nil && env["TERM"] == "" {
		env["TERM"] = "xterm-256color"
	}
	if len(argv) == 0 {
		argv = []string{"sh", "-c", `for shell in "$SHELL" bash sh; do command -v "$shell" >/dev/null && exec "$shell"; done`}
	}
	if enter != nil {
		argv = enter(argv, streams.Terminal != nil)
	}
	c := supervise.Command{Argv: argv, Env: env, Dir: at.node.WorkDir, Class: supervise.Aside}
	disconnect, err := connectStreams(ctx, &c, streams)
	if err != nil {
		return 0, err
	}
	defer disconnect()
	child, err := at.supervisor.Start(c)
	if exit, ok := errors.AsType[*launch.ExitError](err); ok {
		fmt.Fprintln(streams.Stderr, "stint:", exit.Message)
		return exit.Code, nil
	} else if errors.Is(err, supervise.ErrStopping) {
		return 0, job.Errorf(job.ErrState, "%w", err)
	} else if err != nil {
		return 0, err
	}
	return at.supervisor.Wait(ctx, child, hangUpTime), nil
}

// connectStreams gives a command a user's streams. disconnect returns once its output has been passed on.
func connectStreams(ctx context.Context, c *supervise.Command, streams driver.Streams) (disconnect func(), err error) {
	if streams.Terminal != nil {
		t, err := openTerminal()
		if err != nil {
			return nil, err
		}
		t.connect(c, streams.Stdout)
		t.serve(ctx, streams)
		return t.close, nil
	}
	stdout, err := pipeTo(streams.Stdout)
	if err != nil {
		return nil, err
	}
	stderr, err := pipeTo(streams.Stderr)
	if err != nil {
		stdout.close()
		return nil, err
	}
	stdin, feed, err := os.Pipe()
	disconnect = func() {
		stdout.close()
		stderr.close()
		stdin.Close()
		feed.Close()
	}
	if err != nil {
		disconnect()
		return nil, err
	}
	go func() {
		defer feed.Close()
		_, _ = io.Copy(feed, streams.Stdin)
	}()
	c.Stdin = stdin
	c.Stdout = stdout.input
	c.Stderr = stderr.input
	return disconnect, nil
}

// attach follows the log, so that a slow or absent user never holds up the job.
func (at *attempt) attach(ctx context.Context, streams driver.Streams) error {
	if at.terminal == nil || at.output == nil {
		return job.Errorf(job.ErrState, "%s has no terminal: only rank 0 of a job that was run with -i has one", at.agent.slot.Name())
	}
	log, err := os.Open(at.agent.local(at.dir, jobdir.LogFile))
	if err != nil {
		return err
	}
	defer log.Close()
	at.terminal.serve(ctx, streams)
	for offset := int64(0); ; {
		size, terminalFrom, grown := at.output.progress()
		if terminalFrom < 0 {
			terminalFrom = size
		}
		// The setup's output did not pass a terminal, and the user's own is raw by now.
		if streams.Terminal != nil && offset < terminalFrom {
			if _, err := io.CopyN(withReturns{streams.Stdout}, log, terminalFrom-offset); err != nil {
				return err
			}
			offset = terminalFrom
		}
		if _, err := io.CopyN(streams.Stdout, log, size-offset); err != nil || grown == nil {
			return err
		}
		offset = size
		select {
		case <-grown:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

type withReturns struct{ to io.Writer }

func (w withReturns) Write(p []byte) (int, error) {
	_, err := w.to.Write(bytes.ReplaceAll(p, []byte("\n"), []byte("\r\n")))
	return len(p), err
}
