package slurm

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/internal/lifecycle/checks"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage/ssh"
	"github.com/stintml/stint/job"
)

// Doctor implements [driver.Inspector]. It asks each question once, and does not wait for a busy controller.
func (c *cluster) Doctor(ctx context.Context) ([]job.Check, error) {
	login, err := c.store.Login(ctx)
	if err != nil {
		return []job.Check{checks.Failed("connection", err, "check the target's host and storage")}, ctx.Err()
	}
	results := []job.Check{
		checks.Passed("connection", "Slurm's commands run on %s", cmp.Or(c.settings.Host, "this machine")),
		c.checkStorage(ctx, login), checks.Agent(c.target.Programs, cmp.Or(c.settings.Arch, login.Arch)),
	}
	out, err := c.runOnce(ctx, login, []string{"scontrol", "show", "config"})
	if err != nil {
		return append(results, checks.Failed("controller", err, "check that `sinfo` works on the login node"+c.adviseOnClusters(ctx))), ctx.Err()
	}
	config := parseConfig(out)
	results = append(results, checks.Passed("controller", "cluster %s runs Slurm %s", config["ClusterName"], config["SLURM_VERSION"]),
		c.checkPartition(ctx), c.checkSubmit(ctx, login), checkGrace(config))
	if c.settings.Container != "" {
		results = append(results, c.checkContainer(ctx, login))
	}
	return results, ctx.Err()
}

func (c *cluster) checkStorage(ctx context.Context, login *ssh.Login) job.Check {
	const name = "storage"
	probe := ssh.UploadPrefix + rand.Text()
	if err := cmp.Or(login.Put(ctx, probe, strings.NewReader("probe")), login.Remove(ctx, probe)); err != nil {
		return checks.Failed(name, fmt.Errorf("cannot write to %s: %w", login.Root, err), "check your quota, or set the target's storage")
	}
	if err := login.CheckRunsPrograms(); err != nil {
		return checks.Failed(name, err, "")
	}
	if entry, err := login.Stat(ctx, jobdir.JobsDir); err == nil && entry.Mode.Perm()&0o077 != 0 {
		return checks.Warned(name, "other users can look into "+path.Join(login.Root, jobdir.JobsDir), "chmod 700 it")
	}
	if strings.HasPrefix(login.Root, "/tmp/") || strings.HasPrefix(login.Root, "/var/tmp/") {
		return checks.Warned(name, login.Root+" is on most clusters not shared with the compute nodes",
			"set the target's storage to a folder in your home or scratch space")
	}
	return checks.Passed(name, "%s is private and can be written to", login.Root)
}

func (c *cluster) checkPartition(ctx context.Context) job.Check {
	const name = "partition"
	partitions, err := c.partitions(ctx)
	if err != nil {
		return checks.Failed(name, err, "")
	}
	p, known := partitionFor(partitions, strings.Split(c.target.Queue, ",")[0])
	fix := "set the target's queue to one of: " + partitionNames(partitions) + c.adviseOnClusters(ctx)
	switch {
	case !known && c.target.Queue == "":
		return checks.Warned(name, "the cluster has no default partition", fix)
	case !known:
		return checks.Failed(name, fmt.Errorf("there is no partition %q that you may use", c.target.Queue), fix)
	case p.availability != "up":
		return checks.Warned(name, p.name+" is "+p.availability, fix)
	case !slices.ContainsFunc(p.nodes, node.takesJobs):
		return checks.Warned(name, "every node of "+p.name+" is down or drained", fix)
	}
	return checks.Passed(name, "%s", p.describe(0))
}

// checkSubmit asks Slurm whether it would take a job that has only the target's defaults, and submits nothing.
func (c *cluster) checkSubmit(ctx context.Context, login *ssh.Login) job.Check {
	const name = "submit"
	spec := c.target.Defaults
	spec.ID = "stint-doctor"
	spec.Name = spec.ID
	spec.Queue = cmp.Or(spec.Queue, c.target.Queue)
	spec.Sbatch = nil
	script := newScript(&spec, c.settings.Container)
	if err := script.Err(); err != nil {
		return checks.Failed(name, err, "correct the target's defaults")
	}
	argv := slices.Concat([]string{"sbatch", "--test-only", "--wrap=true"}, script.components[0].sbatchOptions(script.gres), script.options)
	// A job's own flags may mend it, so it is only a warning.
	if _, err := c.runOnce(ctx, login, argv, script.siteDefaults()...); err != nil {
		return checks.Warned(name, "a job with only the target's defaults is refused: "+err.Error(), c.adviceFor(ctx, &spec, err))
	}
	policy := c.readPolicy(ctx)
	asked := requestOf(&spec)
	needed := cmp.Or(ownTimeLimit(&spec), spec.Timeout.Std())
	if limit := policy.limitFor(asked, needed); limit.time > 0 && needed > limit.time && !spec.UntilDone {
		return checks.Warned(name, fmt.Sprintf("the target's defaults ask for more time than the %s that %s allows", job.Duration(limit.time), limit.owner),
			"lower their timeout or slurm.time, or add untilDone")
	}
	notes := append([]string{"Slurm takes a job with the target's defaults"}, policy.describeTime(asked, policy.partitionsOf(asked)[0])...)
	return checks.Passed(name, "%s", strings.Join(notes, ", "))
}

// checkGrace warns where a preempted job would be killed before its default grace period is over.
func checkGrace(config map[string]string) job.Check {
	const name = "preemption"
	wait := time.Duration(number(strings.TrimSuffix(config["KillWait"], " sec"))) * time.Second
	switch {
	case config["PreemptMode"] == "OFF":
		return checks.Passed(name, "jobs are not preempted")
	case wait < (&job.Spec{}).GracePeriod():
		return checks.Warned(name, fmt.Sprintf("unless its partition has a GraceTime, a preempted job has %s to save, whatever its --grace", job.Duration(wait)),
			"save checkpoints as the job runs, and not only on SIGTERM")
	}
	return checks.Passed(name, "a preempted job has at least %s to save", job.Duration(wait))
}

func (c *cluster) checkContainer(ctx context.Context, login *ssh.Login) job.Check {
	const name = "container"
	if c.settings.Container == pyxis {
		if help, _ := c.runOnce(ctx, login, []string{"srun", "--help"}); !strings.Contains(help, "--container-image") {
			return checks.Failed(name, fmt.Errorf("srun has no --container-image, so Pyxis is not installed"), "set the target's container to apptainer, or remove it")
		}
		return checks.Passed(name, "srun has Pyxis")
	}
	version, err := c.runOnce(ctx, login, []string{apptainer, "--version"})
	if err != nil {
		return checks.Warned(name, "apptainer does not run on the login node",
			"the compute nodes need it on the PATH of a login shell: load its module in ~/.bash_profile")
	}
	return checks.Passed(name, "%s", strings.TrimSpace(version))
}
