package job

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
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

// urlCredentials matches the start of a URL up to the end of its user's name and password. A
// password may hold a slash, as AWS's keys do, but digits before a slash are a port. An
// @ in other schemes than HTTP may follow a plain name, as in oci://BUCKET@NAMESPACE.
var urlCredentials = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(://)[^\s"/:@\[]*:(?:\d*|\d*[^\s"/\d][^\s"]*)@|(https?://)[^\s"/]+@`)
})

// urlQuery matches a URL up to the end of its query, which may be a signature.
var urlQuery = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)(https?://[^\s"?]*\?)[^\s"]*(?:token|sig|key|password|secret|credential)[^\s"=]*=[^\s"]*`)
})

// withoutCredentials hides the credentials of every URL in a message.
func withoutCredentials(text string) string {
	if !strings.Contains(text, "://") {
		return text
	}
	text = urlCredentials().ReplaceAllString(text, "${1}${2}...@")
	return urlQuery().ReplaceAllString(text, "${1}...")
}

const credentialInURL = "%s has a credential in its URL, which would be stored with the job: leave it out, and pass it with --secret"

// hasCredentials reports whether a URL holds a password or a token.
func hasCredentials(url string) bool {
	if !strings.Contains(url, "://") {
		return false
	}
	_, user, _ := strings.Cut(urlCredentials().FindString(url), "://")
	user = strings.TrimSuffix(user, "@")
	// Hosting services also take a token in place of the user's name.
	const shortestToken = 32
	return strings.Contains(user, ":") || len(user) >= shortestToken || strings.HasPrefix(user, "glpat-") || urlQuery().MatchString(url)
}
