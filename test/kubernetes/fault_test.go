//go:build e2e

package kubernetes

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/cluster"
	"github.com/stintml/stint/test/harness/testbin"
)

const (
	eccError = `echo "RuntimeError: CUDA error: uncorrectable ECC error encountered"; exit 1`
	markers  = "--selector=stintml.github.io/avoids"
)

func testAJobLeavesAFaultyNodeWithNoClient(t *testing.T) {
	ns := cluster.Restricted(t)
	u := userIn(t, ns, onClaim)
	ns.Claim(t, "scratch")
	ns.Kubectl(t, "apply", "-f", filepath.Join(testbin.Root(t), "deploy", "healing.yaml"))

	u.submit("--id", "moved", "--set", "kubernetes.serviceAccount=stint-healing", "--set", "kubernetes.tolerations=[{key: spare}]",
		"--", "sh", "-c", "test -e saved && exec cat saved; echo step 7 >saved; "+eccError)
	ns.Kubectl(t, "wait", "--for=condition=Complete", "--timeout", harness.Patience.String(), "job/moved")

	u.WantAttempts("moved", "NodeFault", "succeeded")
	attempts := u.Get("moved").Attempts
	u.Equal(attempts[0].Fault, &job.Fault{Node: cluster.FirstNode, Source: job.FaultInLog, Evidence: "uncorrectable ECC error"})
	u.Equal(attempts[1].Replicas[0].Node, cluster.SecondNode)
	u.Equal(u.Stint("logs", "moved", "--attempt", "2"), "step 7\n")
	ns.AwaitCount(t, 0, "pods", markers)
}

func TestAJobWithNoOtherNodeSaysWhyItWaits(t *testing.T) {
	u := newUser(t)
	if nodes := strings.Fields(u.ns.Kubectl(t, "get", "nodes", "-o", "name", "--field-selector=metadata.name!="+cluster.SecondNode)); len(nodes) > 1 {
		t.Skip("the cluster has other nodes")
	}
	run := u.Background("run", "--id", "lone", "--", "sh", "-c", eccError)
	u.ns.AwaitCount(t, 1, "pods", markers)
	u.Says("why lone", "uncorrectable ECC error", "The job is kept off", "anti-affinity")

	// With no marker there, the scheduler would do the same. The pod must not use the node.
	u.ns.Bind(t, rankOf("lone", 0), u.Get("lone").Attempts[0].Fault.Node)
	u.Says("get lone", "was left unused")
	u.ns.AwaitCount(t, 2, "pods", markers)
	u.Stint("cancel", "lone")
	u.Equal(strings.Count(run.Exits(job.ExitCancelled).Stdout, "CUDA error"), 1)
	u.ns.AwaitCount(t, 0, "pods", markers)
}

func TestAFaultDoesNotCostAJobWithNoStorageItsFiles(t *testing.T) {
	u := newUser(t)
	u.Try("run", "--id", "kept", "--", "sh", "-c", "echo weights >model.pt; "+eccError).Exits(1).Prints("the target has no storage")
	u.WantAttempts("kept", "NodeFault")
	u.Equal(u.Shell("find . -name model.pt -exec cat {} +"), "weights")
}
