// Package podapi makes the few requests that an agent sends to Kubernetes, as the service account of its pod.
package podapi

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"
)

const (
	accountDir = "/var/run/secrets/kubernetes.io/serviceaccount"
	timeLimit  = 10 * time.Second
)

// Request is a call within this pod's namespace. By default it is a GET in the core API.
type Request struct {
	Method, API, Path string
	Query             url.Values
	Body              any
	ContentType       string
}

type statusError struct {
	code int
	text string
}

func (e *statusError) Error() string { return e.text }

// HasStatus reports whether err is a response with that HTTP status.
func HasStatus(err error, code int) bool {
	refusal, ok := errors.AsType[*statusError](err)
	return ok && refusal.code == code
}

// CreatePod creates a pod in this pod's namespace. It is no error if the pod exists.
func CreatePod(ctx context.Context, pod any) error {
	err := Do(ctx, Request{Method: http.MethodPost, Path: "pods", Body: pod}, nil)
	if HasStatus(err, http.StatusConflict) {
		return nil
	}
	return err
}

// Do decodes the reply into out, unless that is nil.
func Do(ctx context.Context, r Request, out any) error {
	token, tokenErr := os.ReadFile(filepath.Join(accountDir, "token"))
	namespace, namespaceErr := os.ReadFile(filepath.Join(accountDir, "namespace"))
	authority, authorityErr := os.ReadFile(filepath.Join(accountDir, "ca.crt"))
	var body []byte
	var bodyErr error
	if r.Body != nil {
		body, bodyErr = json.Marshal(r.Body)
	}
	if err := errors.Join(tokenErr, namespaceErr, authorityErr, bodyErr); err != nil {
		return err
	}
	address := url.URL{
		Scheme:   "https",
		Host:     net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")),
		Path:     path.Join("/", cmp.Or(r.API, "api/v1"), "namespaces", strings.TrimSpace(string(namespace)), r.Path),
		RawQuery: r.Query.Encode(),
	}
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, cmp.Or(r.Method, http.MethodGet), address.String(), bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
	request.Header.Set("Content-Type", cmp.Or(r.ContentType, "application/json"))
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(authority)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: trusted, MinVersion: tls.VersionTLS12}, DisableKeepAlives: true}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		var status struct{ Message string }
		_ = json.NewDecoder(io.LimitReader(response.Body, 64<<10)).Decode(&status) // the code says enough without it
		return &statusError{response.StatusCode, response.Status + ": " + status.Message}
	}
	if out == nil {
		return nil
	}
	return json.NewDecoder(response.Body).Decode(out)
}
