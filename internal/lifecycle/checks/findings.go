package checks

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/stintml/stint/job"
)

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
