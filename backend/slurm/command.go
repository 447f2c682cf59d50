package slurm

import (
	"bytes"
	"context"
	"errors"
	"os/exec"
	"strconv"
	"strings"

	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/internal/storage/remote"
	"github.com/stintml/stint/job"
)

// runOnce runs one of Slurm's commands and returns its output. It takes the
// variables named in inherit from the login's environment, beyond the usual few.
func (c *cluster) runOnce(ctx context.Context, at *login, argv []string, inherit ...string) (string, error) {
	c.target.Logger.DebugContext(ctx, "slurm", "command", argv)
	var stdout bytes.Buffer
	var stderr remote.Tail
	command := remote.Command{Argv: argv, Inherit: append(slurmjob.CommandEnvironment(), inherit...), Stdout: &stdout, Stderr: &stderr}
	if argv[0] != "sbatch" { // which would hand it to the job
		command.Env = []string{"SLURM_TIME_FORMAT=%s"}
	}
	code, err := at.Run(ctx, command)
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
	return fetch(ctx, c, func(at *login) (string, error) { return c.runOnce(ctx, at, argv) })
}

// refusal keeps Slurm's words and gives them a kind.
func refusal(command string, code int, words string) error {
	words = strings.ReplaceAll(words, command+": error: ", "")
	if words == "" {
		words = "exit code " + strconv.Itoa(code)
	}
	kind := job.ErrInvalid
	switch lower := strings.ToLower(words); {
	case slurmjob.Busy(words):
		kind = job.ErrUnavailable
	case strings.Contains(lower, "permission denied") || strings.Contains(lower, "not permitted") || strings.Contains(lower, "not authorized"):
		kind = job.ErrForbidden
	case strings.Contains(lower, "no longer pending") || strings.Contains(lower, "already finished") ||
		strings.Contains(lower, "already completing") || strings.Contains(lower, "invalid job id") ||
		strings.Contains(lower, "pending execution"):
		kind = job.ErrState
	}
	return job.Errorf(kind, "%s: %s", command, words)
}

func (c *cluster) noSlurm(command string) error {
	if c.settings.Host != "" {
		return job.Errorf(job.ErrUnsupported, "%s is not on the PATH of a login shell on %s: load Slurm's module in ~/.bash_profile there", command, c.settings.Host)
	}
	return job.Errorf(job.ErrUnsupported, "%s is not on the PATH: run stint on a login node, or give the target a host", command)
}
