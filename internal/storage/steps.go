package storage

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"golang.org/x/sync/errgroup"
)

// Step is one small request of several that are made together. See [RunSteps]. Each is safe to repeat.
type Step struct {
	Op   StepOp `json:"op"`
	Name string `json:"name"`
	Data []byte `json:"data,omitempty"`
	// Private closes the file that is put to other users. Only a folder can do that.
	Private bool `json:"private,omitempty"`
}

// StepOp is what a [Step] does.
type StepOp string

// The operations.
const (
	StepPut StepOp = "put"
	// StepCreate writes a file that must be new, and otherwise gives [fs.ErrExist]. Its data must be unique to the step.
	StepCreate   StepOp = "create"
	StepRemove   StepOp = "remove"
	StepExists   StepOp = "exists"
	StepChildren StepOp = "children"
)

// StepResult is the answer to a [StepExists] or a [StepChildren].
type StepResult struct {
	Exists   bool    `json:"exists,omitempty"`
	Children []Exact `json:"children,omitempty"`
}

// StepRunner is a Store that has steps run where its files are, so that they all take one round trip.
type StepRunner interface {
	RunSteps(ctx context.Context, stages ...[]Step) ([][]StepResult, error)
}

// stepsAtOnce lets a submit ask about all its bundles in one round trip.
const stepsAtOnce = 64

// RunSteps runs the steps of each stage at the same time, and begins a stage only when the one before has succeeded.
// With an error it returns the results of the stages that are known to have succeeded.
func RunSteps(ctx context.Context, store Store, stages ...[]Step) (done [][]StepResult, err error) {
	if runner, ok := store.(StepRunner); ok {
		return runner.RunSteps(ctx, stages...)
	}
	for _, steps := range stages {
		results := make([]StepResult, len(steps))
		group, working := errgroup.WithContext(ctx)
		group.SetLimit(stepsAtOnce)
		for i, step := range steps {
			if working.Err() != nil {
				break
			}
			group.Go(func() (err error) {
				results[i], err = step.run(working, store)
				return err
			})
		}
		if err := cmp.Or(group.Wait(), ctx.Err()); err != nil {
			return done, err
		}
		done = append(done, results)
	}
	return done, nil
}

type creator interface {
	Create(ctx context.Context, name string, data []byte) error
}

type modeWriter interface {
	PutMode(ctx context.Context, name string, content io.Reader, mode fs.FileMode) error
}

func (s Step) run(ctx context.Context, store Store) (result StepResult, err error) {
	creating, canCreate := store.(creator)
	folder, hasModes := store.(modeWriter)
	switch {
	case s.Op == StepExists:
		result.Exists, err = Exists(ctx, store, s.Name)
	case s.Op == StepRemove:
		err = store.Remove(ctx, s.Name)
	case s.Op == StepChildren:
		var names []string
		names, err = store.Children(ctx, s.Name)
		for _, name := range names {
			result.Children = append(result.Children, Exact(name))
		}
	case s.Op == StepPut && !s.Private:
		err = store.Put(ctx, s.Name, bytes.NewReader(s.Data))
	case s.Op == StepPut && hasModes:
		err = folder.PutMode(ctx, s.Name, bytes.NewReader(s.Data), 0o600)
	case s.Op == StepCreate && canCreate:
		err = creating.Create(ctx, s.Name, s.Data)
		if errors.Is(err, fs.ErrExist) {
			err = CheckCreated(ctx, store, s.Name, s.Data)
		}
	default:
		err = fmt.Errorf("this storage cannot %s %s in that way: %w", s.Op, s.Name, errors.ErrUnsupported)
	}
	return result, err
}
