// Package launch is what the agent's lifecycle shares with the runtimes, which
// make a command runnable, and the frameworks, which wire it to its peers.
package launch

import (
	"cmp"
	"context"
	"io"
	"slices"

	"github.com/stintml/stint/internal/gpu"
	"github.com/stintml/stint/internal/process/limits"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// PortsPerMember is how many free ports each replica sets aside for its framework.
const PortsPerMember = 4

// Loopback is the address of a replica that only this machine need reach.
const Loopback = "127.0.0.1"

// Replica is one replica in one attempt, as its own agent sees it.
type Replica struct {
	// Plan has its placeholders, such as {{job_id}}, already replaced.
	Plan *plan.Plan
	Slot job.Slot
	// JobID is the trial's, in a sweep.
	JobID   string
	Attempt int
	// WorkDir is the working directory, and CheckpointDir is STINT_CHECKPOINT_DIR.
	WorkDir, CheckpointDir string
	// Workspace is the folder that holds WorkDir and all that ".." leads to from there. It is empty for a
	// job that runs in place.
	Workspace string
	// ScriptDir is where an sbatch script starts. HasSlurm means that it has Slurm's own commands and variables.
	ScriptDir string
	HasSlurm  bool
	// CacheDir is [jobdir.CacheDir] on this node. It may not exist yet.
	CacheDir string
	// CacheBucket is set where CacheDir does not outlast the job. It is the job tree in a bucket, which keeps a copy of each
	// built environment. An environment must then need no file in CacheDir outside its own folder.
	CacheBucket storage.Store `json:"-"`
	// Deps is set once an environment that stint built has been activated.
	Deps *job.Dependencies
	// TempDir returns a folder that is private to this replica and attempt, and
	// removed after it. The first call makes it, since most jobs need none.
	TempDir func() (string, error) `json:"-"`
	// Agent is the path of this program, for its helper subcommands.
	Agent string
	// GPUVendor is whose GPUs the node has.
	GPUVendor gpu.Vendor
	// TensorBoardPort is set where the replica is to serve TensorBoard.
	TensorBoardPort int
	// Secrets includes those that are only for stint.
	Secrets map[string]string
	// Limits, when set, are what the job's processes start with: the submitter's, and then as the setup left them.
	Limits *limits.Limits
	// Log takes the job's output.
	Log io.Writer `json:"-"`
	// Run runs a step under the agent's supervision, in WorkDir and with its
	// output in Log, and returns its exit code. Nothing else may start a process,
	// since the agent reaps them all.
	Run func(ctx context.Context, p Process) (exitCode int, err error) `json:"-"`
}

// Resources returns what the replica asked for.
func (r *Replica) Resources() job.Resources { return *cmp.Or(r.Slot.Role.Resources, &job.Resources{}) }

// Process is a program to start.
type Process struct {
	// Argv[0] is looked up in the PATH of Env, relative to the working directory.
	Argv []string
	// Dir, when set, is an image's own working directory, for the image's own command.
	Dir string
	// Env is the whole environment.
	Env map[string]string
	// Stdout, when set, takes the standard output in place of the log.
	Stdout io.Writer
	// Forwards means that it passes SIGTERM on to its children, so the agent must not signal them too.
	Forwards bool
}

// PassesOnSIGTERM reports whether Forwards is set or the process is a launcher, since every launcher forwards it.
func (p Process) PassesOnSIGTERM() bool {
	return p.Forwards || slices.ContainsFunc(p.Argv, plan.IsLauncher)
}

// Member is one replica, as its peers see it.
type Member struct {
	Name  string `json:"name"`
	Role  string `json:"role"`
	Index int    `json:"index"`
	Rank  int    `json:"rank"`
	// Host is an address at which the others can reach it.
	Host string `json:"host"`
	// Ports were free on Host and are held for this replica until its command starts.
	Ports []int `json:"ports"`
}

// Launch is how a replica runs, once its peers are known.
type Launch struct {
	// Main decides the replica's outcome. With no Argv the replica only serves, until it is stopped.
	Main Process
	// Services start before Main and stop after it. If one ends first, the replica fails.
	Services []Process
	// Helper means that the chief does not wait for this replica: it is stopped when the chief ends.
	Helper bool
	// OnMembers, when set, is told the new membership of an elastic job.
	OnMembers func([]Member) error
	// ExitCode, when set, turns a launcher's exit code into that of the worker that failed first.
	ExitCode func(launcher int) int
	// Failed, when set, delivers the exit code of a worker whose failure fails the replica, as soon as it exits. The launcher
	// exits much later. By then a peer that only lost its connection to this worker could seem to have failed first.
	Failed <-chan int
	// Enter, when set, returns the command that runs argv where Main runs, for `stint exec`.
	Enter func(argv []string, terminal bool) []string
	// Leftovers, when set, names the processes that the command left running where the agent cannot see them.
	Leftovers func() []string
	// Close, when set, is called after every process has ended.
	Close func()
}

// Exit codes of a command that could not start, as a shell gives them.
const (
	ExitCannotRun = 126
	ExitNotFound  = 127
)

// ExitError is a failure to prepare the command that has an exit code of its
// own, such as that of a setup step.
type ExitError struct {
	Code    int
	Message string
}

func (e *ExitError) Error() string { return e.Message }
