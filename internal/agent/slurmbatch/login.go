package slurmbatch

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/stintml/stint/internal/agent/runtimes"
	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/internal/process/limits"
)

// A job starts from the user's login profile, which brings the site's modules. The profile runs
// in a shell of its own, so that the job goes on whatever the profile does to that shell.

const (
	profileTimeout = 5 * time.Minute
	agentVariable  = "STINT_LOGIN_AGENT"
	reportMarker   = "\nstint-login\n"

	// reportLogin prints the environment that the profile left. Some sites set up no modules inside a job, because
	// sbatch exports those of the login node, so their scripts get a second try with no sign of the job.
	// It holds no single quote, backslash or !, so that csh and fish pass it on as it is.
	reportLogin = `type module >/dev/null 2>&1 || for script in /etc/profile.d/*lmod*.sh /etc/profile.d/*modules*.sh; do ` +
		`[ -r "$script" ] && SLURM_JOB_ID= SLURM_JOBID= ENVIRONMENT= . "$script"; done; ` +
		`export -f module 2>/dev/null; echo; echo stint-login; exec "$` + agentVariable + `" ` + runtimes.EnvCommand
)

// logIn gives this process the variables and limits that a login shell has. srun passes them on to the job.
func logIn(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, profileTimeout)
	defer cancel()
	before := envvars.Parse(os.Environ())
	out, err := runLoginShell(ctx, "-lc")
	if out == nil {
		warn(errors.Join(errors.New("your login profile ended its shell or did not finish, so the job starts without it"), err))
		out, err = runLoginShell(context.WithoutCancel(ctx), "-c")
	}
	if out == nil {
		return err
	}
	after, left, err := runtimes.ReadEnv(out, before)
	if err != nil {
		return err
	}
	delete(after, agentVariable)
	if nodes := before["SLURM_NODELIST"]; nodes != "" {
		after["SLURM_NODELIST"] = nodes
	}
	// Slurm's commands may be on only the submitter's PATH.
	after["PATH"] += ":" + before["PATH"]
	os.Clearenv()
	for name, value := range after {
		_ = os.Setenv(name, value) // it refuses only an empty name
	}
	own := limits.Own()
	own.Resources = left.Resources
	own.Umask = left.Umask
	own.Apply() // a child of this process had them, so none is out of reach
	return nil
}

// runLoginShell returns what [reportLogin] printed, or nil.
func runLoginShell(ctx context.Context, options string) ([]byte, error) {
	agent, err := os.Executable()
	if err != nil {
		return nil, err
	}
	shell := exec.CommandContext(ctx, "bash", options, reportLogin)
	// A profile may replace bash with another shell, which then reads its commands from here.
	shell.Stdin = strings.NewReader("exec bash -c '" + reportLogin + "'\n")
	shell.Stderr = os.Stderr
	// It may also start a daemon that keeps the output open.
	shell.WaitDelay = time.Second
	env := envvars.Parse(os.Environ())
	// OpenHPC's profile sets up modules only where this is unset, and the user's own profile may need them.
	delete(env, "SLURM_NODELIST")
	env[agentVariable] = agent
	shell.Env = envvars.List(env)
	out, err := shell.Output()
	if i := bytes.LastIndex(out, []byte(reportMarker)); i >= 0 {
		return out[i+len(reportMarker):], nil
	}
	return nil, err
}
