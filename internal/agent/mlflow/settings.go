package mlflow

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/stintml/stint/internal/agent/jobhttp"
)

// readSettings follows the variables that MLflow's own client reads for its connections.
func (c *Client) readSettings() error {
	c.tries = defaultRetries + 1
	if text := c.env["MLFLOW_HTTP_REQUEST_MAX_RETRIES"]; text != "" {
		retries, err := strconv.ParseUint(text, 10, 8)
		if err != nil {
			return fmt.Errorf("MLFLOW_HTTP_REQUEST_MAX_RETRIES is %q: give a small number", text)
		}
		c.tries = int(retries) + 1
	}
	c.S3.Endpoint = c.env["MLFLOW_S3_ENDPOINT_URL"]
	c.S3.SkipVerify = c.isOn("MLFLOW_S3_IGNORE_TLS")
	if text := c.env["MLFLOW_S3_UPLOAD_EXTRA_ARGS"]; text != "" {
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&c.S3.Upload); err != nil {
			return fmt.Errorf("MLFLOW_S3_UPLOAD_EXTRA_ARGS may set ServerSideEncryption, SSEKMSKeyId, ACL and StorageClass: %w", err)
		}
	}
	return nil
}

func (c *Client) isOn(variable string) bool {
	return c.env[variable] == "1" || strings.EqualFold(c.env[variable], "true")
}

// connect reads the certificates. That is left until the job has run, since a setup step may write them.
func (c *Client) connect(workDir string) error {
	transport := jobhttp.Transport(c.env)
	c.http = &http.Client{Transport: transport}
	fromJob := func(file string) string {
		if filepath.IsAbs(file) {
			return file
		}
		return filepath.Join(workDir, file)
	}
	config := transport.TLSClientConfig
	config.InsecureSkipVerify = c.isOn("MLFLOW_TRACKING_INSECURE_TLS")
	if file := c.env["MLFLOW_TRACKING_SERVER_CERT_PATH"]; file != "" {
		bundle, err := os.ReadFile(fromJob(file))
		if err != nil {
			return fmt.Errorf("MLFLOW_TRACKING_SERVER_CERT_PATH: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM(bundle)
	}
	if file := c.env["MLFLOW_TRACKING_CLIENT_CERT_PATH"]; file != "" {
		certificate, err := tls.LoadX509KeyPair(fromJob(file), fromJob(file))
		if err != nil {
			return fmt.Errorf("MLFLOW_TRACKING_CLIENT_CERT_PATH: %w", err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return nil
}
