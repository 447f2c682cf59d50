// Package cluster gives end-to-end tests namespaces of their own on the test
// cluster: the one whose kubeconfig STINT_TEST_KUBECONFIG names, and never an
// ambient one. test/testbed/k8s.sh starts a cluster and sets that variable.
package cluster

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// Patience is how long [Eventually] waits.
const Patience = 4 * time.Minute

// AdminKubeconfig returns the path of the cluster administrator's kubeconfig.
func AdminKubeconfig(tb testing.TB) string {
	tb.Helper()
	path := os.Getenv("STINT_TEST_KUBECONFIG")
	if path == "" {
		tb.Fatal("STINT_TEST_KUBECONFIG is not set: run this suite through its run.sh")
	}
	return path
}

// Image returns the image of a name: busybox, or one made by need_image.
// STINT_TEST_IMAGE_<NAME> overrides it.
func Image(name string) string {
	return cmp.Or(os.Getenv("STINT_TEST_IMAGE_"+strings.ToUpper(name)), "localhost/"+name+":1")
}

// Eventually calls check until it returns nil, and fails the test with its last error after [Patience].
func Eventually(tb testing.TB, check func() error) {
	tb.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			tb.Fatalf("after %s: %v", Patience, err)
		}
		time.Sleep(pause)
	}
}

// Try runs kubectl in the namespace as the administrator, and returns its standard output.
func (n *Namespace) Try(stdin string, args ...string) (string, error) {
	// Not the test's context, which has ended by the time that clean-ups run.
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, "kubectl", append([]string{"--kubeconfig", n.admin, "--namespace", n.Name}, args...)...)
	var stderr bytes.Buffer
	cmd.Stdin = strings.NewReader(stdin)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return string(out), fmt.Errorf("kubectl %s: %w: %s", strings.Join(args, " "), err, &stderr)
	}
	return string(out), nil
}

// Kubectl is [Namespace.Try] for a command that must succeed.
func (n *Namespace) Kubectl(tb testing.TB, args ...string) string {
	tb.Helper()
	out, err := n.Try("", args...)
	if err != nil {
		tb.Fatal(err)
	}
	return out
}

// Apply applies YAML documents as the administrator.
func (n *Namespace) Apply(tb testing.TB, manifest string) {
	tb.Helper()
	if _, err := n.Try(manifest, "apply", "--server-side", "--force-conflicts", "-f", "-"); err != nil {
		tb.Fatal(err)
	}
}

// Get decodes the JSON of `kubectl get ARGS...` into v.
func (n *Namespace) Get(tb testing.TB, v any, args ...string) {
	tb.Helper()
	if err := json.Unmarshal([]byte(n.Kubectl(tb, append([]string{"get", "-o", "json"}, args...)...)), v); err != nil {
		tb.Fatal(err)
	}
}
