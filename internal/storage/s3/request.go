package s3

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/stintml/stint/job"
)

const (
	maxTries = 9
	// maxDials is lower, because a service that cannot be reached at all is most often a wrong address.
	maxDials     = 4
	firstBackoff = 50 * time.Millisecond
	maxReply     = 16 << 20
)

var httpClient = sync.OnceValue(func() *http.Client {
	return &http.Client{
		Transport: &http.Transport{
			Proxy:                 http.ProxyFromEnvironment,
			DialContext:           (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
			TLSHandshakeTimeout:   10 * time.Second,
			ResponseHeaderTimeout: time.Minute,
			IdleConnTimeout:       15 * time.Second,
			MaxIdleConnsPerHost:   16,
			// An object that is stored with a Content-Encoding has to arrive as it is.
			DisableCompression: true,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
})

type request struct {
	method, key string
	query       url.Values
	header      http.Header
	body        *io.SectionReader
}

// serviceError is a refusal, in the service's words.
type serviceError struct {
	XMLName       xml.Name `xml:"Error"`
	Code, Message string
	status        int
}

func (e *serviceError) Error() string {
	if e.Code == "" {
		return fmt.Sprintf("%d %s", e.status, http.StatusText(e.status))
	}
	return e.Code + ": " + e.Message
}

// Is gives the error its kind.
func (e *serviceError) Is(kind error) bool {
	switch {
	case e.Code == "NoSuchBucket":
		return kind == job.ErrInvalid
	case e.status == http.StatusNotFound:
		return kind == fs.ErrNotExist
	case e.status == http.StatusForbidden || e.status == http.StatusUnauthorized || e.Code == "ExpiredToken":
		return kind == job.ErrForbidden || kind == fs.ErrPermission
	}
	return kind == job.ErrUnavailable && e.mayPass()
}

func (e *serviceError) mayPass() bool {
	switch e.Code {
	case "RequestTimeout", "SlowDown", "InternalError", "ConditionalRequestConflict", "XAmzContentSHA256Mismatch":
		return true
	}
	return e.status == http.StatusTooManyRequests || e.status >= 500 && e.status != http.StatusNotImplemented
}

func statusOf(err error) int {
	if refusal, ok := errors.AsType[*serviceError](err); ok {
		return refusal.status
	}
	return 0
}

// acceptor takes a successful reply, and closes or keeps its body.
type acceptor func(*http.Response) error

// do sends a request until it succeeds and accept returns no error.
func (s *Store) do(ctx context.Context, r request, accept acceptor) error {
	for try := 1; ; try++ {
		region := *s.region.Load()
		signed, err := s.sign(ctx, r, region)
		if err != nil {
			return err
		}
		response, err := httpClient().Do(signed) //nolint:bodyclose // accept and refusal close it
		if err == nil && response.StatusCode < 300 {
			err = accept(response)
		} else if err == nil {
			err = refusal(response)
			if actual := response.Header.Get("X-Amz-Bucket-Region"); validBucket(actual) && actual != region && try < maxTries {
				s.region.Store(&actual)
				continue
			}
		}
		if err == nil {
			return nil
		} else if ctx.Err() != nil {
			return ctx.Err()
		}
		if final := s.giveUp(r, err, try); final != nil {
			return final
		}
		wait := firstBackoff << (try - 1)
		select {
		case <-time.After(wait/2 + rand.N(wait/2)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// giveUp returns nil if another try is due.
func (s *Store) giveUp(r request, err error, try int) error {
	described := fmt.Errorf("%s s3://%s/%s: %w", r.method, s.bucket, r.key, err)
	refused, isRefusal := errors.AsType[*serviceError](err)
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	dial, isNet := errors.AsType[*net.OpError](err)
	switch {
	case isRefusal && (!refused.mayPass() || try >= maxTries), badCertificate:
		return described
	case try >= maxTries, isNet && dial.Op == "dial" && try >= maxDials:
		return job.Errorf(job.ErrUnavailable, "%w", described)
	}
	return nil
}

func refusal(response *http.Response) error {
	defer response.Body.Close()
	e := &serviceError{status: response.StatusCode}
	body, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10))
	_ = xml.Unmarshal(body, e) // a HEAD or a proxy gives only the status
	return e
}

// decodeInto accepts an XML reply. S3 may report a failure in the body of a 200.
func decodeInto[T any](reply *T) acceptor {
	return func(response *http.Response) error {
		defer response.Body.Close()
		body, err := io.ReadAll(io.LimitReader(response.Body, maxReply))
		if err != nil {
			return err
		}
		if e := (&serviceError{status: response.StatusCode}); xml.Unmarshal(body, e) == nil {
			return e
		}
		*reply = *new(T)
		return xml.Unmarshal(body, reply)
	}
}

func discard(response *http.Response) error { return response.Body.Close() }

func (s *Store) sign(ctx context.Context, r request, region string) (*http.Request, error) {
	credentials, err := s.credentials.Retrieve(ctx)
	if err != nil {
		return nil, job.Errorf(job.ErrForbidden, "no AWS credentials for s3://%s: %w", s.bucket, err)
	}
	signed, err := http.NewRequestWithContext(ctx, r.method, s.url(r, region), nil)
	if err != nil {
		return nil, err
	}
	hash := sha256.New()
	if r.body != nil && r.body.Size() > 0 {
		if n, err := io.Copy(hash, io.NewSectionReader(r.body, 0, r.body.Size())); err != nil {
			return nil, err
		} else if n < r.body.Size() {
			return nil, fmt.Errorf("uploading s3://%s/%s: the file became shorter", s.bucket, r.key)
		}
		signed.Body = io.NopCloser(io.NewSectionReader(r.body, 0, r.body.Size()))
		signed.ContentLength = r.body.Size()
	}
	sum := hex.EncodeToString(hash.Sum(nil))
	maps.Copy(signed.Header, r.header)
	signed.Header.Set("X-Amz-Content-Sha256", sum)
	return signed, s.signer.SignHTTP(ctx, credentials, signed, sum, "s3", region, time.Now())
}

func (s *Store) url(r request, region string) string {
	base := "https://" + s.bucket + ".s3." + region + "." + domain(region)
	switch {
	case s.endpoint != nil:
		base = strings.TrimRight(s.endpoint.String(), "/") + "/" + s.bucket
	case strings.ContainsAny(s.bucket, "._") || s.bucket != strings.ToLower(s.bucket):
		// Such a name does not fit the service's certificate.
		base = "https://s3." + region + "." + domain(region) + "/" + s.bucket
	}
	if r.key != "" || s.endpoint == nil {
		base += "/" + escapeKey(r.key)
	}
	if len(r.query) == 0 {
		return base
	}
	return base + "?" + strings.ReplaceAll(r.query.Encode(), "+", "%20")
}

func domain(region string) string {
	if strings.HasPrefix(region, "cn-") {
		return "amazonaws.com.cn"
	}
	return "amazonaws.com"
}

// escapeKey escapes more than [url.PathEscape], as the signature requires.
func escapeKey(key string) string {
	var escaped []byte
	for _, c := range []byte(key) {
		if unreserved(c) || c == '/' {
			escaped = append(escaped, c)
		} else {
			escaped = fmt.Appendf(escaped, "%%%02X", c)
		}
	}
	return string(escaped)
}

func unreserved(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || strings.IndexByte("-._~", c) >= 0
}
