package compat_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/testbin"
)

// TestWhatEachReleaseStoredStillOpens reads the captures that capture.sh made.
func TestWhatEachReleaseStoredStillOpens(t *testing.T) {
	captures, _ := filepath.Glob(filepath.Join(testbin.Root(t), "test/compat/testdata/stored/*"))
	if len(captures) == 0 {
		t.Fatal("there is no capture")
	}
	for _, dir := range captures {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			r := restore(t, dir)
			expected, _ := filepath.Glob(filepath.Join(dir, "expected", "*.json"))
			listed := r.Stint("ls", "--on", "local") + r.Stint("ls", "--on", "cluster")
			for _, file := range expected {
				id := strings.TrimSuffix(filepath.Base(file), ".json")
				var want, got any
				r.Check(json.Unmarshal([]byte(r.Read(file)), &want))
				r.Decode(&got, "get", id)
				r.wantAllOf(id, want, got)
				if !strings.Contains(listed, id) {
					t.Errorf("%s is not listed", id)
				}
				if log := r.Stint("logs", id); log != r.Read(dir, "expected", id+".log") {
					t.Errorf("the log of %s is now %q", id, log)
				}
			}
			if filepath.Base(dir) <= "2" {
				r.Contains(r.Stint("get", "local-failed"), "not known", "no record tells waiting from setting up")
			}
			r.Stint("pull", "local-failed", "--to", "out")
			if model := r.Read("out/.replicas/worker-1/model.txt"); model != "1\n" {
				t.Errorf("a stored result is now %q", model)
			}
			r.Stint("release", "local-held")
			if log := r.Stint("logs", "-f", "local-held") + r.Stint("retry", "--follow", "local-sweep.1"); log != "code\n[trial-0] loss=2\n" {
				t.Errorf("the stored jobs printed %q", log)
			}
			var plan struct{ Spec any }
			var status struct{ Spec map[string]any }
			r.Decode(&plan, "run", "--dry-run", "--id", "again", "-f", filepath.Join(dir, "job.yaml"))
			r.Check(json.Unmarshal([]byte(r.Read(dir, "expected", "local-failed.json")), &status))
			delete(status.Spec, "id")
			delete(status.Spec, "workdir")
			r.wantAllOf("job.yaml", status.Spec, plan.Spec)
		})
	}
}

// restored is a capture's STINT_HOME, and its Kubernetes objects behind a server that only reads.
type restored struct {
	*harness.User
	capture string
}

func restore(t *testing.T, capture string) *restored {
	r := &restored{User: harness.NewUser(t), capture: capture}
	r.Must("tar", "-C", r.StintHome, "-xzf", filepath.Join(capture, "home.tar.gz"))
	server := httptest.NewServer(r.apiServer())
	t.Cleanup(server.Close)
	kubeconfig := fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "c",
"clusters": [{"name": "c", "cluster": {"server": %q}}], "contexts": [{"name": "c", "context": {"cluster": "c"}}]}`, server.URL)
	r.Export("KUBECONFIG=" + r.Write(filepath.Join(r.Home, "kubeconfig"), kubeconfig))
	return r
}

func (r *restored) apiServer() http.Handler {
	var objects []unstructured.Unstructured
	for line := range strings.Lines(r.Read(r.capture, "objects.jsonl")) {
		var object unstructured.Unstructured
		r.Check(object.UnmarshalJSON([]byte(line)))
		objects = append(objects, object)
	}
	serve := func(w http.ResponseWriter, request *http.Request) {
		selector, _ := labels.Parse(request.URL.Query().Get("labelSelector"))
		name := request.PathValue("name")
		items := []any{}
		for _, o := range objects {
			if strings.ToLower(o.GetKind())+"s" == request.PathValue("kind") && selector.Matches(labels.Set(o.GetLabels())) && (name == "" || name == o.GetName()) {
				items = append(items, o.Object)
			}
		}
		switch {
		case name == "":
			_ = json.NewEncoder(w).Encode(map[string]any{"metadata": struct{}{}, "items": items})
		case len(items) == 1:
			_ = json.NewEncoder(w).Encode(items[0])
		default:
			http.NotFound(w, request)
		}
	}
	mux := http.NewServeMux()
	for _, group := range []string{"/api/v1", "/apis/batch/v1"} {
		mux.HandleFunc("GET "+group+"/namespaces/capture/{kind}", serve)
		mux.HandleFunc("GET "+group+"/namespaces/capture/{kind}/{name}", serve)
	}
	mux.HandleFunc("GET /apis", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") })
	mux.HandleFunc("GET /api/v1/namespaces/capture/pods/{name}/log", func(w http.ResponseWriter, request *http.Request) {
		http.ServeFile(w, request, filepath.Join(r.capture, "podlogs", request.PathValue("name")))
	})
	return mux
}

// wantAllOf checks that got has all that want has. A later release may add fields and reword messages.
func (r *restored) wantAllOf(path string, want, got any) {
	r.Helper()
	switch want := want.(type) {
	case map[string]any:
		fields, _ := got.(map[string]any)
		for key := range want {
			if key != "message" {
				r.wantAllOf(path+"."+key, want[key], fields[key])
			}
		}
	case []any:
		items, _ := got.([]any)
		if len(items) != len(want) {
			r.Errorf("%s has %d items, and had %d", path, len(items), len(want))
			return
		}
		for i := range want {
			r.wantAllOf(fmt.Sprint(path, ".", i), want[i], items[i])
		}
	default:
		if want != got {
			r.Errorf("%s is %v, and was %v", path, got, want)
		}
	}
}
