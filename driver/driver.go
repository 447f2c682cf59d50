// Package driver is the contract between the stint Client and a backend.
//
// A backend implements [Driver], and those of the optional interfaces that it can:
// [Watcher], [Preconnector], [FileKeeper], [Pruner], [CachePruner], [Changer], [Connector], [Inspector], [QueueLister]
// and [NodeLister]. Defaults, validation, finding jobs by name, waiting, resuming logs and
// pulling are the Client's work. Package drivertest checks a driver against this contract.
package driver

import (
	"context"
	"io"
	"iter"
	"time"

	"github.com/stintml/stint/job"
)

// Driver runs jobs on one target. It must be safe for concurrent use.
//
// An id is never a prefix or a name. It is the ID of a job, a sweep or a trial ([job.TrialID]).
// Errors are of the kinds in package job, and keep the backend's own words. A
// driver backs off by itself when it is throttled; [job.ErrUnavailable] tells the
// Client that trying again later may help.
type Driver interface {
	// Capabilities says what the target can do. It opens nothing.
	Capabilities() Capabilities

	// Render turns a request into what the backend would be sent, or refuses
	// it. It creates nothing.
	Render(ctx context.Context, req *Request) (Submission, error)

	// Get returns a job in full, with Spec, Code and Attempts. If it gives no
	// Events, the Client derives them from the attempts.
	Get(ctx context.Context, id string) (*job.Status, error)
	// List returns the jobs that pass the filter. The Client filters, sorts and
	// limits them again, so a driver applies only what saves it work. A job
	// that cannot be read is left out or shown as unknown, and is not an error.
	// A trial that is listed with its Spec and Attempts must have its metrics and warnings
	// too. The Client then does not Get it, which spares a request for each trial.
	List(ctx context.Context, filter job.Filter) ([]job.Status, error)

	// ReadLog yields one replica's output in one attempt. With Follow it waits
	// for the output to begin, and ends without error only when there will be no
	// more. A replica that never ran has an empty log; one whose log could not be
	// kept gives [job.ErrNotFound] with the cause.
	ReadLog(ctx context.Context, id string, req LogRequest) iter.Seq2[LogChunk, error]

	// Cancel asks a job to stop, with its grace period, and keeps its logs. It
	// need not wait, and does nothing to a job that has ended.
	Cancel(ctx context.Context, id, reason string) error
	// Delete removes a job and all that was made for it alone. The Client
	// cancels a job, and lets it end, before it deletes it. id is not a trial's.
	Delete(ctx context.Context, id string) error

	// Close releases the driver's connections. Jobs go on running.
	Close() error
}

// Base can be embedded by a driver that has nothing to close.
type Base struct{}

// Close does nothing.
func (Base) Close() error { return nil }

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

// Request is a job that is ready to be rendered.
type Request struct {
	// Spec is valid and within the driver's capabilities. Its ID and Name are
	// set, Workdir and local input sources are absolute, env files are merged
	// into Env, and After and Resume hold whole IDs. It holds no secret value, and
	// a driver keeps it so that Get can return it.
	Spec job.Spec
	// Code says where the job came from. A driver keeps it too.
	Code job.Code
	// Bundles holds the content that Code names by digest.
	Bundles []Bundle
	// RetryOf is the ID of the job whose bundles this one uses again. They
	// are on the target already and have no Pack.
	RetryOf string
	// Links maps paths in the working directory to the local files that are linked
	// there: inputs, .venv and the like. It is set only with [SameMachine], or for an sbatch script on a login node.
	Links map[string]string
	// Environ is the submitter's environment. It is set where Links may be,
	// and handled as the secrets are.
	Environ []string
	// Secrets must reach the agent and nothing else, and be erased when the job ends.
	Secrets map[string]string
	// Attached reports that the submitter will wait and pull the results.
	Attached bool
	// DryRun reports that Submit will not be called.
	DryRun bool
}

// Bundle is a folder or file, packed on demand.
type Bundle struct {
	// Digest identifies the content, so a target that has it needs no upload.
	Digest string
	// Size is the size before packing.
	Size int64
	// Pack writes the archive that the agent unpacks. It may be called more
	// than once. If it fails, what it wrote must not be kept.
	// It is nil for a bundle that the target is believed to have.
	Pack func(ctx context.Context, w io.Writer) error
	// Keep means that later jobs will build on the bundle, so it must be stored where they find it. See [LayerKeeper].
	Keep bool
}

// Submission is a rendered request. What Preview shows is what Submit sends.
type Submission interface {
	// Preview returns the dry run, with secret values hidden.
	Preview() Preview
	// Submit creates the job once, whatever replies are lost, and returns when
	// the backend has recorded it. An ID in use gives [job.ErrExists]. After a
	// failure nothing of the job is left.
	Submit(ctx context.Context) (*job.Status, error)
}

// Preview is a dry run.
type Preview struct {
	// Value is the request as data, for JSON and YAML output.
	Value any
	// Text is the request in the backend's own form, such as a batch script.
	// When it is empty, Value is shown as YAML.
	Text string
}
