package framework

import (
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/agent/rsh"
	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/internal/base/shell"
	"github.com/stintml/stint/job"
)

// outputDelay is how long to wait for output from processes that the workers left running.
const outputDelay = 200 * time.Millisecond

// host is what `stint-agent __host` runs on each node of an MPI job: a server in
// place of sshd, and on rank 0 the launcher too.
type host struct {
	Listen string
	Key    []byte
	// Output and Roster are as in [worker].
	Output, Roster string
	// Launcher starts with LauncherEnv added to the environment and Withheld taken from it.
	Launcher    []string
	LauncherEnv map[string]string
	Withheld    []string
	// Generated means that the launcher starts [worker]s, and Remote that none is on this node.
	Generated, Remote bool

	stopping atomic.Bool
}

func runHost(ctx context.Context, args []string) int {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT)
	var h host
	if err := loadArgument(args, &h); err != nil {
		return fail(job.ExitStint, err)
	}
	code, err := h.run(ctx, stop)
	if errors.Is(err, exec.ErrNotFound) {
		return fail(launch.ExitNotFound, err)
	} else if err != nil {
		return fail(job.ExitStint, err)
	}
	return code
}

func (h *host) run(ctx context.Context, stop <-chan os.Signal) (int, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", h.Listen)
	if err != nil {
		return 0, err
	}
	defer listener.Close()
	drain, err := relay(h.Output)
	if err != nil {
		return 0, err
	}
	failed := make(chan error, 1)
	go func() { failed <- rsh.Serve(ctx, listener, h.Key, os.Environ()) }()

	ended := make(chan int, 1)
	launcher, err := h.startLauncher(ended)
	if err != nil {
		return 0, err
	}
	for {
		select {
		case err := <-failed:
			return 0, err
		case code := <-ended:
			alreadyAsked := h.stopping.Load() && h.Generated
			if alreadyAsked || stopWorkers(h.Roster) {
				<-drain()
			}
			select {
			case <-drain():
			case <-time.After(outputDelay):
			}
			return code, nil
		case <-stop:
			// mpirun would kill the workers a second after SIGTERM, so they get it
			// from here, and have the job's whole grace. mpirun ends when they do.
			h.stopping.Store(true)
			working := stopWorkers(h.Roster)
			switch {
			case launcher == nil:
				<-drain()
				return 0, nil
			case !working && !h.Remote:
				_ = syscall.Kill(-launcher.Pid, syscall.SIGTERM)
			}
		}
	}
}

// startLauncher returns nil on a node that has none.
func (h *host) startLauncher(ended chan<- int) (*os.Process, error) {
	if len(h.Launcher) == 0 {
		return nil, nil
	}
	env := envvars.Parse(os.Environ())
	maps.Copy(env, h.LauncherEnv)
	for _, name := range h.Withheld {
		delete(env, name)
	}
	// The shell looks the launcher up in its own PATH, which starts with our mpirun.
	cmd := &exec.Cmd{
		Path: "/bin/sh", Args: append([]string{"/bin/sh", "-c", `exec "$@"`, "stint"}, h.Launcher...), Env: envvars.List(env),
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if h.Generated {
		cmd.Stdout = untilStopping{h}
		cmd.Stderr = untilStopping{h}
		cmd.WaitDelay = outputDelay
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = cmd.Wait() // only the exit code matters
		ended <- shell.ExitCode(cmd.ProcessState)
	}()
	return cmd.Process, nil
}

// untilStopping drops the launcher's output once the job is stopping, since it only complains about the stopped nodes.
type untilStopping struct{ *host }

func (u untilStopping) Write(data []byte) (int, error) {
	if u.stopping.Load() {
		return len(data), nil
	}
	return os.Stdout.Write(data)
}

// relay copies a new named pipe to standard output. After a call to drain, its
// channel is closed once no process has the pipe open.
func relay(path string) (drain func() <-chan struct{}, err error) {
	keeper, err := makePipe(path)
	if err != nil {
		return nil, err
	}
	pipe, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, _ = io.Copy(os.Stdout, pipe)
	}()
	return func() <-chan struct{} {
		keeper.Close()
		return done
	}, nil
}
