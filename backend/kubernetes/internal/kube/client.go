// Package kube is a thin client of the Kubernetes API: requests, discovery, watches, logs and exec.
// It knows nothing of jobs, and costs a command nothing until it is used.
package kube

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/job"
)

const (
	// A server that has never answered gets little time, so that a wrong address is reported quickly.
	firstReplyTimeout = 7 * time.Second
	replyTimeout      = 70 * time.Second
	// MaxTries lets a request be retried for about ten seconds.
	MaxTries = 8
	// maxPauseStep limits the pauses of an endless retry to a few seconds.
	maxPauseStep = 6
)

// Client sends requests to the API server. It reads the kubeconfig on first use.
type Client struct {
	connect   func() (*connection, error)
	log       *slog.Logger
	answered  atomic.Bool
	restarts  restarts
	silent    silentNodes
	discovery discovery
}

// Options says how to reach a cluster. Kubeconfig, Context and Namespace default to what kubectl would use.
type Options struct {
	Kubeconfig, Context, Namespace string
	// StateDir keeps the list of what the cluster serves.
	StateDir string
	Logger   *slog.Logger
}

type connection struct {
	config    *rest.Config
	client    *http.Client
	server    *url.URL
	namespace string
}

func NewClient(o Options) *Client {
	return &Client{log: o.Logger, discovery: discovery{dir: o.StateDir}, connect: sync.OnceValues(func() (*connection, error) {
		conn, err := connect(o.Kubeconfig, o.Context, o.Namespace)
		if clientcmd.IsEmptyConfig(err) {
			return nil, job.Errorf(ErrNoCluster, "no Kubernetes cluster is configured: set KUBECONFIG, or the target's kubeconfig and context")
		} else if err != nil {
			return nil, job.Errorf(job.ErrInvalid, "reading the kubeconfig: %w", err)
		}
		return conn, nil
	})}
}

func connect(kubeconfig, contextName, namespace string) (*connection, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = kubeconfig
	rules.MigrationRules = nil
	overrides := &clientcmd.ConfigOverrides{CurrentContext: contextName}
	overrides.Context.Namespace = namespace
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
	config, err := loader.ClientConfig()
	if err != nil {
		return nil, err
	}
	config.UserAgent = "stint"
	conn := &connection{config: config}
	conn.namespace, _, err = loader.Namespace()
	if err != nil {
		return nil, err
	}
	if !IsLabel(conn.namespace) {
		return nil, fmt.Errorf("%q is not the name of a namespace", conn.namespace)
	}
	conn.server, _, err = rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	conn.client, err = rest.HTTPClientFor(config)
	return conn, err
}

// Namespace returns the namespace in use. If the kubeconfig cannot be read, the next request says so.
func (a *Client) Namespace() string {
	if conn, err := a.connect(); err == nil {
		return conn.namespace
	}
	return metav1.NamespaceDefault
}

// Request is one call. A body is sent as JSON.
type Request struct {
	Method, Path        string
	Query               url.Values
	Body                any
	ContentType, Accept string
	// Once is for a request whose failure is expected, or that is not safe to repeat.
	Once bool
	// viaNode says that the API server passes the request on to a node.
	viaNode bool
}

func (conn *connection) url(path string, query url.Values) *url.URL {
	u := conn.server.JoinPath(path)
	u.RawQuery = query.Encode()
	return u
}

// open returns the body of a successful response as a stream.
func (a *Client) open(ctx context.Context, r Request) (body io.ReadCloser, err error) {
	err = a.retry(ctx, r, func() (err error) {
		body, err = a.send(ctx, r)
		return err
	})
	return body, err
}

// Fetch returns the body of a successful response.
func (a *Client) Fetch(ctx context.Context, r Request) (body []byte, err error) {
	err = a.retry(ctx, r, func() error {
		stream, err := a.send(ctx, r)
		if err != nil {
			return err
		}
		defer stream.Close()
		body, err = io.ReadAll(stream)
		if err != nil {
			return job.Errorf(job.ErrUnavailable, "reading the API server's reply: %w", err)
		}
		return nil
	})
	return body, err
}

// Do decodes the reply into out, unless that is nil.
func (a *Client) Do(ctx context.Context, r Request, out any) error {
	body, err := a.Fetch(ctx, r)
	if err != nil || out == nil {
		return err
	}
	return DecodeBody(body, out)
}

// retry repeats a request while the server is unavailable. client-go's REST client does less: it gives up on
// a 429 or 5xx that has no Retry-After, on a refused connection, and on a write whose reply was lost.
func (a *Client) retry(ctx context.Context, r Request, try func() error) error {
	for n := 1; ; n++ {
		err := try()
		if err != nil && ctx.Err() != nil {
			return ctx.Err()
		}
		if r.viaNode && nodeFailure(err) != nil {
			return err
		}
		if !errors.Is(err, job.ErrUnavailable) || !a.answered.Load() || r.Once || n == MaxTries {
			return err
		}
		if refusal, ok := errors.AsType[*StatusError](err); ok && refusal.retryAfter > 0 {
			err = backoff.Sleep(ctx, refusal.retryAfter)
		} else {
			err = backoff.Pause(ctx, n)
		}
		if err != nil {
			return err
		}
	}
}

func (a *Client) send(ctx context.Context, r Request) (io.ReadCloser, error) {
	conn, err := a.connect()
	if err != nil {
		return nil, err
	}
	var body []byte
	if r.Body != nil {
		body, err = json.Marshal(r.Body)
		if err != nil {
			return nil, err
		}
	}
	limit := firstReplyTimeout
	if a.answered.Load() {
		limit = replyTimeout
	}
	if r.viaNode {
		limit = nodeReplyTimeout
	}
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(time.Hour, func() { cancel(fmt.Errorf("%w in %s", errNoReply, limit)) })
	defer timer.Stop()
	// The clock starts after a credential plugin has run, since that may wait for the user to log in.
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GetConn: func(string) { timer.Reset(limit) }})
	req, err := http.NewRequestWithContext(ctx, cmp.Or(r.Method, http.MethodGet), conn.url(r.Path, r.Query).String(), bytes.NewReader(body))
	if err != nil {
		cancel(nil)
		return nil, err
	}
	req.Header.Set("Accept", cmp.Or(r.Accept, "application/json, */*"))
	if body != nil {
		req.Header.Set("Content-Type", cmp.Or(r.ContentType, "application/json"))
	}
	start := time.Now()
	response, err := conn.client.Do(req)
	if err != nil {
		err = cmp.Or(context.Cause(ctx), errors.Unwrap(err), err)
		cancel(nil)
		a.restarts.observe(err)
		return nil, job.Errorf(job.ErrUnavailable,
			"cannot reach the Kubernetes API server at %s: %w (check the network and the kubeconfig's context)", conn.server.Redacted(), err)
	}
	a.answered.Store(true)
	a.log.DebugContext(ctx, "kubernetes", "method", req.Method, "path", req.URL.RequestURI(), "status", response.StatusCode, "took", time.Since(start))
	response.Body = &closingReader{response.Body, func() { cancel(nil) }}
	if response.StatusCode >= http.StatusMultipleChoices {
		defer response.Body.Close()
		err := readStatusError(response)
		a.restarts.observe(err)
		return nil, err
	}
	a.restarts.observe(nil)
	return response.Body, nil
}

type closingReader struct {
	io.ReadCloser
	after func()
}

func (r *closingReader) Close() error {
	defer r.after()
	return r.ReadCloser.Close()
}
