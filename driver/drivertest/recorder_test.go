package drivertest

import (
	"context"
	"io"
	"iter"
	"net"
	"sync"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

// everything is a driver with all the optional interfaces.
type everything interface {
	driver.Driver
	driver.Watcher
	driver.Preconnector
	driver.LayerKeeper
	driver.FileKeeper
	driver.Pruner
	driver.CachePruner
	driver.Changer
	driver.Connector
	driver.Inspector
	driver.EnvironmentReader
	driver.QueueLister
	driver.NodeLister
}

// recorder stores the name of each method that is called.
type recorder struct {
	inner  everything
	called *sync.Map
}

var _ everything = recorder{}

func (r recorder) Render(ctx context.Context, req *driver.Request) (driver.Submission, error) {
	r.called.Store("Render", true)
	submission, err := r.inner.Render(ctx, req)
	return recordedSubmission{submission, r.called}, err
}

func (r recorder) Capabilities() driver.Capabilities {
	r.called.Store("Capabilities", true)
	return r.inner.Capabilities()
}

func (r recorder) LayersFrom() int64 {
	r.called.Store("LayersFrom", true)
	return r.inner.LayersFrom()
}

func (r recorder) Preconnect(ctx context.Context) error {
	r.called.Store("Preconnect", true)
	return r.inner.Preconnect(ctx)
}

func (r recorder) Get(ctx context.Context, id string) (*job.Status, error) {
	r.called.Store("Get", true)
	return r.inner.Get(ctx, id)
}

func (r recorder) List(ctx context.Context, filter job.Filter) ([]job.Status, error) {
	r.called.Store("List", true)
	return r.inner.List(ctx, filter)
}

func (r recorder) ReadLog(ctx context.Context, id string, req driver.LogRequest) iter.Seq2[driver.LogChunk, error] {
	r.called.Store("ReadLog", true)
	return r.inner.ReadLog(ctx, id, req)
}

func (r recorder) Cancel(ctx context.Context, id, reason string) error {
	r.called.Store("Cancel", true)
	return r.inner.Cancel(ctx, id, reason)
}

func (r recorder) Delete(ctx context.Context, id string) error {
	r.called.Store("Delete", true)
	return r.inner.Delete(ctx, id)
}

func (r recorder) Close() error {
	r.called.Store("Close", true)
	return r.inner.Close()
}

func (r recorder) Watch(ctx context.Context, id string) iter.Seq2[*job.Status, error] {
	r.called.Store("Watch", true)
	return r.inner.Watch(ctx, id)
}

func (r recorder) ListFiles(ctx context.Context, id string, set driver.FileSet) ([]job.File, error) {
	r.called.Store("ListFiles", true)
	return r.inner.ListFiles(ctx, id, set)
}

func (r recorder) OpenFile(ctx context.Context, id string, file job.File, offset int64) (io.ReadCloser, error) {
	r.called.Store("OpenFile", true)
	return r.inner.OpenFile(ctx, id, file, offset)
}

func (r recorder) MarkPulled(ctx context.Context, id string, parts []job.Part) error {
	r.called.Store("MarkPulled", true)
	return r.inner.MarkPulled(ctx, id, parts)
}

func (r recorder) PulledParts(ctx context.Context, id string) ([]job.Part, error) {
	r.called.Store("PulledParts", true)
	return r.inner.PulledParts(ctx, id)
}

func (r recorder) Prune(ctx context.Context, options driver.PruneOptions) (deleted, spared []string, err error) {
	r.called.Store("Prune", true)
	return r.inner.Prune(ctx, options)
}

func (r recorder) PruneCache(ctx context.Context, options driver.CachePruneOptions) (int, error) {
	r.called.Store("PruneCache", true)
	return r.inner.PruneCache(ctx, options)
}

func (r recorder) Change(ctx context.Context, id string, change driver.Change) error {
	r.called.Store("Change", true)
	return r.inner.Change(ctx, id, change)
}

func (r recorder) Exec(ctx context.Context, id, replica string, argv []string, streams driver.Streams) (int, error) {
	r.called.Store("Exec", true)
	return r.inner.Exec(ctx, id, replica, argv, streams)
}

func (r recorder) Attach(ctx context.Context, id string, streams driver.Streams) error {
	r.called.Store("Attach", true)
	return r.inner.Attach(ctx, id, streams)
}

func (r recorder) Dial(ctx context.Context, id, replica string, port int) (net.Conn, error) {
	r.called.Store("Dial", true)
	return r.inner.Dial(ctx, id, replica, port)
}

func (r recorder) Explain(ctx context.Context, id string) ([]job.Cause, error) {
	r.called.Store("Explain", true)
	return r.inner.Explain(ctx, id)
}

func (r recorder) Telemetry(ctx context.Context, id string) ([]job.Telemetry, error) {
	r.called.Store("Telemetry", true)
	return r.inner.Telemetry(ctx, id)
}

func (r recorder) Environment(ctx context.Context, id string, attempt int, replica string) (*job.Environment, error) {
	r.called.Store("Environment", true)
	return r.inner.Environment(ctx, id, attempt, replica)
}

func (r recorder) Doctor(ctx context.Context) ([]job.Check, error) {
	r.called.Store("Doctor", true)
	return r.inner.Doctor(ctx)
}

func (r recorder) Queues(ctx context.Context) ([]job.Queue, error) {
	r.called.Store("Queues", true)
	return r.inner.Queues(ctx)
}

func (r recorder) Nodes(ctx context.Context) ([]job.Node, error) {
	r.called.Store("Nodes", true)
	return r.inner.Nodes(ctx)
}

type recordedSubmission struct {
	inner  driver.Submission
	called *sync.Map
}

func (s recordedSubmission) Preview() driver.Preview {
	s.called.Store("Preview", true)
	return s.inner.Preview()
}

func (s recordedSubmission) Submit(ctx context.Context) (*job.Status, error) {
	s.called.Store("Submit", true)
	return s.inner.Submit(ctx)
}
