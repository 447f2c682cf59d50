//go:build e2e

package observe

import (
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/s3"
	"github.com/stintml/stint/test/harness"
)

// registerDespiteFaults registers version 3 of the model, in an experiment whose artifacts are in S3, with keys from a profile.
// The server has a private certificate, drops the first connection and loses the reply to the request that makes the version.
func registerDespiteFaults(u *harness.User, server string) {
	endpoint := harness.Need(u, "STINT_TEST_S3_ENDPOINT")
	artifacts := "s3://" + harness.Need(u, "STINT_TEST_S3_BUCKET") + "/artifacts"
	u.Must("curl", "-fsS", server+"/api/2.0/mlflow/experiments/create", "-H", "content-type: application/json",
		"-d", fmt.Sprintf(`{"name": "in S3", "artifact_location": %q}`, artifacts))
	u.Write(filepath.Join(u.Home, ".aws/credentials"),
		fmt.Sprintf("[lab]\naws_access_key_id = %s\naws_secret_access_key = %s\n", os.Getenv("AWS_ACCESS_KEY_ID"), os.Getenv("AWS_SECRET_ACCESS_KEY")))

	address, err := url.Parse(server)
	u.Check(err)
	proxy := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(address) }}
	var once sync.Map
	front := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, seen := once.LoadOrStore(r.URL.Path, true)
		switch {
		case !seen && strings.HasSuffix(r.URL.Path, "model-versions/create"):
			proxy.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		case !seen && strings.HasSuffix(r.URL.Path, "runs/create"):
			w.WriteHeader(http.StatusBadGateway)
		default:
			proxy.ServeHTTP(w, r)
		}
	}))
	front.Listener = &dropFirst{Listener: front.Listener}
	front.Config.ErrorLog = log.New(io.Discard, "", 0)
	front.StartTLS()
	defer front.Close()
	u.Write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw})))
	other := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { u.Errorf("the other endpoint got %s", r.URL) }))
	defer other.Close()

	id := u.With("AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY=", "AWS_SHARED_CREDENTIALS_FILE=", "AWS_PROFILE=lab", "AWS_ENDPOINT_URL="+other.URL,
		"MLFLOW_TRACKING_URI="+front.URL, "MLFLOW_TRACKING_SERVER_CERT_PATH=ca.pem", "MLFLOW_EXPERIMENT_NAME=in S3", "MLFLOW_S3_ENDPOINT_URL="+endpoint,
	).Submit("-f", "job.yaml")
	u.Stint("wait", id)
	if status := u.Get(id); status.Model == nil || status.Model.Version != "3" {
		u.Fatalf("the job's model is %+v, want version 3; warnings: %q", status.Model, status.Warnings)
	}
	bucket, err := s3.New(artifacts, s3.Options{Endpoint: endpoint})
	u.Check(err)
	runs, err := bucket.Children(u.Context(), ".")
	if err != nil || len(runs) != 1 {
		u.Fatalf("the bucket has the runs %v: %v", runs, err)
	}
	weights, err := storage.ReadFile(u.Context(), bucket, runs[0]+"/artifacts/model/parts/a b+é.bin")
	u.Check(err)
	u.Contains(string(weights), id)
}

type dropFirst struct {
	net.Listener
	once sync.Once
}

func (l *dropFirst) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		l.once.Do(func() { conn.Close() })
	}
	return conn, err
}
