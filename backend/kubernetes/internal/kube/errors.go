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

// Refusal is the server's refusal, in its own words.
type Refusal struct {
	code        int
	reason      metav1.StatusReason
	message     string
	retryAfter  time.Duration
	noNamespace bool
	// early marks a denial by a server that has only just come back.
	early bool
}

func readRefusal(response *http.Response) error {
	const longestWait = 10
	body, _ := io.ReadAll(io.LimitReader(response.Body, 1<<20))
	var status metav1.Status
	if DecodeBody(body, &status) != nil || status.Message == "" {
		status.Message = strings.TrimSuffix(fmt.Sprintf("the API server answered %s: %.300s", response.Status, bytes.TrimSpace(body)), ": ")
	}
	seconds, _ := strconv.Atoi(response.Header.Get("Retry-After"))
	return &Refusal{
		code: response.StatusCode, reason: status.Reason, message: status.Message,
		retryAfter: time.Duration(min(seconds, longestWait)) * time.Second, noNamespace: noNamespace(&status),
	}
}

func (e *Refusal) Error() string {
	if e.code == http.StatusUnauthorized {
		return "the Kubernetes API server did not accept the credentials (" + e.message + "): log in to the cluster again"
	}
	if e.noNamespace {
		return e.message + ": check -n, the target's namespace and the kubeconfig's context"
	}
	return e.message
}

// Unwrap returns the kind of error.
func (e *Refusal) Unwrap() error {
	switch {
	case e.early:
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

// Unseen reports whether err only says that something is absent or hidden from this user.
func Unseen(err error) bool {
	if refusal, ok := errors.AsType[*Refusal](err); ok && refusal.code == http.StatusUnauthorized {
		return false
	}
	return errors.Is(err, job.ErrNotFound) || errors.Is(err, job.ErrForbidden)
}

// Optional drops an error that is [Unseen].
func Optional(err error) error {
	if Unseen(err) {
		return nil
	}
	return err
}

func DeniedByRole(err error) bool {
	return errors.Is(err, job.ErrForbidden) && strings.Contains(err.Error(), " cannot ") && strings.Contains(err.Error(), " resource ")
}

// noNamespace reports whether the server's refusal says that a namespace does not exist.
func noNamespace(status *metav1.Status) bool {
	return status.Reason == metav1.StatusReasonNotFound && status.Details != nil && status.Details.Kind == "namespaces"
}

// CheckNamespace returns an error if the client's namespace is known not to exist. A list in it would merely be empty.
func (a *Client) CheckNamespace(ctx context.Context) error {
	err := a.Get(ctx, path.Join("/api/v1/namespaces", a.Namespace()), nil)
	if refusal, ok := errors.AsType[*Refusal](err); ok && refusal.noNamespace {
		return err
	}
	return nil
}
