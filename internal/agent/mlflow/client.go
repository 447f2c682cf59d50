package mlflow

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/storage/s3"
)

const (
	api = "/api/2.0/mlflow/"

	codeExists  = "RESOURCE_ALREADY_EXISTS"
	codeMissing = "RESOURCE_DOES_NOT_EXIST"

	callTime = time.Minute
	// slowestUpload, in bytes a second, sets how long a file may take on top of callTime.
	slowestUpload = 256 << 10
	// defaultRetries is that of MLflow's own client. The pauses add up to about a minute.
	defaultRetries = 7
)

// Client speaks to one MLflow server.
type Client struct {
	// base holds no credentials, so it can be shown.
	base  string
	user  *url.Userinfo
	env   map[string]string
	http  *http.Client
	tries int
	// S3 is how to reach artifacts that the server keeps in S3.
	S3 s3.Options
}

// New returns the client of the server at trackingURI, or else at the
// MLFLOW_TRACKING_URI of env, which also holds the credentials. It opens nothing.
func New(trackingURI string, env map[string]string) (*Client, error) {
	text := cmp.Or(trackingURI, env["MLFLOW_TRACKING_URI"])
	if text == "" {
		return nil, errors.New("there is no MLflow server to register the model with: set model.trackingUri or MLFLOW_TRACKING_URI")
	}
	server, err := url.Parse(text)
	if err != nil || !slices.Contains([]string{"http", "https"}, server.Scheme) || server.Host == "" {
		return nil, errors.New("the MLflow tracking URI must be the http:// or https:// address of a server")
	}
	c := &Client{user: server.User, env: env}
	if name := env["MLFLOW_TRACKING_USERNAME"]; name != "" {
		c.user = url.UserPassword(name, env["MLFLOW_TRACKING_PASSWORD"])
	}
	server.User = nil
	server.RawQuery = ""
	server.Fragment = ""
	c.base = strings.TrimSuffix(server.String(), "/")
	return c, c.readSettings()
}

// serverError is an error response from the server.
type serverError struct {
	status  int
	Code    string `json:"error_code"`
	Message string `json:"message"`
}

func (e *serverError) Error() string {
	return fmt.Sprintf("MLflow answered %d %s: %.300s", e.status, cmp.Or(e.Code, http.StatusText(e.status)), e.Message)
}

func hasCode(err error, code string) bool {
	refusal, ok := errors.AsType[*serverError](err)
	return ok && refusal.Code == code
}

func (c *Client) post(ctx context.Context, method string, request, response any) error {
	return c.retry(ctx, func() error { return c.postOnce(ctx, method, request, response) })
}

func (c *Client) postOnce(ctx context.Context, method string, request, response any) error {
	data, err := json.Marshal(request)
	if err != nil {
		return err
	}
	return c.callOnce(ctx, http.MethodPost, api+method, io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))), response)
}

func (c *Client) put(ctx context.Context, path string, file *os.File) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return c.call(ctx, http.MethodPut, path, io.NewSectionReader(file, 0, info.Size()), nil)
}

func (c *Client) call(ctx context.Context, method, path string, body *io.SectionReader, response any) error {
	return c.retry(ctx, func() error { return c.callOnce(ctx, method, path, body, response) })
}

// retry repeats a request after a broken connection, and after the answers that MLflow's own client retries.
func (c *Client) retry(ctx context.Context, request func() error) error {
	return backoff.Retry(ctx, c.tries, 500*time.Millisecond, func() (temporary bool, err error) {
		err = request()
		if refusal, ok := errors.AsType[*serverError](err); ok {
			return slices.Contains([]int{408, 429, 500, 502, 503, 504}, refusal.status), err
		}
		_, unanswered := errors.AsType[*url.Error](err)
		_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
		return unanswered && !badCertificate || errors.Is(err, io.ErrUnexpectedEOF), err
	})
}

func (c *Client) callOnce(ctx context.Context, method, path string, body *io.SectionReader, response any) error {
	var content io.Reader
	var size int64
	if body != nil && body.Size() > 0 {
		content = io.NewSectionReader(body, 0, body.Size())
		size = body.Size()
	}
	ctx, cancel := context.WithTimeout(ctx, callTime+time.Duration(size/slowestUpload)*time.Second)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, c.base+path, content)
	if err != nil {
		return err
	}
	req.ContentLength = size
	if method == http.MethodPost {
		req.Header.Set("Content-Type", "application/json")
	}
	if password, _ := c.user.Password(); c.user != nil {
		req.SetBasicAuth(c.user.Username(), password)
	} else if token := c.env["MLFLOW_TRACKING_TOKEN"]; token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(resp.Body, 1<<20))
	if resp.StatusCode != http.StatusOK {
		refusal := &serverError{status: resp.StatusCode}
		if json.Unmarshal(answer, refusal) != nil {
			refusal.Message = strings.Join(strings.Fields(string(answer)), " ")
		}
		return refusal
	}
	if err == nil && response != nil && json.Unmarshal(answer, response) != nil {
		return fmt.Errorf("%s does not answer as an MLflow server does", c.base)
	}
	return err
}
