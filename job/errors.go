package job

import (
	"errors"
	"fmt"
)

// The kinds of error. Test for them with [errors.Is]; the message keeps the backend's own words.
var (
	// ErrInvalid is a request that is wrong in itself, or can never fit the target.
	ErrInvalid = errors.New("invalid")
	// ErrUnsupported is a request that this backend cannot honour.
	ErrUnsupported = errors.New("unsupported")
	ErrNotFound    = errors.New("not found")
	ErrExists      = errors.New("already exists")
	// ErrAmbiguous is a name or prefix that fits several jobs.
	ErrAmbiguous = errors.New("ambiguous")
	// ErrState is a request that the job's state does not allow.
	ErrState     = errors.New("wrong state")
	ErrForbidden = errors.New("forbidden")
	// ErrUnavailable is a failure that may pass, such as throttling or a cut connection.
	ErrUnavailable = errors.New("unavailable")
)

// Errorf formats an error, as [fmt.Errorf] does, that also is of the given kind.
// The kind adds nothing to the message, and the credentials of any URL in it are hidden.
func Errorf(kind error, format string, args ...any) error {
	return &kindError{kind: kind, err: fmt.Errorf(format, args...)}
}

type kindError struct{ kind, err error }

func (e *kindError) Error() string   { return withoutCredentials(e.err.Error()) }
func (e *kindError) Unwrap() []error { return []error{e.kind, e.err} }
