package slurmjob

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/stintml/stint/internal/storage/remote"
	"github.com/stintml/stint/job"
)

// CommandEnvironment names the only variables that Slurm's commands are given. The rest would
// change their output (SQUEUE_*), override a script (SBATCH_*), tie a new job to the one that
// submits it (SLURM_*), or be kept by Slurm with the job, secrets and all.
func CommandEnvironment() []string {
	return []string{
		"PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LD_LIBRARY_PATH", "KRB5CCNAME",
		"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT",
	}
}

// TimeFormat is the variable with which Slurm's commands print times as seconds since 1970.
const TimeFormat = "SLURM_TIME_FORMAT=%s"

// Run runs one of Slurm's commands and returns its output. inherit names further variables to pass on.
// An error keeps Slurm's message. It is [job.ErrUnavailable] if the controller is overloaded or away for now.
func Run(ctx context.Context, m remote.Machine, argv []string, inherit ...string) (string, error) {
	var stdout bytes.Buffer
	var stderr remote.Tail
	command := remote.Command{Argv: argv, Inherit: append(CommandEnvironment(), inherit...), Stdout: &stdout, Stderr: &stderr}
	// sbatch would pass the variable on to the job.
	if argv[0] != "sbatch" {
		command.Env = []string{TimeFormat}
	}
	code, err := m.Run(ctx, command)
	if err == nil && code != 0 {
		message := cmp.Or(strings.ReplaceAll(stderr.String(), argv[0]+": error: ", ""), "exit code "+strconv.Itoa(code))
		err = job.Errorf(kindOf(message), "%s: %s", argv[0], message)
	}
	return stdout.String(), err
}

func kindOf(message string) error {
	switch {
	case Mentions(message, "socket timed out", "unable to contact slurm controller", "temporarily un", "zero bytes were transmitted",
		"connection refused", "connection reset", "communication connection failure", "rate limit", "standby mode",
		"transport endpoint is not connected", "unexpected message received"):
		return job.ErrUnavailable
	case Mentions(message, "permission denied", "not permitted", "not authorized"):
		return job.ErrForbidden
	case Mentions(message, "no longer pending", "already finished", "already completing", "invalid job id", "pending execution"):
		return job.ErrState
	}
	return job.ErrInvalid
}

// Mentions reports whether a message holds any of some lower-case phrases, in any case.
func Mentions(message string, phrases ...string) bool {
	message = strings.ToLower(message)
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(message, phrase) })
}
