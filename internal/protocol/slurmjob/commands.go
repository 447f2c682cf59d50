package slurmjob

import (
	"slices"
	"strings"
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

// Busy reports whether a command's error message means that the controller is overloaded or away for now.
func Busy(message string) bool {
	return Mentions(message,
		"socket timed out", "unable to contact slurm controller", "temporarily un", "zero bytes were transmitted",
		"connection refused", "connection reset", "communication connection failure", "rate limit", "standby mode",
		"transport endpoint is not connected", "unexpected message received")
}

// Mentions reports whether a message holds any of some lower-case phrases, in any case.
func Mentions(message string, phrases ...string) bool {
	message = strings.ToLower(message)
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(message, phrase) })
}
