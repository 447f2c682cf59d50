// Package podapi makes the one request that an agent sends to Kubernetes, as the service account of its pod.
package podapi

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	accountDir = "/var/run/secrets/kubernetes.io/serviceaccount"
	timeLimit  = 10 * time.Second
)

// CreatePod creates a pod in this pod's namespace. It is no error if the pod exists.
func CreatePod(ctx context.Context, pod any) error {
	token, tokenErr := os.ReadFile(filepath.Join(accountDir, "token"))
	namespace, namespaceErr := os.ReadFile(filepath.Join(accountDir, "namespace"))
	authority, authorityErr := os.ReadFile(filepath.Join(accountDir, "ca.crt"))
	body, bodyErr := json.Marshal(pod)
	if err := errors.Join(tokenErr, namespaceErr, authorityErr, bodyErr); err != nil {
		return err
	}
	address := url.URL{
		Scheme: "https",
		Host:   net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")),
		Path:   "/api/v1/namespaces/" + strings.TrimSpace(string(namespace)) + "/pods",
	}
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address.String(), bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
	request.Header.Set("Content-Type", "application/json")
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(authority)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: trusted, MinVersion: tls.VersionTLS12}, DisableKeepAlives: true}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode/100 == 2 || response.StatusCode == http.StatusConflict {
		return nil
	}
	var status struct{ Message string }
	_ = json.NewDecoder(io.LimitReader(response.Body, 64<<10)).Decode(&status) // the code says enough without it
	return fmt.Errorf("%s: %s", response.Status, status.Message)
}
