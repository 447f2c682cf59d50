// Package jobhttp connects as a job's own programs would.
package jobhttp

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// Transport uses the proxy and the certificates that env names. They may
// come from --env or a login shell, so the agent's own environment can lack them.
func Transport(env map[string]string) *http.Transport {
	variable := func(name string) string {
		lower := strings.ToLower(name)
		return cmp.Or(env[name], env[lower], os.Getenv(name), os.Getenv(lower))
	}
	proxy := proxies{
		http:   cmp.Or(variable("HTTP_PROXY"), variable("ALL_PROXY")),
		https:  cmp.Or(variable("HTTPS_PROXY"), variable("ALL_PROXY")),
		except: variable("NO_PROXY"),
	}
	return &http.Transport{
		Proxy:           func(request *http.Request) (*url.URL, error) { return proxy.choose(request.URL), nil },
		DialContext:     (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSClientConfig: &tls.Config{RootCAs: trustedRoots(env)},
	}
}

// trustedRoots returns the system's certificates, and those that env names for uv, pip or curl.
func trustedRoots(env map[string]string) *x509.CertPool {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	files := []string{env["SSL_CERT_FILE"], env["REQUESTS_CA_BUNDLE"], env["CURL_CA_BUNDLE"], env["PIP_CERT"]}
	for _, dir := range filepath.SplitList(env["SSL_CERT_DIR"]) {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			files = append(files, filepath.Join(dir, entry.Name()))
		}
	}
	for _, file := range files {
		if certificates, err := os.ReadFile(file); err == nil {
			roots.AppendCertsFromPEM(certificates)
		}
	}
	return roots
}
