package driver_test

import (
	"context"
	"fmt"
	"iter"
	"os"
	"os/exec"
	"sync"
	"time"

	"github.com/stintml/stint"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

// inline runs a job's command during the submit and remembers what happened.
// It has none of the optional interfaces, and Base gives it a Close.
type inline struct {
	driver.Base
	mu   sync.Mutex
	jobs map[string]job.Status
	logs map[string][]byte
}

// It claims no feature, so the Client refuses a job that asks for GPUs, nodes or a queue.
func (d *inline) Capabilities() driver.Capabilities { return driver.Capabilities{} }

func (d *inline) Render(_ context.Context, req *driver.Request) (driver.Submission, error) {
	return &inlineRun{d, req.Spec}, nil
}

type inlineRun struct {
	*inline
	spec job.Spec
}

func (r *inlineRun) Preview() driver.Preview { return driver.Preview{Value: r.spec.Command} }

func (r *inlineRun) Submit(ctx context.Context) (*job.Status, error) {
	argv := r.spec.Command.Argv()
	status := job.Status{ID: r.spec.ID, Name: r.spec.Name, Spec: &r.spec, State: job.Succeeded, Attempt: 1, CreatedAt: time.Now()}
	output, err := exec.CommandContext(ctx, argv[0], argv[1:]...).CombinedOutput()
	if err != nil {
		status.State = job.Failed
		status.Reason = job.ReasonError
		status.Message = err.Error()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.jobs[status.ID] = status
	r.logs[status.ID] = output
	return &status, nil
}

func (d *inline) Get(_ context.Context, id string) (*job.Status, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if status, ok := d.jobs[id]; ok {
		return &status, nil
	}
	return nil, job.Errorf(job.ErrNotFound, "no job %s", id)
}

// The Client filters, sorts and limits the list.
func (d *inline) List(context.Context, job.Filter) (list []job.Status, _ error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, status := range d.jobs {
		list = append(list, status)
	}
	return list, nil
}

// A log may always start at 0. The Client drops what it has seen or does not want.
func (d *inline) ReadLog(_ context.Context, id string, _ driver.LogRequest) iter.Seq2[driver.LogChunk, error] {
	d.mu.Lock()
	defer d.mu.Unlock()
	chunk := driver.LogChunk{Time: d.jobs[id].CreatedAt, Data: d.logs[id]}
	return func(yield func(driver.LogChunk, error) bool) { yield(chunk, nil) }
}

// Every job has ended, and cancelling such a job does nothing.
func (d *inline) Cancel(context.Context, string, string) error { return nil }

func (d *inline) Delete(_ context.Context, id string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.jobs, id)
	delete(d.logs, id)
	return nil
}

// The least that a driver implements, and what the Client adds to it: names, refusals and the tail of a log.
func Example() {
	ctx := context.Background()
	home, err := os.MkdirTemp("", "stint")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(home)
	client, err := stint.New(stint.Options{Home: home, Backends: []driver.Backend{{
		Name: "inline", Implicit: true, Settings: func() any { return new(struct{}) },
		Open: func(driver.Target) (driver.Driver, error) {
			return &inline{jobs: map[string]job.Status{}, logs: map[string][]byte{}}, nil
		},
	}}})
	if err != nil {
		panic(err)
	}
	client = client.On("inline", "")

	spec := job.Spec{Name: "count", Command: job.Args("seq", "3"), NoWorkdir: true}
	if _, err := client.Submit(ctx, spec, stint.SubmitOptions{}); err != nil {
		panic(err)
	}
	j, err := client.Find(ctx, "count")
	if err != nil {
		panic(err)
	}
	if err := j.Logs(ctx, os.Stdout, stint.LogOptions{Tail: new(1)}); err != nil {
		panic(err)
	}
	spec.Resources.GPUs = 1
	_, err = client.Submit(ctx, spec, stint.SubmitOptions{})
	fmt.Println(err)
	// Output:
	// 3
	// target "inline" does not support --gpus: leave that out, or choose another target with --on
}
