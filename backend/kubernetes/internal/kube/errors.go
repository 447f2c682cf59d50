package kube

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path"
	"strconv"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/job"
)

var ErrNoCluster = job.Errorf(job.ErrInvalid, "no cluster")

// StatusError is an error response, with the server's own message.
type StatusError struct {
	code        int
	reason      metav1.StatusReason
	message     string
	retryAfter  time.Duration
	noNamespace bool
	// duringRestart marks a denial by a server that has only just restarted.
	duringRestart bool
	// quotaIsBusy marks an object that was not created, because others changed its namespace's quota at the same time.
	quotaIsBusy bool
}

func readStatusError(response *http.Response) error {
	const longestWait = 10
	body, _ := io.ReadAll(io.LimitReader(response.Body, 1<<20))
	var status metav1.Status
	if DecodeBody(body, &status) != nil || status.Message == "" {
		status.Message = strings.TrimSuffix(fmt.Sprintf("the API server answered %s: %.300s", response.Status, bytes.TrimSpace(body)), ": ")
	}
	seconds, _ := strconv.Atoi(response.Header.Get("Retry-After"))
	return &StatusError{
		code: response.StatusCode, reason: status.Reason, message: status.Message,
		retryAfter:  time.Duration(min(seconds, longestWait)) * time.Second,
		noNamespace: status.Reason == metav1.StatusReasonNotFound && status.Details != nil && status.Details.Kind == "namespaces",
		quotaIsBusy: status.Reason == metav1.StatusReasonConflict && status.Details != nil && status.Details.Kind == "resourcequotas",
	}
}

func (e *StatusError) Error() string {
	if e.code == http.StatusUnauthorized {
		return "the Kubernetes API server did not accept the credentials (" + e.message + "): log in to the cluster again"
	}
	if e.noNamespace {
		return e.message + ": check -n, the target's namespace and the kubeconfig's context"
	}
	return e.message
}

// Unwrap returns the kind of error.
func (e *StatusError) Unwrap() error {
	switch {
	case e.duringRestart || e.quotaIsBusy:
		return job.ErrUnavailable
	case e.reason == metav1.StatusReasonAlreadyExists:
		return job.ErrExists
	case e.code == http.StatusNotFound:
		return job.ErrNotFound
	case e.code == http.StatusUnauthorized || e.code == http.StatusForbidden:
		return job.ErrForbidden
	case e.code == http.StatusConflict || e.code == http.StatusGone:
		return job.ErrState
	case e.code == http.StatusTooManyRequests || e.code == http.StatusRequestTimeout || e.code >= http.StatusInternalServerError:
		return job.ErrUnavailable
	}
	return job.ErrInvalid
}

// IsAbsentOrForbidden reports whether err only says that something is absent or hidden from this user.
func IsAbsentOrForbidden(err error) bool {
	if refusal, ok := errors.AsType[*StatusError](err); ok && refusal.code == http.StatusUnauthorized {
		return false
	}
	return errors.Is(err, job.ErrNotFound) || errors.Is(err, job.ErrForbidden)
}

// Optional drops an error that is [IsAbsentOrForbidden].
func Optional(err error) error {
	if IsAbsentOrForbidden(err) {
		return nil
	}
	return err
}

// IsRejected reports whether validation or an admission webhook rejected a change.
func IsRejected(err error) bool {
	return errors.Is(err, job.ErrInvalid) || errors.Is(err, job.ErrForbidden)
}

// DeniedByRole reports whether RBAC, and not a quota or a policy, forbade a request.
func DeniedByRole(err error) bool {
	return errors.Is(err, job.ErrForbidden) && strings.Contains(err.Error(), " cannot ") && strings.Contains(err.Error(), " resource ")
}

// CheckNamespace returns an error if the client's namespace is known not to exist. A list in it would merely be empty.
func (a *Client) CheckNamespace(ctx context.Context) error {
	err := a.Get(ctx, path.Join("/api/v1/namespaces", a.Namespace()), nil)
	if refusal, ok := errors.AsType[*StatusError](err); ok && refusal.noNamespace {
		return err
	}
	return nil
}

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
