package installers

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"path"
	"time"

	"github.com/stintml/stint/internal/agent/jobhttp"
	"github.com/stintml/stint/internal/base/backoff"
)

const (
	tries = 4
	// A firewall that drops packets answers nothing, so each try waits this long.
	connectTimeout = 10 * time.Second
	// A mirror may be silent for a while as it fetches the file itself.
	silenceTimeout = 2 * time.Minute
)

// firstPause is the pause after the first failed try. Tests shorten it.
var firstPause = 500 * time.Millisecond

// registryError is a failure that another mirror might not have. Its message holds no credentials.
type registryError struct {
	message   string
	temporary bool
}

func (e *registryError) Error() string { return e.message }

// download writes a package to dest and checks its digest.
func download(ctx context.Context, client *http.Client, from registry, pkg pinnedPackage, dest string) error {
	err := backoff.Retry(ctx, tries, firstPause, func() (bool, error) {
		err := downloadOnce(ctx, client, from, pkg, dest)
		failure, ok := errors.AsType[*registryError](err)
		return ok && failure.temporary, err
	})
	return cmp.Or(ctx.Err(), err)
}

func downloadOnce(ctx context.Context, client *http.Client, from registry, pkg pinnedPackage, dest string) error {
	address, err := from.locate(ctx, client, pkg)
	if err != nil {
		return err
	}
	response, err := get(ctx, client, address, "*/*")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	file, err := os.Create(dest)
	if err != nil {
		return err
	}
	defer file.Close()
	hash := sha256.New()
	size, err := io.Copy(io.MultiWriter(file, hash), io.LimitReader(response.Body, pkg.size+1))
	if _, onDisk := errors.AsType[*fs.PathError](err); onDisk {
		return err
	}
	if err != nil {
		return connectionError(address, err)
	}
	if digest := hex.EncodeToString(hash.Sum(nil)); digest != pkg.sha256 {
		return &registryError{
			message: fmt.Sprintf("%s from %s has the SHA-256 digest %s and should have %s, so it was not used",
				path.Base(pkg.path), address.Host, digest, pkg.sha256),
			// A proxy can cut a download short without an error.
			temporary: size < pkg.size,
		}
	}
	return file.Close()
}

// get returns a response with status 200, or a [registryError].
func get(ctx context.Context, client *http.Client, address *url.URL, accept string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, connectionError(address, err)
	}
	request.Header.Set("Accept", accept)
	response, err := client.Do(request)
	if err != nil {
		return nil, connectionError(address, err)
	}
	status := response.StatusCode
	if status == http.StatusOK {
		return response, nil
	}
	response.Body.Close()
	message := fmt.Sprintf("%s answered %d %s", address.Host, status, http.StatusText(status))
	if status == http.StatusUnauthorized || status == http.StatusForbidden {
		message += ", so check the credentials for it"
	}
	temporary := status >= 500 || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout
	return nil, &registryError{message: message, temporary: temporary}
}

// connectionError describes a request that got no answer, or only part of one.
func connectionError(address *url.URL, err error) error {
	// A url.Error repeats the whole address.
	if inner, ok := errors.AsType[*url.Error](err); ok {
		err = inner.Err
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return &registryError{message: fmt.Sprintf("this node does not trust %s (%v): install ca-certificates, or set SSL_CERT_FILE", address.Host, err)}
	}
	if failed, ok := errors.AsType[*net.OpError](err); ok && failed.Op == "dial" {
		return &registryError{message: fmt.Sprintf("this node has no network, or cannot reach %s (%v)", address.Host, err), temporary: true}
	}
	return &registryError{message: fmt.Sprintf("the connection to %s failed (%v)", address.Host, err), temporary: true}
}

// newClient returns a client that uses the proxy and the certificates that env names.
func newClient(env map[string]string) *http.Client {
	transport := jobhttp.Transport(env)
	transport.DialContext = dial
	return &http.Client{Transport: transport}
}

func dial(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: connectTimeout}
	conn, err := dialer.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return impatientConn{conn}, nil
}

// impatientConn fails when the server falls silent. A slow download may take as long as it needs.
type impatientConn struct{ net.Conn }

func (c impatientConn) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(silenceTimeout)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}
