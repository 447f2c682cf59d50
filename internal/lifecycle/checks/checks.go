// Package checks gathers what a driver finds wrong: with a request, or with its target for `stint doctor`.
package checks

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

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

// Findings gathers what a driver finds while it renders a request, so that the user hears all of it at once and nothing twice.
type Findings struct {
	// Problems are reasons to refuse the request.
	Problems []error
	notices  []string
}

// Refuse adds a problem, unless err is nil.
func (f *Findings) Refuse(err error) {
	if err != nil && !slices.ContainsFunc(f.Problems, func(other error) bool { return other.Error() == err.Error() }) {
		f.Problems = append(f.Problems, err)
	}
}

// RefuseIf adds a problem of the kind [job.ErrInvalid] if wrong is true.
func (f *Findings) RefuseIf(wrong bool, format string, args ...any) {
	if wrong {
		f.Refuse(job.Errorf(job.ErrInvalid, format, args...))
	}
}

// Noticef adds something that the user should know if the request is accepted.
func (f *Findings) Noticef(format string, args ...any) {
	if notice := fmt.Sprintf(format, args...); !slices.Contains(f.notices, notice) {
		f.notices = append(f.notices, notice)
	}
}

// Err returns the problems, or nil.
func (f *Findings) Err() error { return errors.Join(f.Problems...) }

// Report returns the problems. If there are none, it passes the notices to notify.
func (f *Findings) Report(notify func(string)) error {
	if len(f.Problems) == 0 {
		for _, notice := range f.notices {
			notify(notice)
		}
	}
	return f.Err()
}

// FieldsBesides names, as a job file does and after a prefix, the fields
// that are set in a spec or one of its sections and are not among those allowed.
func FieldsBesides(section any, prefix string, allowed ...string) []string {
	var set map[string]json.RawMessage
	data, _ := json.Marshal(section) // plain data
	_ = json.Unmarshal(data, &set)
	var names []string
	for _, name := range slices.Sorted(maps.Keys(set)) {
		if !slices.Contains(allowed, name) {
			names = append(names, prefix+name)
		}
	}
	return names
}
