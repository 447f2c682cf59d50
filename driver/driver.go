// Package driver is the contract between the stint Client and a backend.
//
// A driver only translates. Defaults, validation, name lookup, waiting, log
// resumption and pulling are the Client's. Package drivertest checks a driver
// against this contract.
package driver

import (
	"context"
	"io"
	"iter"
	"net"
	"time"

	"github.com/stintml/stint/job"
)

// Driver runs jobs on one target. It must embed [Base], so that methods can be
// added, and be safe for concurrent use.
//
// An id is always whole: that of a job, a sweep or a trial ([job.TrialID]).
// Errors are of the kinds in package job, and keep the backend's own words. A
// driver backs off by itself when it is throttled; [job.ErrUnavailable] tells the
// Client that trying again later may help.
type Driver interface {
	// Capabilities says what the target can do. It opens nothing.
	Capabilities() Capabilities

	// Render turns a request into what the backend would be sent, or refuses
	// it. It creates nothing.
	Render(ctx context.Context, req *Request) (Submission, error)

	// Get returns a job in full, with Spec, Code and Attempts. Where it gives no
	// Events, the Client makes them of the attempts.
	Get(ctx context.Context, id string) (*job.Status, error)
	// List returns the jobs that pass the filter. The Client filters, sorts and
	// limits them again, so a driver applies only what saves it work. An item
	// that cannot be read is left out or shown as unknown; it fails nothing.
	List(ctx context.Context, filter job.Filter) ([]job.Status, error)
	// Watch yields the job's status, with Attempts, at once and after each
	// change, and ends after a final one. When that is seen, the logs and
	// results are complete and the secrets erased. Without Watch the Client polls.
	Watch(ctx context.Context, id string) iter.Seq2[*job.Status, error]

	// ReadLog yields one replica's output in one attempt. With Follow it waits
	// for the output to begin, and ends without error only when there will be no
	// more. A replica that never ran has an empty log; one whose log could not be
	// kept gives [job.ErrNotFound] with the cause.
	ReadLog(ctx context.Context, id string, req LogRequest) iter.Seq2[LogChunk, error]

	// Results lists the files that the job has made or changed so far: rank 0's at the
	// top, the others' under .replicas/NAME/, and under .attempts/N/ those of earlier
	// attempts that had a folder of their own. id is not a sweep's.
	Results(ctx context.Context, id string) ([]job.File, error)
	// AttemptResults lists the results as one attempt left them. Those that the
	// target no longer has are marked as gone.
	AttemptResults(ctx context.Context, id string, attempt int) ([]job.File, error)
	// Checkpoints lists the files in the job's checkpoint folder.
	Checkpoints(ctx context.Context, id string) ([]job.File, error)
	// OpenFile reads a file from Results or Checkpoints, starting at offset.
	OpenFile(ctx context.Context, id string, file job.File, offset int64) (io.ReadCloser, error)
	// MarkPartPulled records that one part of an ended job's files is safe with the user,
	// and PulledParts returns those that are. A sweep's are of all its trials.
	MarkPartPulled(ctx context.Context, id string, part job.Part) error
	PulledParts(ctx context.Context, id string) ([]job.Part, error)
	// MarkPulled records that all the files of an ended job are safe with the user.
	MarkPulled(ctx context.Context, id string) error

	// Cancel asks a job to stop, with its grace period, and keeps its logs. It
	// need not wait, and does nothing to a job that has ended.
	Cancel(ctx context.Context, id, reason string) error
	// Delete removes a job and all that was made for it alone. The Client
	// cancels a job, and lets it end, before it deletes it. id is not a trial's.
	Delete(ctx context.Context, id string) error
	// Collect removes what no job uses any more, and orphans of failed submits.
	Collect(ctx context.Context) error
	// PruneForgotten removes the stored files of jobs that List no longer shows,
	// because the backend deleted them. It returns the IDs of the jobs whose files
	// it removed and of those that it spared, along with any error.
	PruneForgotten(ctx context.Context, options PruneOptions) (deleted, spared []string, err error)

	// Hold keeps a waiting job from starting, and Release undoes that.
	Hold(ctx context.Context, id string) error
	Release(ctx context.Context, id string) error
	SetPriority(ctx context.Context, id string, priority int) error
	// Scale sets the number of workers of an elastic job, within its range.
	Scale(ctx context.Context, id string, workers int) error

	// Exec runs a command in a running replica, in the job's folder and
	// environment, and returns its exit code.
	Exec(ctx context.Context, id, replica string, argv []string, streams Streams) (int, error)
	// Attach joins the terminal of a running interactive job, from the start
	// of its output, until the command ends.
	Attach(ctx context.Context, id string, streams Streams) error
	// Dial connects to a port that a running replica listens on.
	Dial(ctx context.Context, id, replica string, port int) (net.Conn, error)

	// Explain says why a job has not started, most telling cause first.
	Explain(ctx context.Context, id string) ([]job.Cause, error)
	Telemetry(ctx context.Context, id string) ([]job.Telemetry, error)
	Queues(ctx context.Context) ([]job.Queue, error)
	Nodes(ctx context.Context) ([]job.Node, error)
	// Doctor tests the target's set-up without running a job.
	Doctor(ctx context.Context) ([]job.Check, error)

	Close() error

	embedsBase()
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

// LogRequest selects a log.
type LogRequest struct {
	Attempt int
	Replica string
	// Offset is the first byte wanted. A negative one asks for that many bytes
	// from the end. A driver may always start earlier than it was asked to.
	Offset int64
	Follow bool
}

// LogChunk is a piece of a log. The Client drops the bytes that it has seen, by
// Offset, and reports a jump in it as a gap.
type LogChunk struct {
	Offset int64
	// Time is when the job wrote these bytes.
	Time time.Time
	// Data is valid until the next chunk is asked for.
	Data []byte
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
