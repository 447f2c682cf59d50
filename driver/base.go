package driver

import (
	"context"
	"io"
	"iter"
	"net"

	"github.com/stintml/stint/job"
)

// Base answers every optional method of [Driver] with [job.ErrUnsupported], or
// does nothing where that is right. A driver embeds it.
type Base struct{}

func unsupported(what string) error {
	return job.Errorf(job.ErrUnsupported, "this backend cannot %s", what)
}

func (Base) embedsBase() {} //nolint:unused // it makes drivers embed Base

// Watch is unsupported, so the Client polls Get.
func (Base) Watch(context.Context, string) iter.Seq2[*job.Status, error] {
	return func(yield func(*job.Status, error) bool) { yield(nil, unsupported("watch a job")) }
}

// Results is unsupported.
func (Base) Results(context.Context, string) ([]job.File, error) {
	return nil, unsupported("return results")
}

// AttemptResults is unsupported.
func (Base) AttemptResults(context.Context, string, int) ([]job.File, error) {
	return nil, unsupported("return the results of one attempt")
}

// Checkpoints is unsupported.
func (Base) Checkpoints(context.Context, string) ([]job.File, error) {
	return nil, unsupported("return checkpoints")
}

// OpenFile is unsupported.
func (Base) OpenFile(context.Context, string, job.File, int64) (io.ReadCloser, error) {
	return nil, unsupported("return files")
}

// MarkPartPulled does nothing.
func (Base) MarkPartPulled(context.Context, string, job.Part) error { return nil }

// PulledParts is unsupported, so the Client goes by [job.Status.Unpulled].
func (Base) PulledParts(context.Context, string) ([]job.Part, error) {
	return nil, unsupported("tell which files were pulled")
}

// MarkPulled does nothing.
func (Base) MarkPulled(context.Context, string) error { return nil }

// Collect does nothing.
func (Base) Collect(context.Context) error { return nil }

// PruneForgotten does nothing.
func (Base) PruneForgotten(context.Context, PruneOptions) (deleted, spared []string, err error) {
	return nil, nil, nil
}

// Hold is unsupported.
func (Base) Hold(context.Context, string) error { return unsupported("hold a job") }

// Release is unsupported.
func (Base) Release(context.Context, string) error { return unsupported("release a job") }

// SetPriority is unsupported.
func (Base) SetPriority(context.Context, string, int) error {
	return unsupported("change a job's priority")
}

// Scale is unsupported.
func (Base) Scale(context.Context, string, int) error { return unsupported("scale a job") }

// Exec is unsupported.
func (Base) Exec(context.Context, string, string, []string, Streams) (int, error) {
	return 0, unsupported("run a command inside a job")
}

// Attach is unsupported.
func (Base) Attach(context.Context, string, Streams) error { return unsupported("attach to a job") }

// Dial is unsupported.
func (Base) Dial(context.Context, string, string, int) (net.Conn, error) {
	return nil, unsupported("forward a port")
}

// Explain knows no cause.
func (Base) Explain(context.Context, string) ([]job.Cause, error) { return nil, nil }

// Telemetry is unsupported.
func (Base) Telemetry(context.Context, string) ([]job.Telemetry, error) {
	return nil, unsupported("report usage")
}

// Queues is unsupported.
func (Base) Queues(context.Context) ([]job.Queue, error) { return nil, unsupported("list queues") }

// Nodes is unsupported.
func (Base) Nodes(context.Context) ([]job.Node, error) { return nil, unsupported("list nodes") }

// Doctor has no checks.
func (Base) Doctor(context.Context) ([]job.Check, error) { return nil, nil }

// Close does nothing.
func (Base) Close() error { return nil }
