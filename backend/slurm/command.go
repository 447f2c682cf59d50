package slurm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"os/exec"
	"strconv"
	"strings"

	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/internal/storage/remote"
	"github.com/stintml/stint/internal/storage/ssh"
	"github.com/stintml/stint/job"
)

// runOnce runs one of Slurm's commands and returns its output. It takes the
// variables named in inherit from the login's environment, beyond the usual few.
func (c *cluster) runOnce(ctx context.Context, login *ssh.Login, argv []string, inherit ...string) (string, error) {
	c.target.Logger.DebugContext(ctx, "slurm", "command", argv)
	var stdout bytes.Buffer
	var stderr remote.Tail
	command := remote.Command{Argv: argv, Inherit: append(slurmjob.CommandEnvironment(), inherit...), Stdout: &stdout, Stderr: &stderr}
	// sbatch would pass the variable on to the job.
	if argv[0] != "sbatch" {
		command.Env = []string{"SLURM_TIME_FORMAT=%s"}
	}
	code, err := login.Run(ctx, command)
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return "", c.noSlurm(argv[0])
	case err == nil && code != 0:
		return stdout.String(), refusal(argv[0], code, stderr.String())
	}
	return stdout.String(), err
}

// run is runOnce for a command that is safe to repeat.
func (c *cluster) run(ctx context.Context, argv ...string) (string, error) {
	if _, err := c.OpenStore(ctx); err != nil {
		return "", err
	}
	return ssh.Call(ctx, c.store, func(login *ssh.Login) (string, error) { return c.runOnce(ctx, login, argv) })
}

// refusal keeps Slurm's message and gives it a kind.
func refusal(command string, code int, stderr string) error {
	message := cmp.Or(strings.ReplaceAll(stderr, command+": error: ", ""), "exit code "+strconv.Itoa(code))
	kind := job.ErrInvalid
	switch {
	case slurmjob.Busy(message):
		kind = job.ErrUnavailable
	case slurmjob.Mentions(message, "permission denied", "not permitted", "not authorized"):
		kind = job.ErrForbidden
	case slurmjob.Mentions(message, "no longer pending", "already finished", "already completing", "invalid job id", "pending execution"):
		kind = job.ErrState
	}
	return job.Errorf(kind, "%s: %s", command, message)
}

func (c *cluster) noSlurm(command string) error {
	if c.settings.Host != "" {
		return job.Errorf(job.ErrUnsupported, "%s is not on the PATH of a login shell on %s: load Slurm's module in ~/.bash_profile there", command, c.settings.Host)
	}
	return job.Errorf(job.ErrUnsupported, "%s is not on the PATH: run stint on a login node, or give the target a host", command)
}
