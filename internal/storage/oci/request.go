package oci

import (
	"bytes"
	"cmp"
	"context"
	"crypto"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/parts"
	"github.com/stintml/stint/job"
)

// Client is a connection to Object Storage. It makes the requests itself, because Oracle's SDK does not fit into the agent.
type Client struct {
	Caller
	// Endpoint is a URL with no path.
	Endpoint string
	HTTP     *http.Client
	// Key is called for every request, since a principal's key is replaced from time to time.
	Key func() (id string, key *rsa.PrivateKey, err error)
}

// request is one request about a bucket.
type request struct {
	operation, method string
	// path is what follows the bucket's own.
	path   string
	query  url.Values
	header http.Header
	// A PUT has content, and a POST has details, which are sent as JSON.
	content parts.Source
	details any
	// reply, when set, receives the JSON of the response.
	reply any
	// stream leaves the response's body to the caller.
	stream bool
}

// response is what a request that succeeded got. Body is closed, unless the request asked for a stream.
type response struct {
	Header        http.Header
	ContentLength int64
	Body          io.ReadCloser
}

// send makes a request, and makes it again while the failure is temporary.
func (s *Store) send(ctx context.Context, r request) (got *response, err error) {
	c, err := s.Connect()
	if err != nil {
		return nil, err
	}
	address := strings.TrimSuffix(c.Endpoint, "/") + "/n/" + s.Namespace + "/b/" + s.Bucket + "/" + strings.ReplaceAll(escape(r.path), "%2F", "/")
	if len(r.query) > 0 {
		address += "?" + strings.ReplaceAll(r.query.Encode(), "+", "%20")
	}
	// A key that was read while it was being replaced does not match its ID.
	err = backoff.Retry(ctx, 3, 100*time.Millisecond, func() (bool, error) {
		got, err = Repeat(ctx, c.Caller, r.operation, func() (*response, error) { return c.sendOnce(ctx, address, r) })
		return HasStatus(err, http.StatusUnauthorized), err
	})
	return got, err
}

func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

func (c Client) sendOnce(ctx context.Context, address string, r request) (*response, error) {
	req, err := c.newRequest(ctx, address, r)
	if err != nil {
		return nil, err
	}
	raw, err := c.HTTP.Do(req)
	if errors.Is(err, parts.ErrShorter) {
		return nil, parts.ErrShorter
	} else if err != nil {
		return nil, err
	}
	got := &response{raw.Header, raw.ContentLength, raw.Body}
	refused := raw.StatusCode >= http.StatusMultipleChoices
	if r.stream && !refused {
		return got, nil
	}
	defer raw.Body.Close()
	body, err := io.ReadAll(io.LimitReader(raw.Body, 16<<20))
	if refused {
		// A HEAD or a proxy gives only the status.
		var words struct{ Code, Message string }
		_ = json.Unmarshal(body, &words)
		return nil, &ServiceError{r.operation, raw.StatusCode, words.Code, cmp.Or(words.Message, http.StatusText(raw.StatusCode))}
	}
	if err == nil && r.reply != nil {
		err = json.Unmarshal(body, r.reply)
	}
	return got, err
}

func (c Client) newRequest(ctx context.Context, address string, r request) (*http.Request, error) {
	var details []byte
	if r.details != nil {
		details, _ = json.Marshal(r.details) // plain data
		r.content = bytes.NewReader(details)
	}
	req, err := http.NewRequestWithContext(ctx, r.method, address, http.NoBody)
	if err != nil {
		return nil, err
	}
	if r.header != nil {
		req.Header = r.header.Clone()
	}
	if r.content != nil && r.content.Size() > 0 {
		req.Body = io.NopCloser(parts.NewBody(r.content))
		req.ContentLength = r.content.Size()
	}
	return req, c.sign(req, details)
}

// sign follows "Request Signatures" in OCI's documentation. The content of an upload is not signed, and details are.
func (c Client) sign(req *http.Request, details []byte) error {
	id, key, err := c.Key()
	if err != nil {
		return job.Errorf(job.ErrForbidden, "cannot read OCI credentials: %w; %s", err, c.CredentialsFix)
	}
	var names, lines []string
	cover := func(name, value string) string {
		names = append(names, name)
		lines = append(lines, name+": "+value)
		return value
	}
	req.Header.Set("Date", cover("date", time.Now().UTC().Format(http.TimeFormat)))
	cover("(request-target)", strings.ToLower(req.Method)+" "+req.URL.RequestURI())
	cover("host", req.URL.Host)
	if details != nil {
		sum := sha256.Sum256(details)
		cover("content-length", strconv.Itoa(len(details)))
		req.Header.Set("Content-Type", cover("content-type", "application/json"))
		req.Header.Set("X-Content-Sha256", cover("x-content-sha256", base64.StdEncoding.EncodeToString(sum[:])))
	}
	sum := sha256.Sum256([]byte(strings.Join(lines, "\n")))
	signature, err := rsa.SignPKCS1v15(nil, key, crypto.SHA256, sum[:])
	req.Header.Set("Authorization", fmt.Sprintf(`Signature version="1",headers="%s",keyId="%s",algorithm="rsa-sha256",signature="%s"`,
		strings.Join(names, " "), id, base64.StdEncoding.EncodeToString(signature)))
	return err
}

// NewTransport returns the transport for requests to OCI. It sets no limit on the time that an upload takes.
func NewTransport() *http.Transport {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.ResponseHeaderTimeout = time.Minute
	transport.MaxIdleConnsPerHost = storage.ParallelInBucket
	transport.DisableCompression = true
	return transport
}
