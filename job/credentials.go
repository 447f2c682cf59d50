package job

import (
	"regexp"
	"strings"
	"sync"
)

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
