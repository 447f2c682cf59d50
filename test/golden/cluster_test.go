package golden

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

type object = map[string]any

// clusters lists what each context of the kubeconfig serves, as GROUP/VERSION/PLURAL/KIND.
var clusters = map[string][]string{
	"plain": {"batch/v1/jobs/Job"},
	"operators": {
		"batch/v1/jobs/Job",
		"batch.volcano.sh/v1alpha1/jobs/Job",
		"kai.alibabacloud.com/v1alpha1/trainingjobs/TrainingJob",
		"kubeflow.org/v1/pytorchjobs/PyTorchJob",
		"kubeflow.org/v1/tfjobs/TFJob",
		"kubeflow.org/v2beta1/mpijobs/MPIJob",
		"kueue.x-k8s.io/v1beta2/clusterqueues/ClusterQueue",
		"kueue.x-k8s.io/v1beta2/localqueues/LocalQueue",
		"kueue.x-k8s.io/v1beta2/workloadpriorityclasses/WorkloadPriorityClass",
		"kueue.x-k8s.io/v1beta2/workloads/Workload",
		"sagemaker.amazonaws.com/v1/hyperpodpytorchjobs/HyperPodPyTorchJob",
		"sparkoperator.k8s.io/v1beta2/sparkapplications/SparkApplication",
		"trainer.kubeflow.org/v1alpha1/clustertrainingruntimes/ClusterTrainingRuntime",
		"trainer.kubeflow.org/v1alpha1/trainingruntimes/TrainingRuntime",
		"trainer.kubeflow.org/v1alpha1/trainjobs/TrainJob",
	},
	"mpi-v1": {"kubeflow.org/v1/mpijobs/MPIJob"},
}

// startClusters starts a stand-in for the API server of each cluster, and returns their kubeconfig.
func startClusters(t *testing.T) string {
	t.Helper()
	var servers, contexts []object
	for name, served := range clusters {
		server := httptest.NewServer(apiServer(served))
		t.Cleanup(server.Close)
		servers = append(servers, object{"name": name, "cluster": object{"server": server.URL}})
		contexts = append(contexts, object{"name": name, "context": object{"cluster": name, "namespace": "ml"}})
	}
	data, err := json.Marshal(object{"apiVersion": "v1", "kind": "Config", "clusters": servers, "contexts": contexts, "current-context": "plain"})
	must(t, err)
	file := filepath.Join(t.TempDir(), "kubeconfig")
	must(t, os.WriteFile(file, data, 0o600))
	return file
}

// apiServer answers what rendering asks. Every claim and every named queue exists, and
// the namespace "queued" also has a default queue.
func apiServer(served []string) http.Handler {
	const kueue = "GET /apis/kueue.x-k8s.io/v1beta2"
	mux := http.NewServeMux()
	mux.HandleFunc("GET /apis", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, http.StatusOK, discovery(served))
	})
	mux.HandleFunc("GET /api/v1/namespaces/{namespace}/persistentvolumeclaims/{name}", named)
	mux.HandleFunc(kueue+"/namespaces/{namespace}/localqueues/{name}", func(w http.ResponseWriter, r *http.Request) {
		if r.PathValue("name") == "default" && r.PathValue("namespace") != "queued" {
			refuse(w, http.StatusNotFound, "NotFound", "there is no default queue")
			return
		}
		named(w, r)
	})
	mux.HandleFunc(kueue+"/workloadpriorityclasses/{name}", named)
	mux.HandleFunc(kueue+"/workloadpriorityclasses", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, http.StatusOK, object{"items": []object{{"metadata": object{"name": "high"}, "value": 100}}})
	})
	mux.HandleFunc("POST /", admit)
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		refuse(w, http.StatusNotFound, "NotFound", fmt.Sprintf("the stand-in does not serve %s %s", r.Method, r.URL.Path))
	})
	return mux
}

func discovery(served []string) object {
	var groups []object
	for _, entry := range served {
		part := strings.Split(entry, "/")
		resource := object{"resource": part[2], "scope": "Namespaced", "responseKind": object{"kind": part[3]}}
		if strings.HasPrefix(part[3], "Cluster") || part[3] == "WorkloadPriorityClass" {
			resource["scope"] = "Cluster"
		}
		version := object{"version": part[1], "resources": []object{resource}}
		groups = append(groups, object{"metadata": object{"name": part[0]}, "versions": []object{version}})
	}
	return object{"items": groups}
}

// admit answers a server-side dry run as a cluster's admission does. The namespace "restricted"
// refuses a pod that may run as root, and Kueue suspends a job that names a queue.
func admit(w http.ResponseWriter, r *http.Request) {
	if r.URL.Query().Get("dryRun") != "All" {
		refuse(w, http.StatusBadRequest, "BadRequest", "a dry run must create nothing")
		return
	}
	var body object
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
		refuse(w, http.StatusBadRequest, "BadRequest", err.Error())
		return
	}
	mayBeRoot := field(body, "spec", "securityContext")["runAsNonRoot"] != true
	if r.URL.Path == "/api/v1/namespaces/restricted/pods" && mayBeRoot {
		refuse(w, http.StatusForbidden, "Forbidden", `violates PodSecurity "restricted:latest"`)
		return
	}
	if field(body, "metadata", "labels")["kueue.x-k8s.io/queue-name"] != nil {
		spec := field(body, "spec")
		if policy := field(spec, "runPolicy"); policy != nil {
			spec = policy
		}
		spec["suspend"] = true
	}
	reply(w, http.StatusCreated, body)
}

// field returns the object at a path, or nil.
func field(o object, path ...string) object {
	for _, key := range path {
		o, _ = o[key].(object)
	}
	return o
}

func named(w http.ResponseWriter, r *http.Request) {
	reply(w, http.StatusOK, object{"metadata": object{"name": r.PathValue("name")}})
}

func refuse(w http.ResponseWriter, code int, reason, message string) {
	reply(w, code, object{"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message})
}

func reply(w http.ResponseWriter, code int, body object) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body) // the client reports a reply that was cut
}
