// Package checks gathers what a driver finds wrong: with a request, or with its target for `stint doctor`.
package checks

import (
	"context"
	"errors"
	"fmt"
	"path"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// Passed returns a check that found nothing wrong.
func Passed(name, format string, args ...any) job.Check {
	return job.Check{Name: name, Level: job.CheckOK, Message: fmt.Sprintf(format, args...)}
}

// Warned returns a check that found what may get in some jobs' way.
func Warned(name, message, fix string) job.Check {
	return job.Check{Name: name, Level: job.CheckWarning, Message: message, Fix: fix}
}

// Failed returns a check that found what keeps jobs from running.
func Failed(name string, cause error, fix string) job.Check {
	return job.Check{Name: name, Level: job.CheckFailed, Message: cause.Error(), Fix: fix}
}

// Of returns a check that failed if there is an error, and otherwise passed with the message.
func Of(name string, err error, message, fix string) job.Check {
	if err != nil {
		return Failed(name, err, fix)
	}
	return Passed(name, "%s", message)
}

// Agent checks that the agent for Linux nodes of an architecture is installed.
func Agent(programs driver.Programs, goarch string) job.Check {
	file, err := programs.Agent("linux", goarch)
	return Of("agent", err, file, "put stint's Linux agents beside it, as `make install` does")
}

// TryStore writes, reads and removes a file, as every job's submit and removal will.
func TryStore(ctx context.Context, store lifecycle.Store) error {
	name := path.Join("doctor", naming.NewID())
	if err := store.Create(ctx, name, []byte(name)); err != nil {
		return err
	}
	_, err := storage.ReadFile(ctx, store, name)
	return errors.Join(err, store.Remove(ctx, name))
}
