package kubernetes

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/stintml/stint/job"
)

const (
	// A server that has never answered gets little time, so that a wrong address is told soon.
	firstReplyTimeout = 7 * time.Second
	replyTimeout      = 70 * time.Second
	maxTries          = 9
	firstBackoff      = 100 * time.Millisecond
	maxBackoff        = 3 * time.Second
)

// api sends requests to the API server. It reads the kubeconfig on first use.
type api struct {
	connect  func() (*connection, error)
	log      *slog.Logger
	answered atomic.Bool
}

type connection struct {
	config    *rest.Config
	client    *http.Client
	server    *url.URL
	namespace string
}

func newAPI(kubeconfig, contextName, namespace string, log *slog.Logger) *api {
	return &api{log: log, connect: sync.OnceValues(func() (*connection, error) {
		conn, err := connect(kubeconfig, contextName, namespace)
		if clientcmd.IsEmptyConfig(err) {
			return nil, job.Errorf(errNoCluster, "no Kubernetes cluster is configured: set KUBECONFIG, or the target's kubeconfig and context")
		} else if err != nil {
			return nil, job.Errorf(job.ErrInvalid, "reading the kubeconfig: %w", err)
		}
		return conn, nil
	})}
}

var errNoCluster = job.Errorf(job.ErrInvalid, "no cluster")

func connect(kubeconfig, contextName, namespace string) (*connection, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = kubeconfig, nil
	overrides := &clientcmd.ConfigOverrides{CurrentContext: contextName}
	overrides.Context.Namespace = namespace
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
	config, err := loader.ClientConfig()
	if err != nil {
		return nil, err
	}
	config.UserAgent = "stint"
	conn := &connection{config: config}
	if conn.namespace, _, err = loader.Namespace(); err != nil {
		return nil, err
	}
	if !isLabel(conn.namespace) {
		return nil, fmt.Errorf("%q is not the name of a namespace", conn.namespace)
	}
	if conn.server, _, err = rest.DefaultServerUrlFor(config); err != nil {
		return nil, err
	}
	conn.client, err = rest.HTTPClientFor(config)
	return conn, err
}

// namespace returns the namespace in use. If the kubeconfig cannot be read, the next request says so.
func (a *api) namespace() string {
	if conn, err := a.connect(); err == nil {
		return conn.namespace
	}
	return metav1.NamespaceDefault
}

// request is one call. A body is sent as JSON.
type request struct {
	method, path        string
	query               url.Values
	body                any
	contentType, accept string
	// once is for a request whose failure is expected, or that is not safe to repeat.
	once bool
}

func (conn *connection) url(path string, query url.Values) *url.URL {
	u := conn.server.JoinPath(path)
	u.RawQuery = query.Encode()
	return u
}

// open returns a successful response, backing off while the server throttles or fails in passing.
func (a *api) open(ctx context.Context, r request) (*http.Response, error) {
	var response *http.Response
	err := a.retry(ctx, r, func() (err error) {
		response, err = a.send(ctx, r) //nolint:bodyclose // the caller's to close
		return err
	})
	return response, err
}

// fetch returns the body of a successful response.
func (a *api) fetch(ctx context.Context, r request) (body []byte, err error) {
	err = a.retry(ctx, r, func() error {
		response, err := a.send(ctx, r)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if body, err = io.ReadAll(response.Body); err != nil {
			return job.Errorf(job.ErrUnavailable, "reading the API server's reply: %w", err)
		}
		return nil
	})
	return body, err
}

// do decodes the reply into out, unless that is nil.
func (a *api) do(ctx context.Context, r request, out any) error {
	body, err := a.fetch(ctx, r)
	if err != nil || out == nil {
		return err
	}
	return decodeBody(body, out)
}

func (a *api) retry(ctx context.Context, r request, try func() error) error {
	for n := 1; ; n++ {
		err := try()
		if err != nil && ctx.Err() != nil {
			return ctx.Err()
		}
		if !errors.Is(err, job.ErrUnavailable) || !a.answered.Load() || r.once || n == maxTries {
			return err
		}
		wait := backoff(n)
		if refusal, ok := errors.AsType[*apiError](err); ok {
			wait = max(wait, refusal.retryAfter)
		}
		if err := sleep(ctx, wait); err != nil {
			return err
		}
	}
}

func backoff(tries int) time.Duration {
	wait := min(firstBackoff<<min(tries-1, 10), maxBackoff)
	return wait/2 + rand.N(wait/2)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

func (a *api) send(ctx context.Context, r request) (*http.Response, error) {
	conn, err := a.connect()
	if err != nil {
		return nil, err
	}
	var body []byte
	if r.body != nil {
		if body, err = json.Marshal(r.body); err != nil {
			return nil, err
		}
	}
	limit := firstReplyTimeout
	if a.answered.Load() {
		limit = replyTimeout
	}
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(time.Hour, func() { cancel(fmt.Errorf("no reply in %s", limit)) })
	defer timer.Stop()
	// The clock starts after a credential plugin has run, since that may wait for the user to log in.
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GetConn: func(string) { timer.Reset(limit) }})
	req, err := http.NewRequestWithContext(ctx, cmp.Or(r.method, http.MethodGet), conn.url(r.path, r.query).String(), bytes.NewReader(body))
	if err != nil {
		cancel(nil)
		return nil, err
	}
	req.Header.Set("Accept", cmp.Or(r.accept, "application/json, */*"))
	if body != nil {
		req.Header.Set("Content-Type", cmp.Or(r.contentType, "application/json"))
	}
	start := time.Now()
	response, err := conn.client.Do(req)
	if err != nil {
		err = cmp.Or(context.Cause(ctx), errors.Unwrap(err), err)
		cancel(nil)
		return nil, job.Errorf(job.ErrUnavailable,
			"cannot reach the Kubernetes API server at %s: %w (check the network and the kubeconfig's context)", conn.server.Redacted(), err)
	}
	a.answered.Store(true)
	a.log.DebugContext(ctx, "kubernetes", "method", req.Method, "path", req.URL.RequestURI(), "status", response.StatusCode, "took", time.Since(start))
	response.Body = &closingReader{response.Body, func() { cancel(nil) }}
	if response.StatusCode >= http.StatusMultipleChoices {
		defer response.Body.Close()
		return nil, readRefusal(response)
	}
	return response, nil
}

type closingReader struct {
	io.ReadCloser
	after func()
}

func (r *closingReader) Close() error {
	defer r.after()
	return r.ReadCloser.Close()
}

// apiError is the server's refusal, in its own words.
type apiError struct {
	code       int
	reason     metav1.StatusReason
	message    string
	retryAfter time.Duration
}

func readRefusal(response *http.Response) error {
	const longestWait = 10
	body, _ := io.ReadAll(io.LimitReader(response.Body, 1<<20))
	var status metav1.Status
	if decodeBody(body, &status) != nil || status.Message == "" {
		status.Message = strings.TrimSuffix(fmt.Sprintf("the API server answered %s: %.300s", response.Status, bytes.TrimSpace(body)), ": ")
	}
	seconds, _ := strconv.Atoi(response.Header.Get("Retry-After"))
	return &apiError{response.StatusCode, status.Reason, status.Message, time.Duration(min(seconds, longestWait)) * time.Second}
}

func (e *apiError) Error() string {
	if e.code == http.StatusUnauthorized {
		return "the Kubernetes API server did not accept the credentials (" + e.message + "): log in to the cluster again"
	}
	return e.message
}

// Unwrap returns the kind of error.
func (e *apiError) Unwrap() error {
	switch {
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

// unseen reports whether err only says that something is absent or hidden from this user.
func unseen(err error) bool {
	if refusal, ok := errors.AsType[*apiError](err); ok && refusal.code == http.StatusUnauthorized {
		return false
	}
	return errors.Is(err, job.ErrNotFound) || errors.Is(err, job.ErrForbidden)
}

// optional drops an error that is [unseen].
func optional(err error) error {
	if unseen(err) {
		return nil
	}
	return err
}
