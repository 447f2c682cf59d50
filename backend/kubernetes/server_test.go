package kubernetes

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/stintml/stint/driver"
)

// stubServer answers the routes it is given, admits whatever is posted, and has nothing else.
// It is for the cases that a real cluster cannot be brought to show; test/kubernetes has the rest.
func stubServer(t *testing.T, routes map[string]http.HandlerFunc) *cluster {
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method == http.MethodPost:
			body, _ := io.ReadAll(r.Body)
			_, _ = w.Write(body)
		case r.URL.Path == "/apis":
			fmt.Fprint(w, "{}")
		default:
			http.NotFound(w, r)
		}
	})
	for pattern, handler := range routes {
		mux.HandleFunc(pattern, handler)
	}
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return clusterAt(t, server.URL)
}

func clusterAt(t *testing.T, address string) *cluster {
	kubeconfig := filepath.Join(t.TempDir(), "config")
	if err := os.WriteFile(kubeconfig, fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "Config", "current-context": "c",
"clusters": [{"name": "c", "cluster": {"server": %q}}], "contexts": [{"name": "c", "context": {"cluster": "c", "namespace": "ml"}}]}`, address), 0o600); err != nil {
		t.Fatal(err)
	}
	d, err := open(driver.Target{Name: "test", Settings: &settings{Kubeconfig: kubeconfig}, StateDir: t.TempDir(),
		Notify: func(message string) { t.Log(message) }, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	return d.(*cluster)
}

// replies returns a handler that sends JSON text, or a value as JSON.
func replies(value any) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if text, ok := value.(string); ok {
			fmt.Fprint(w, text)
		} else {
			_ = json.NewEncoder(w).Encode(value)
		}
	}
}
