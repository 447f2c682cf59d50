package cluster

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stintml/stint/test/harness"
)

// The testbed's nodes. need_second_node adds the second, where only pods go that tolerate the taint "spare".
const (
	FirstNode  = "node1"
	SecondNode = "node2"
)

// CutOff cuts the second node off until mend is called or the test ends. No other test may use that node meanwhile.
func CutOff(tb testing.TB) (mend func()) {
	tb.Helper()
	script := harness.Need(tb, "STINT_TEST_CLUSTER")
	run := func(verb string) {
		if out, err := exec.Command(script, verb).CombinedOutput(); err != nil { //nolint:noctx // a clean-up runs after the test's context has ended
			tb.Errorf("cluster.sh %s: %v: %s", verb, err, out)
		}
	}
	mend = func() { run("mend") }
	tb.Cleanup(mend)
	run("cut")
	return mend
}

// Bind waits for one pod that has no node and that the selector matches, and places it in the scheduler's stead.
func (n *Namespace) Bind(tb testing.TB, selector, node string) {
	tb.Helper()
	unplaced := []string{"pods", "--selector=" + selector, "--field-selector=spec.nodeName="}
	n.AwaitCount(tb, 1, unplaced...)
	pod := strings.TrimPrefix(n.Kubectl(tb, append([]string{"get", "-o", "name"}, unplaced...)...), "pod/")
	binding := fmt.Sprintf("apiVersion: v1\nkind: Binding\nmetadata: {name: %s}\ntarget: {name: %s}", strings.TrimSpace(pod), node)
	if _, err := n.Try(binding, "create", "-f", "-"); err != nil {
		tb.Fatal(err)
	}
}
