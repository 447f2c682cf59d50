package kube

import (
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/stintml/stint/job"
)

// warmUp is how long a server that has restarted may need to read its roles. [MaxTries] outlasts it.
const warmUp = 5 * time.Second

// restarts detects a restart of the API server. The server accepts connections before it has
// loaded its roles and service accounts, and until then denies requests that it will later allow.
type restarts struct {
	mu   sync.Mutex
	down bool
	back time.Time
}

// observe takes the outcome of a request, and marks a denial as temporary if the server has just restarted.
func (r *restarts) observe(err error) {
	refusal, refused := errors.AsType[*StatusError](err)
	answered := err == nil || refused
	r.mu.Lock()
	if unreachable(err) {
		r.down = true
	} else if r.down && answered {
		r.down = false
		r.back = time.Now()
	}
	r.mu.Unlock()
	if refused && errors.Is(refusal, job.ErrForbidden) {
		refusal.duringRestart = r.recent()
	}
}

func (r *restarts) recent() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.down || time.Since(r.back) < warmUp
}

// unreachable reports whether nothing listened, as found by this client or by a proxy on the way.
func unreachable(err error) bool {
	if refusal, ok := errors.AsType[*StatusError](err); ok {
		gatewayError := refusal.code == http.StatusBadGateway || refusal.code == http.StatusServiceUnavailable
		return gatewayError && refusal.reason == "" // the API server itself gives a reason
	}
	failed, ok := errors.AsType[*net.OpError](err)
	return ok && failed.Op == "dial"
}
