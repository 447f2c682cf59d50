package framework

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/agent/modelcache"
	"github.com/stintml/stint/internal/agent/pyreport"
	"github.com/stintml/stint/internal/agent/runtimes"
	"github.com/stintml/stint/internal/agent/supervise"
	"github.com/stintml/stint/internal/agent/tensorboard"
	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/job"
)

// settleTime lets a tee finish by itself after a command that was killed.
const settleTime = 200 * time.Millisecond

// contained is the agent inside a container, and its first process.
type contained struct {
	handoff
	supervisor *supervise.Supervisor
	// abandoned ends when the outer agent has exited.
	abandoned context.Context
}

func runContained(ctx context.Context, args []string) int {
	stopped, release := signal.NotifyContext(ctx, syscall.SIGTERM)
	defer release()
	c := contained{supervisor: supervise.New()}
	if err := loadArgument(args, &c.handoff); err != nil {
		return fail(job.ExitStint, err)
	}
	c.supervisor.Log = os.Stdout
	os.Remove(args[0]) // It holds secrets.
	c.abandoned = whileHeld(ctx, filepath.Join(c.Temp, lifelineFile))
	context.AfterFunc(c.abandoned, release)

	code, err := c.run(stopped)
	var exit *launch.ExitError
	switch {
	case errors.As(err, &exit):
		return fail(exit.Code, err)
	case err != nil && stopped.Err() != nil:
		return 128 + int(syscall.SIGTERM)
	case err != nil:
		return fail(job.ExitStint, err)
	}
	return code
}

// whileHeld returns a context that ends when a named pipe's writer goes away.
// Where pipes do not reach into the container, as on macOS, the writer's one
// byte is missing, and the context never ends.
func whileHeld(ctx context.Context, path string) context.Context {
	pipe, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return ctx
	}
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer pipe.Close()
		if heard, _ := io.Copy(io.Discard, pipe); heard == 0 {
			<-ctx.Done()
		}
		cancel()
	}()
	return ctx
}

func (c *contained) run(ctx context.Context) (int, error) {
	r := &c.Replica
	r.Log = os.Stdout
	r.Run = c.step
	r.TempDir = func() (string, error) { return c.Temp, nil }
	env := envvars.Parse(os.Environ())
	maps.Copy(env, c.Env)
	env["PWD"] = c.WorkDir
	env["PATH"] = cmp.Or(env["PATH"], supervise.DefaultPath)
	modelcache.Keep(r, env, []string{c.Temp}, true)
	main, err := runtimes.Prepare(ctx, r, env)
	if err != nil {
		return 0, err
	}
	planned, err := NewLaunch(ctx, r, c.Members, pyreport.Hook(r, main))
	if err != nil {
		return 0, err
	}
	if planned.Close != nil {
		defer planned.Close()
	}
	serviceEnded, err := c.supervisor.StartServices(planned.Services, c.command)
	if err != nil {
		return 0, err
	}
	child, err := c.supervisor.Start(c.command(planned.Main, supervise.Work))
	if err != nil {
		return 0, err
	}
	_ = saveJSON(filepath.Join(c.Temp, pidFile), child.PID) // Without it, exec has the image's environment.
	running, halt := context.WithCancel(ctx)
	go pyreport.Watch(running, c.supervisor, r)
	if r.TensorBoardPort != 0 {
		tensorboard.Start(running, c.supervisor, r, main)
	}
	failure := c.await(ctx, planned, child, serviceEnded)
	halt()
	if err := errors.Join(failure, c.supervisor.Stop(c.abandoned, c.Plan.Spec.GracePeriod())); err != nil {
		return 0, err
	}
	<-child.Done
	if planned.ExitCode != nil {
		return planned.ExitCode(child.Code), nil
	}
	return child.Code, nil
}

// await returns when it is time to stop.
func (c *contained) await(ctx context.Context, planned launch.Launch, main *supervise.Child, serviceEnded <-chan *supervise.Child) error {
	// The command has a session of its own, which the terminal's signals do not reach.
	typed := make(chan os.Signal, 1)
	signal.Notify(typed, syscall.SIGINT, syscall.SIGWINCH)
	var poll <-chan time.Time
	if planned.OnMembers != nil && c.Plan.Spec.Nodes.Elastic() {
		poll = time.Tick(time.Second)
	}
	for {
		select {
		case <-main.Done:
			return c.afterCommand(ctx, main)
		case <-ctx.Done():
			return nil
		case service := <-serviceEnded:
			return fmt.Errorf("a service of the framework ended before the command, with exit code %d", service.Code)
		case code := <-planned.Failed:
			reportFailure(filepath.Join(c.Temp, outerPipe), failure{Code: code})
		case sig := <-typed:
			_ = syscall.Kill(-main.PID, sig.(syscall.Signal))
		case <-poll:
			var members []launch.Member
			sameName := func(a, b launch.Member) bool { return a.Name == b.Name && slices.Equal(a.Ports, b.Ports) }
			if launch.ReadJSON(filepath.Join(c.Temp, membersFile), &members) != nil || slices.EqualFunc(members, c.Members, sameName) {
				continue
			}
			c.Members = members
			if err := planned.OnMembers(members); err != nil {
				return err
			}
		}
	}
}

// afterCommand tells the agent outside what the command has left running.
func (c *contained) afterCommand(ctx context.Context, main *supervise.Child) error {
	if main.Signal != 0 {
		c.supervisor.AwaitWork(ctx, settleTime)
		return nil
	}
	if names := c.supervisor.Leftovers(ctx); len(names) > 0 {
		return saveJSON(filepath.Join(c.Temp, leftoversFile), names)
	}
	return nil
}

// command merges the two output streams, since a container engine would not keep their order.
func (c *contained) command(p launch.Process, class supervise.Class) supervise.Command {
	return supervise.Command{
		Argv: p.Argv, Env: p.Env, Dir: c.WorkDir, Class: class, Forwards: p.PassesOnSIGTERM(),
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stdout, Limits: c.Limits,
	}
}

func (c *contained) step(ctx context.Context, p launch.Process) (int, error) {
	_, code, err := c.supervisor.Run(ctx, c.command(p, supervise.Work), p.Stdout, c.Plan.Spec.GracePeriod())
	return code, err
}

// runEnter takes PIDFILE COMMAND..., and runs it inside a container with the
// environment of the job's own command, which no file or engine was given.
func runEnter(_ context.Context, args []string) int {
	if len(args) < 2 {
		return fail(job.ExitStint, errors.New("this subcommand is for the agent's own use, and takes a file and a command"))
	}
	var pid int
	if launch.ReadJSON(args[0], &pid) == nil {
		environ, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid)) // It may have just ended.
		for name, value := range envvars.Parse(strings.Split(string(environ), "\x00")) {
			_ = os.Setenv(name, value)
		}
	}
	return execProgram(args[1:], func() error { return nil })
}
