package cluster

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/stintml/stint/test/harness"
)

// Governed makes a [Restricted] namespace with the rules of a shared cluster: a LimitRange, a ResourceQuota named
// site, a policy that demands the label team, a default queue that is full, and a sidecar in every pod.
// The queue named team has room.
func Governed(tb testing.TB) *Namespace {
	tb.Helper()
	if os.Getenv("STINT_TEST_NODE_DIR") == "" {
		tb.Skip("only the testbed's API server can call a webhook on this machine")
	}
	n := Restricted(tb)
	n.Queue(tb, "team", 1)
	n.Queue(tb, "default", 0)
	for _, name := range []string{"running", "waiting"} {
		n.applyToKueue(tb, fmt.Sprintf(wholeQueue, name))
		if name == "running" {
			n.Kubectl(tb, "wait", "--for=condition=Admitted", "--timeout", harness.Patience.String(), "workload/running")
		}
	}
	injector := httptest.NewTLSServer(http.HandlerFunc(inject))
	tb.Cleanup(injector.Close)
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: injector.Certificate().Raw})
	for _, kind := range []string{"validatingadmissionpolicy", "validatingadmissionpolicybinding", "mutatingwebhookconfiguration"} {
		n.clusterWide = append(n.clusterWide, kind+"/"+n.Name)
	}
	n.Apply(tb, fmt.Sprintf(rules, n.Name, injector.URL, base64.StdEncoding.EncodeToString(authority)))

	// The server takes a moment to apply new rules.
	harness.Eventually(tb, func() error {
		if _, err := n.Try("", "create", "configmap", "unlabelled", "--dry-run=server"); err == nil {
			return fmt.Errorf("namespace %s does not demand a label yet", n.Name)
		}
		pod, err := n.Try(trialPod, "create", "--dry-run=server", "-o", "yaml", "-f", "-")
		if err == nil && (!strings.Contains(pod, "shipper") || !strings.Contains(pod, "kueue.x-k8s.io/admission")) {
			return fmt.Errorf("a pod gets no sidecar or no gate yet:\n%s", pod)
		}
		return err
	})
	return n
}

// wholeQueue takes all the CPUs of the default queue, and runs nothing.
const wholeQueue = `
apiVersion: kueue.x-k8s.io/v1beta2
kind: Workload
metadata: {name: %s}
spec:
  queueName: default
  podSets:
  - name: main
    count: 64
    template: {spec: {restartPolicy: Never, containers: [{name: main, image: none, resources: {requests: {cpu: 1}, limits: {cpu: 1}}}]}}`

const rules = `
apiVersion: v1
kind: LimitRange
metadata: {name: site}
spec:
  limits:
  - type: Container
    min: {cpu: 25m, memory: 80Mi}
    max: {cpu: 2, memory: 448Mi}
    default: {cpu: 1, memory: 384Mi}
    defaultRequest: {cpu: 40m, memory: 96Mi}
    maxLimitRequestRatio: {cpu: 25, memory: 4}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: site}
spec:
  hard: {requests.cpu: 16, limits.cpu: 128, requests.memory: 32Gi, limits.memory: 64Gi, pods: 100, count/jobs.batch: 200}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
    resourceRules:
    - {apiGroups: ["", batch], apiVersions: [v1], operations: [CREATE], resources: [pods, jobs, configmaps, secrets, services]}
  validations:
  - expression: "object.metadata.name == 'kube-root-ca.crt' || (has(object.metadata.labels) && 'team' in object.metadata.labels)"
    message: every object needs the label team
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: %[1]s}
webhooks:
- name: sidecar.test.stintml.github.io
  admissionReviewVersions: [v1]
  sideEffects: None
  timeoutSeconds: 30
  clientConfig: {url: %[2]q, caBundle: %[3]s}
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]`

const trialPod = `
apiVersion: v1
kind: Pod
metadata: {name: trial, labels: {team: vision}}
spec:
  securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
  containers: [{name: main, image: none, securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}}]`

// inject adds the container shipper, which has a user of its own, never exits, and fails when it is stopped.
// A pod with the label mesh gets istio-proxy instead. As Istio's injector has done since 1.24, it then makes a
// native sidecar for a pod with the annotation sidecar.istio.io/nativeSidecar (Istio's change notes for 1.24).
func inject(w http.ResponseWriter, r *http.Request) {
	type object = map[string]any
	var review struct {
		Request struct {
			UID    string
			Object struct {
				Metadata struct{ Labels, Annotations map[string]string }
			}
		}
	}
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	sidecar := object{
		"name": "shipper", "image": Image("busybox"), "command": []string{"sh", "-c", "trap 'exit 143' TERM; sleep 86400 & wait"},
		"resources":       object{"requests": object{"cpu": "25m", "memory": "80Mi"}, "limits": object{"cpu": "500m", "memory": "80Mi"}},
		"securityContext": object{"runAsUser": 1337, "allowPrivilegeEscalation": false, "capabilities": object{"drop": []string{"ALL"}}},
	}
	change := object{"op": "add", "path": "/spec/containers/0", "value": sidecar}
	if meta := review.Request.Object.Metadata; meta.Labels["mesh"] != "" {
		sidecar["name"] = "istio-proxy"
		if meta.Annotations["sidecar.istio.io/nativeSidecar"] == "true" {
			sidecar["restartPolicy"] = "Always"
			change = object{"op": "add", "path": "/spec/initContainers", "value": []object{sidecar}}
		}
	}
	patch, _ := json.Marshal([]object{change}) // plain data
	_ = json.NewEncoder(w).Encode(object{
		"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview",
		"response": object{"uid": review.Request.UID, "allowed": true, "patchType": "JSONPatch", "patch": patch},
	})
}
