package kube

import (
	"errors"
	"net"
	"net/http"
	"sync"
	"time"
)

// warmUp is how long a server that is back may need to read its roles. [MaxTries] outlasts it.
const warmUp = 5 * time.Second

// restarts notices the server going down and coming back. It listens before it has read its
// roles and service accounts, and until then denies what it will allow.
type restarts struct {
	mu   sync.Mutex
	down bool
	back time.Time
}

// note takes the outcome of a request, and marks a denial that may pass.
func (r *restarts) note(err error) {
	refusal, refused := errors.AsType[*Refusal](err)
	r.mu.Lock()
	if unreachable(err) {
		r.down = true
	} else if r.down && (err == nil || refused) {
		r.down = false
		r.back = time.Now()
	}
	r.mu.Unlock()
	if refused && (refusal.code == http.StatusUnauthorized || refusal.code == http.StatusForbidden) {
		refusal.early = r.recent()
	}
}

func (r *restarts) recent() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.down || time.Since(r.back) < warmUp
}

// unreachable reports whether nothing listened, as found by this client or by a proxy on the way.
func unreachable(err error) bool {
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return refusal.reason == "" && (refusal.code == http.StatusBadGateway || refusal.code == http.StatusServiceUnavailable)
	}
	failed, ok := errors.AsType[*net.OpError](err)
	return ok && failed.Op == "dial"
}
