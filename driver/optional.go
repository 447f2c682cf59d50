package driver

import (
	"context"
	"io"
	"iter"
	"net"
	"time"

	"github.com/stintml/stint/job"
)

// Watcher is a driver that learns of changes as they happen. The Client polls any other.
type Watcher interface {
	// Watch yields the job's status, with Attempts, at once and after each
	// change, and ends after a final one. By then the logs and results are
	// complete and the secrets are erased.
	Watch(ctx context.Context, id string) iter.Seq2[*job.Status, error]
}

// Preconnector is a driver that is slow to connect. The Client has it connect while it reads a job's folder.
type Preconnector interface {
	// Preconnect opens what a submit will need, if that asks nothing of the user. An error ends the submit.
	Preconnect(ctx context.Context) error
}

// LayerKeeper is a driver whose target stores bundles from one job to the next, and whose jobs run stint's agent.
// The Client sends it only what has changed in a folder, as a layer on top of the bundles that it sent before.
// If some of those are gone, Submit gives a [MissingBundles], and the Client submits again with what is needed.
type LayerKeeper interface {
	// LayersFrom returns the size from which a folder is worth sending in layers, or 0 if none is.
	LayersFrom() int64
}

// MissingBundles is the error for bundles that have no Pack and that the target lacks. It is a [job.ErrNotFound].
type MissingBundles struct {
	// Digests names all of them.
	Digests []string
}

func (*MissingBundles) Error() string {
	return "the job's code or an input is no longer in the target's storage: submit it again from its folder"
}

func (*MissingBundles) Unwrap() error { return job.ErrNotFound }

// FileKeeper is a driver that keeps the files that jobs write.
type FileKeeper interface {
	// ListFiles lists one set of a job's files. id is not a sweep's.
	ListFiles(ctx context.Context, id string, set FileSet) ([]job.File, error)
	// OpenFile reads a file from ListFiles, starting at offset.
	OpenFile(ctx context.Context, id string, file job.File, offset int64) (io.ReadCloser, error)
	// MarkPulled records that the user has these parts of an ended job's files.
	// With no parts, it records that nothing is left to pull, which clears [job.Status.Unpulled].
	MarkPulled(ctx context.Context, id string, parts []job.Part) error
	// PulledParts returns the parts that the user has. For a sweep, these are the parts pulled
	// from all its trials. After [job.ErrUnsupported] the Client relies on [job.Status.Unpulled].
	PulledParts(ctx context.Context, id string) ([]job.Part, error)
}

// FileSet selects some of a job's files. At most one field is set.
//
// The zero value selects the results, which are the files that the job has made or changed so far.
// Rank 0's are at the top and the other replicas' are under .replicas/NAME/. Those of earlier
// attempts that had a folder of their own are under .attempts/N/.
type FileSet struct {
	// Checkpoints selects the job's checkpoint folder.
	Checkpoints bool
	// Attempt selects the results as that attempt left them. Those that the
	// target no longer has are marked as gone.
	Attempt int
}

// Pruner is a driver that stores more than Delete removes.
type Pruner interface {
	// Prune removes what no job uses any more: shared bundles, the remains of failed submits,
	// and the files of jobs that the backend has forgotten. It returns the IDs of the forgotten
	// jobs whose files it removed and of those that it spared, along with any error.
	Prune(ctx context.Context, options PruneOptions) (deleted, spared []string, err error)
}

// PruneOptions holds the terms on which a prune deletes jobs.
type PruneOptions struct {
	// OlderThan selects the jobs that ended at least this long ago.
	OlderThan time.Duration
	// Force also removes results that were never pulled. Without it they are spared.
	Force bool
	// DryRun only reports.
	DryRun bool
}

// CachePruner is a driver whose jobs share built environments.
type CachePruner interface {
	// PruneCache removes the environments that no job uses any more, and returns their number along with any error.
	PruneCache(ctx context.Context, options CachePruneOptions) (environments int, err error)
}

// CachePruneOptions holds the terms on which a prune removes environments.
type CachePruneOptions struct {
	// DryRun only counts.
	DryRun bool
	// Deleted, in a dry run, names the jobs that a real prune would have deleted by now.
	Deleted []string
	// Unfinished holds the jobs that have not ended, with their Spec and Code. Those that have not started will need their environments too.
	Unfinished []*job.Status
}

// Changer is a driver that can change a job after it was submitted.
type Changer interface {
	// Change makes the change, or returns [Change.Unsupported].
	Change(ctx context.Context, id string, change Change) error
}

// Change is one change to a job. Exactly one field is set.
type Change struct {
	// Hold keeps a waiting job from starting if it is true, and releases the job if it is false.
	Hold     *bool
	Priority *int
	// Workers is the new size of an elastic job, within its range.
	Workers *int
}

// Unsupported returns the [job.ErrUnsupported] of a backend that cannot make this change.
func (c Change) Unsupported() error {
	what := "release a job"
	switch {
	case c.Priority != nil:
		what = "change a job's priority"
	case c.Workers != nil:
		what = "scale a job"
	case c.Hold != nil && *c.Hold:
		what = "hold a job"
	}
	return job.Errorf(job.ErrUnsupported, "this backend cannot %s", what)
}

// Connector is a driver that can reach into a running job.
type Connector interface {
	// Exec runs a command in a running replica, in the job's folder and
	// environment, and returns its exit code.
	Exec(ctx context.Context, id, replica string, argv []string, streams Streams) (int, error)
	// Attach joins the terminal of a running interactive job, from the start
	// of its output, until the command ends.
	Attach(ctx context.Context, id string, streams Streams) error
	// Dial connects to a port that a running replica listens on.
	Dial(ctx context.Context, id, replica string, port int) (net.Conn, error)
}

// Streams connects a command to its user.
type Streams struct {
	// Stdin may be nil.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Terminal, when set, asks for a terminal. It delivers the size at once and after each change.
	Terminal <-chan TerminalSize
}

// TerminalSize is a terminal's size in characters.
type TerminalSize struct{ Columns, Rows uint16 }

// Inspector is a driver that can diagnose its jobs and its own set-up.
type Inspector interface {
	// Explain says why a job has not started, with the most useful cause first.
	// Of the causes for a running job, only [job.ReasonNodeLost] is shown.
	Explain(ctx context.Context, id string) ([]job.Cause, error)
	// Telemetry returns each replica's recent use of its node and its training curves.
	Telemetry(ctx context.Context, id string) ([]job.Telemetry, error)
	// Doctor tests the target's set-up without running a job.
	Doctor(ctx context.Context) ([]job.Check, error)
}

// EnvironmentReader is a driver whose jobs record what they ran with.
type EnvironmentReader interface {
	// Environment returns what was observed of a replica in one attempt, or nil if nothing was.
	// The Client adds the host, the image and the commit from the job's status.
	Environment(ctx context.Context, id string, attempt int, replica string) (*job.Environment, error)
}

// QueueLister is a driver that can report on the target's queues.
type QueueLister interface {
	Queues(ctx context.Context) ([]job.Queue, error)
}

// NodeLister is a driver that can report on the target's machines.
type NodeLister interface {
	Nodes(ctx context.Context) ([]job.Node, error)
}
