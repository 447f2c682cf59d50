// Package slurm runs jobs on a Slurm cluster through Slurm's own commands, on
// this machine or on a login node that is reached with the user's ssh.
package slurm

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"time"
	"unicode"

	"golang.org/x/sync/semaphore"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/meter"
	"github.com/stintml/stint/internal/base/recent"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/internal/storage/ssh"
	"github.com/stintml/stint/job"
)

// Backend returns the Slurm backend.
func Backend() driver.Backend {
	return driver.Backend{Name: "slurm", Implicit: true, Settings: func() any { return &settings{} }, Open: open}
}

type settings struct {
	// Host is the login node, as ssh takes it. Without it Slurm's commands run on this machine.
	Host string `json:"host,omitempty"`
	// SSH replaces the ssh command, and may add options to it.
	SSH []string `json:"ssh,omitempty"`
	// KeepConnection is how long an idle connection stays open for the next command.
	KeepConnection *job.Duration `json:"keepConnection,omitempty"`
	// Cluster is the one to use where the login node serves several, as Slurm's --clusters takes it.
	Cluster string `json:"cluster,omitempty"`
	// Storage is a folder that the login node and the compute nodes share.
	Storage string `json:"storage,omitempty"`
	// Container is what runs an image: apptainer or pyxis.
	Container string `json:"container,omitempty"`
	// Arch is the architecture of the compute nodes, where it differs from the login node's.
	Arch string `json:"arch,omitempty"`
	// BuildDeps is the kind of node that builds a job's environment: login or compute.
	BuildDeps string `json:"buildDeps,omitempty"`
}

const (
	defaultStorage        = "~/.local/share/stint/slurm"
	defaultKeepConnection = job.Duration(10 * time.Minute)

	apptainer = "apptainer"
	pyxis     = "pyxis"
)

func (s *settings) check() error {
	invalid := func(format string, args ...any) error { return job.Errorf(job.ErrInvalid, format, args...) }
	hasSSHSettings := len(s.SSH) > 0 || s.KeepConnection != nil
	switch {
	case strings.HasPrefix(s.Host, "-") || !isPlain(s.Host, "._-@:%[]/\\"):
		return invalid("host %q is not a host name: write HOST or USER@HOST, and put ssh's options under ssh or in ~/.ssh/config", s.Host)
	case s.Host == "" && hasSSHSettings:
		return invalid("ssh and keepConnection need a host")
	case !isOneCluster(s.Cluster):
		return invalid("cluster %q is not the name of one cluster: add a target for each", s.Cluster)
	case !path.IsAbs(s.Storage) && !strings.HasPrefix(s.Storage, "~/"):
		return invalid("storage %q must be a folder on the cluster that starts with / or ~/", s.Storage)
	case slices.Contains([]string{"/", "~"}, path.Clean(s.Storage)):
		return invalid("storage %q must be a folder for stint alone, such as %s", s.Storage, path.Join(s.Storage, "stint"))
	case strings.ContainsFunc(s.Storage, unicode.IsControl) || strings.ContainsAny(s.Storage, `%\`):
		return invalid(`storage %q holds %%, \ or a control character, which Slurm does not take in a path: choose another folder`, s.Storage)
	case !slices.Contains([]string{"", apptainer, pyxis}, s.Container):
		return invalid("container %q is not known: write %s or %s", s.Container, apptainer, pyxis)
	case !slices.Contains([]string{"", "amd64", "arm64"}, s.Arch):
		return invalid("arch %q is not known: write amd64 or arm64", s.Arch)
	case !slices.Contains([]string{"", onLoginNode, onComputeNode}, s.BuildDeps):
		return invalid("buildDeps %q is not known: write %s or %s", s.BuildDeps, onLoginNode, onComputeNode)
	}
	return nil
}

// isPlain reports whether text holds only ASCII letters, digits and the characters in also.
func isPlain(text, also string) bool {
	const alphanumeric = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	return strings.Trim(text, alphanumeric+also) == ""
}

func isOneCluster(name string) bool { return isPlain(name, "._-") && name != "all" }

// cluster is the driver.
type cluster struct {
	lifecycle.Jobs[record]
	target   driver.Target
	settings settings
	store    *ssh.Store
	squeue   *squeue
	steps    steps
	// plans holds the plans that were just read, by the job's ID and its record's token.
	plans recent.Cache[plan.Plan]

	configLock *semaphore.Weighted
	// config is nil until the controller has been asked.
	config map[string]string
}

var (
	_ driver.Watcher      = (*cluster)(nil)
	_ driver.Preconnector = (*cluster)(nil)
	_ driver.FileKeeper   = (*cluster)(nil)
	_ driver.Pruner       = (*cluster)(nil)
	_ driver.CachePruner  = (*cluster)(nil)
	_ driver.Changer      = (*cluster)(nil)
	_ driver.Connector    = (*cluster)(nil)
	_ driver.Inspector    = (*cluster)(nil)
	_ driver.QueueLister  = (*cluster)(nil)
	_ driver.NodeLister   = (*cluster)(nil)
)

func open(target driver.Target) (driver.Driver, error) {
	c := &cluster{target: target, configLock: semaphore.NewWeighted(1)}
	if s, ok := target.Settings.(*settings); ok {
		c.settings = *s
	}
	c.settings.Storage = cmp.Or(c.settings.Storage, defaultStorage)
	if err := c.settings.check(); err != nil {
		return nil, err
	}
	// Some sites choose the cluster with a module that sets this.
	if chosen := cmp.Or(os.Getenv("SBATCH_CLUSTERS"), os.Getenv("SLURM_CLUSTERS")); c.settings.Host == "" && isOneCluster(chosen) {
		c.settings.Cluster = cmp.Or(c.settings.Cluster, chosen)
	}
	keep := cmp.Or(c.settings.KeepConnection, new(defaultKeepConnection))
	c.store = ssh.NewStore(ssh.Host{
		Name: c.settings.Host, Folder: c.settings.Storage, Command: c.settings.SSH, KeepConnection: keep.Std(), Uploads: meter.New(target.Progress),
		SpoolDir: target.StateDir, Programs: target.Programs, Logger: target.Logger, Notify: target.Notify, CheckLocal: c.checkSlurmIsHere,
	})
	c.steps.open = map[[2]string]*step{}
	c.squeue = newSqueue(c.listOwnJobs)
	c.Jobs = lifecycle.Jobs[record]{
		Target: target.Name, Scheduler: c, RecordFile: entryFile, SecretsPath: secretsFile,
		OpenStore: func(context.Context) (lifecycle.Store, error) { return c.store, nil },
	}
	return c, nil
}

// Capabilities implements [driver.Driver].
func (c *cluster) Capabilities() driver.Capabilities {
	features := []driver.Feature{
		driver.CPUs, driver.Memory, driver.Disk, driver.GPUs, driver.GPUType, driver.MultiNode, driver.Queue, driver.Priority,
		driver.Share, driver.Hold, driver.After, driver.Retries, driver.UntilDone, driver.Sweep, driver.MaxParallel, driver.Resume,
		driver.Interactive, driver.TensorBoard, driver.Exec, driver.Sbatch,
	}
	if c.settings.Container != "" {
		features = append(features, driver.Image)
	}
	if c.settings.Host == "" {
		features = append(features, driver.InPlace)
	}
	return driver.Capabilities{Features: features, InputSchemes: []string{"remote", "s3"}, OutputSchemes: []string{"s3"}, Advice: map[driver.Feature]string{
		driver.Image:   "set the target's container to apptainer or pyxis, whichever the cluster has",
		driver.InPlace: "run stint on the login node, where the folder is",
	}}
}

// Close implements [driver.Driver].
func (c *cluster) Close() error {
	c.squeue.close()
	c.steps.close()
	return c.store.Close()
}

// onCluster aims one of Slurm's commands at the target's cluster. sacctmgr is about all of a site's clusters.
func (c *cluster) onCluster(argv []string) []string {
	if c.settings.Cluster == "" || !slices.Contains([]string{"sbatch", "squeue", "sinfo", "scontrol", "scancel", "srun", "sacct"}, argv[0]) {
		return argv
	}
	return slices.Concat(argv[:1], []string{"--clusters=" + c.settings.Cluster}, argv[1:])
}

// runOnce is [slurmjob.Run] on the login node.
func (c *cluster) runOnce(ctx context.Context, login *ssh.Login, argv []string, inherit ...string) (string, error) {
	argv = c.onCluster(argv)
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
