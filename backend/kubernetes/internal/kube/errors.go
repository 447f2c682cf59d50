package kube

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"strconv"
	"strings"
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
	case e.duringRestart:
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
