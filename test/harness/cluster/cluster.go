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
	"strconv"
	"strings"
	"testing"

	"github.com/stintml/stint/test/harness"
)

// AdminKubeconfig returns the path of the cluster administrator's kubeconfig.
func AdminKubeconfig(tb testing.TB) string {
	tb.Helper()
	return harness.Need(tb, "STINT_TEST_KUBECONFIG")
}

// Image returns the image of a name: busybox, or one made by need_image.
// STINT_TEST_IMAGE_<NAME> overrides it.
func Image(name string) string {
	return cmp.Or(os.Getenv("STINT_TEST_IMAGE_"+strings.ToUpper(name)), "localhost/"+name+":1")
}

// Try runs kubectl in the namespace as the administrator, and returns its standard output.
func (n *Namespace) Try(stdin string, args ...string) (string, error) {
	// Not the test's context, which has ended by the time that clean-ups run.
	ctx, cancel := context.WithTimeout(context.Background(), harness.Patience)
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

// AwaitCount waits until `kubectl get ARGS...` finds so many objects.
func (n *Namespace) AwaitCount(tb testing.TB, count int, args ...string) {
	tb.Helper()
	harness.Eventually(tb, func() error {
		names := strings.Fields(n.Kubectl(tb, append([]string{"get", "-o", "name"}, args...)...))
		if len(names) != count {
			return fmt.Errorf("want %d of %v, have %v", count, args, names)
		}
		return nil
	})
}

// AwaitNoRunningPod waits until every pod has ended or gone.
func (n *Namespace) AwaitNoRunningPod(tb testing.TB) {
	tb.Helper()
	n.AwaitCount(tb, 0, "pods", "--field-selector=status.phase=Running")
}

// AddCommands lets a user's transcripts act as the administrator of the namespace, whose name is $NAMESPACE.
// $BUSYBOX is that image.
//
//	exec admin ARG...  run kubectl
//	await-none ARG...  wait until `kubectl get ARG...` finds nothing
//	claim NAME         make a claim, whose folder on this machine is then $CLAIMS-NAME
//	queue NAME GPUS    make a Kueue queue
func (n *Namespace) AddCommands(u *harness.User) {
	u.Export("NAMESPACE="+n.Name, "CLAIMS="+n.volumes(), "BUSYBOX="+Image("busybox"))
	u.Program("admin", fmt.Sprintf(`exec kubectl --kubeconfig '%s' --namespace %s "$@"`, n.admin, n.Name))
	u.Commands["await-none"] = func(args ...string) { n.AwaitCount(u, 0, args...) }
	u.Commands["claim"] = func(args ...string) { n.Claim(u, args[0]) }
	u.Commands["queue"] = func(args ...string) {
		gpus, err := strconv.Atoi(args[1])
		u.Check(err)
		n.Queue(u, args[0], gpus)
	}
}
