package agent

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/process/proc"
)

// Some schedulers know a job's processes only as the agent's descendants, and lose them if both of the agent's
// processes are killed. The sentry ends them then. It waits as a shell, so that killing every agent by name spares it.

// SentryCommand is the agent's subcommand that runs [EndOrphans].
const SentryCommand = "__orphans"

// startSentry watches the guard, which is this process. The job's processes have the token, and the
// guard's value of the variable, which tells them from those of another job that this one submitted.
func startSentry(inner int, token, variable string) (dismiss func()) {
	agent, _ := os.Executable() // without it the sentry ends nothing
	sentry := exec.CommandContext(context.Background(), "/bin/sh", "-c", `trap "" TERM; read -r _ || exec "$AGENT" "$@"`, "sentry",
		SentryCommand, "--inner="+strconv.Itoa(inner), proc.TokenVariable+"="+token, variable+"="+os.Getenv(variable))
	// The agent's name is not among the arguments, where `pkill -f` would find it.
	sentry.Env = []string{"AGENT=" + agent}
	sentry.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	input, err := sentry.StdinPipe()
	if err == nil {
		err = sentry.Start()
	}
	if err != nil {
		warn("starting the sentry: %v", err)
		return func() {}
	}
	return func() { _, _ = fmt.Fprintln(input) } // it may have been killed with the job
}

// EndOrphans waits for the inner process, which stops the job itself if it has outlived
// the guard. It then kills the processes that have both entries in their environment.
func EndOrphans(ctx context.Context, inner int, entry, other string) error {
	for id, err := proc.Identify(inner); err == nil && id.Alive(); {
		if err := backoff.Sleep(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	return proc.KillStartedWith(ctx, entry, other)
}
