package cluster

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/test/harness/testbin"
)

// Namespace is a namespace that is deleted when its test ends, unless STINT_TEST_KEEP is set.
type Namespace struct {
	Name string
	// Kubeconfig is a file whose current context is this namespace, for the program under test.
	Kubeconfig string

	admin string
	// clusterWide holds the objects outside the namespace that go with it.
	clusterWide []string
}

// New makes a namespace whose Kubeconfig is the administrator's.
func New(tb testing.TB) *Namespace {
	tb.Helper()
	n := create(tb, "")
	n.writeKubeconfig(tb, "")
	return n
}

// Restricted makes a namespace that enforces the restricted Pod Security level,
// and whose Kubeconfig is of a user with only the roles in deploy/role.yaml.
func Restricted(tb testing.TB) *Namespace {
	tb.Helper()
	n := create(tb, "pod-security.kubernetes.io/enforce: restricted")
	n.Kubectl(tb, "create", "serviceaccount", "researcher")
	applied := n.Kubectl(tb, "apply", "-o", "name", "-f", filepath.Join(testbin.Root(tb), "deploy", "role.yaml"))
	for _, object := range strings.Fields(applied) {
		if role, ok := strings.CutPrefix(object, "role.rbac.authorization.k8s.io/"); ok {
			n.Kubectl(tb, "create", "rolebinding", "researcher-"+role, "--role", role, "--serviceaccount", n.Name+":researcher")
		}
	}
	n.writeKubeconfig(tb, strings.TrimSpace(n.Kubectl(tb, "create", "token", "researcher", "--duration", "6h")))
	return n
}

func create(tb testing.TB, labels string) *Namespace {
	tb.Helper()
	n := &Namespace{Name: naming.Slug(tb.Name(), 24) + "-" + naming.NewID()[:5], admin: AdminKubeconfig(tb)}
	// No pod is admitted until the default service account exists, and its controller may be slow to make it.
	n.Apply(tb, fmt.Sprintf(`
apiVersion: v1
kind: Namespace
metadata: {name: %s, labels: {%s}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: default}`, n.Name, labels))
	tb.Cleanup(func() {
		if tb.Failed() {
			state, _ := n.Try("", "get", "pods,events", "-o", "wide")
			tb.Logf("namespace %s:\n%s", n.Name, state)
		}
		if os.Getenv("STINT_TEST_KEEP") != "" {
			return
		}
		args := append([]string{"delete", "--wait=false", "--ignore-not-found", "namespace/" + n.Name}, n.clusterWide...)
		if _, err := n.Try("", args...); err != nil {
			tb.Error(err)
		}
	})
	return n
}

// writeKubeconfig writes the administrator's kubeconfig with this namespace and, if given, another user's token.
func (n *Namespace) writeKubeconfig(tb testing.TB, token string) {
	tb.Helper()
	type object = map[string]any
	var current struct{ Clusters, Users []object }
	if err := json.Unmarshal([]byte(n.Kubectl(tb, "config", "view", "--minify", "--flatten", "-o", "json")), &current); err != nil {
		tb.Fatal(err)
	}
	user := current.Users[0]["user"]
	if token != "" {
		user = object{"token": token}
	}
	data, err := json.Marshal(object{
		"apiVersion": "v1", "kind": "Config", "current-context": "test",
		"clusters": []object{{"name": "test", "cluster": current.Clusters[0]["cluster"]}},
		"users":    []object{{"name": "test", "user": user}},
		"contexts": []object{{"name": "test", "context": object{"cluster": "test", "user": "test", "namespace": n.Name}}},
	})
	if err != nil {
		tb.Fatal(err)
	}
	n.Kubeconfig = filepath.Join(tb.TempDir(), "kubeconfig")
	if err := os.WriteFile(n.Kubeconfig, data, 0o600); err != nil {
		tb.Fatal(err)
	}
}
