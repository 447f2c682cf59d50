package slurm

import (
	"context"
	"errors"
	"os/exec"

	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/internal/storage/ssh"
	"github.com/stintml/stint/job"
)

// runOnce is [slurmjob.Run] on the login node.
func (c *cluster) runOnce(ctx context.Context, login *ssh.Login, argv []string, inherit ...string) (string, error) {
	c.target.Logger.DebugContext(ctx, "slurm", "command", argv)
	out, err := slurmjob.Run(ctx, login, argv, inherit...)
	if errors.Is(err, exec.ErrNotFound) {
		return "", c.noSlurm(argv[0])
	}
	return out, err
}

// run is runOnce for a command that is safe to repeat.
func (c *cluster) run(ctx context.Context, argv ...string) (string, error) {
	return ssh.Call(ctx, c.store, func(login *ssh.Login) (string, error) { return c.runOnce(ctx, login, argv) })
}

// checkSlurmIsHere keeps stint from making a storage on a machine that has no Slurm.
func (c *cluster) checkSlurmIsHere() error {
	if _, err := exec.LookPath("sbatch"); err != nil {
		return c.noSlurm("sbatch")
	}
	return nil
}

func (c *cluster) noSlurm(command string) error {
	if c.settings.Host != "" {
		return job.Errorf(job.ErrUnsupported, "%s is not on the PATH of a login shell on %s: load Slurm's module in ~/.bash_profile there", command, c.settings.Host)
	}
	return job.Errorf(job.ErrUnsupported, "%s is not on the PATH: run stint on a login node, or give the target a host", command)
}
