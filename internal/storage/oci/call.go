package oci

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/job"
)

// Caller holds what requests to any of OCI's services have in common.
type Caller struct {
	Logger *slog.Logger
	// CredentialsFix tells the user what to do when OCI rejects the credentials.
	CredentialsFix string
	// Patience is how long a service that cannot be reached is tried. The default is short, since the address may be wrong.
	Patience time.Duration
}

// Call makes a request, and makes it again while OCI throttles or the reply is lost.
// A request that creates something must therefore carry a retry token.
func Call[Request, Response any](ctx context.Context, c Caller, operation string, send func(context.Context, Request) (Response, error), request Request) (Response, error) {
	return Repeat(ctx, c, operation, func() (Response, error) { return send(ctx, request) })
}

// Repeat is [Call] for a request whose body must be made anew each time.
func Repeat[Response any](ctx context.Context, c Caller, operation string, send func() (Response, error)) (Response, error) {
	busy := backoff.Outage{Patience: time.Minute}
	unreachable := backoff.Outage{Patience: cmp.Or(c.Patience, 5*time.Second)}
	for {
		response, err := send()
		if err == nil {
			c.Logger.DebugContext(ctx, "oci request", "operation", operation)
			return response, nil
		}
		err = c.translate(operation, err)
		outage := &unreachable
		if _, answered := errors.AsType[*ServiceError](err); answered {
			outage = &busy
		}
		c.Logger.DebugContext(ctx, "oci request", "operation", operation, "error", err)
		if err := outage.Wait(ctx, err); err != nil {
			return response, err
		}
	}
}

// sdkRefusal is the SDK's own form of a [ServiceError].
type sdkRefusal interface {
	error
	GetHTTPStatusCode() int
	GetCode() string
	GetMessage() string
}

// translate gives an error its kind, and drops the SDK's links and advice.
func (c Caller) translate(operation string, err error) error {
	if refusal, ok := errors.AsType[sdkRefusal](err); ok {
		err = &ServiceError{operation, refusal.GetHTTPStatusCode(), refusal.GetCode(), refusal.GetMessage()}
	}
	if HasStatus(err, http.StatusUnauthorized) {
		return fmt.Errorf("%w; %s", err, c.CredentialsFix)
	}
	if _, ok := errors.AsType[*ServiceError](err); ok {
		return err
	}
	if _, ok := errors.AsType[net.Error](err); ok || errors.Is(err, io.ErrUnexpectedEOF) {
		return job.Errorf(job.ErrUnavailable, "OCI %s: %w", operation, err)
	}
	return fmt.Errorf("OCI %s: %w", operation, err)
}

// ServiceError is a refusal in OCI's own words.
type ServiceError struct {
	Operation     string
	Status        int
	Code, Message string
}

func (e *ServiceError) Error() string {
	return fmt.Sprintf("OCI %s: %s (%s)", e.Operation, e.Message, strings.TrimSpace(fmt.Sprint(e.Status, " ", e.Code)))
}

// Unwrap returns the error's kind.
func (e *ServiceError) Unwrap() error {
	switch {
	case e.Status == http.StatusNotImplemented, e.Code == "BucketNotFound", e.Code == "NamespaceNotFound":
		return job.ErrInvalid
	case e.Status == http.StatusTooManyRequests, e.Status >= 500:
		return job.ErrUnavailable
	case e.Status == http.StatusUnauthorized, e.Status == http.StatusForbidden:
		return job.ErrForbidden
	case e.Status == http.StatusNotFound:
		return job.ErrNotFound
	case e.Status == http.StatusConflict:
		return job.ErrState
	case e.Status == http.StatusPreconditionFailed:
		return job.ErrExists
	}
	return job.ErrInvalid
}

// HasStatus reports whether err is a refusal with that HTTP status.
func HasStatus(err error, status int) bool {
	refusal, ok := errors.AsType[*ServiceError](err)
	return ok && refusal.Status == status
}
