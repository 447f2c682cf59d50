//go:build e2e

package kubernetes

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness/cluster"
	"github.com/stintml/stint/test/harness/testbin"
)

const (
	eccError = `echo "RuntimeError: CUDA error: uncorrectable ECC error encountered"; exit 1`
	markers  = "--selector=stintml.github.io/avoids"
)

// spareNode has no kubelet, so a pod is bound to it and never starts. Its taint keeps other tests' pods
// away, and makes it the last choice of a pod that tolerates it.
const spareNode = `
apiVersion: v1
kind: Node
metadata:
  name: %[1]s
  labels: {kubernetes.io/hostname: %[1]s, kubernetes.io/arch: amd64}
spec:
  taints: [{key: spare, effect: NoSchedule}, {key: last, effect: PreferNoSchedule}]
status:
  allocatable: {cpu: "1", memory: 1Gi, pods: "10"}
  capacity: {cpu: "1", memory: 1Gi, pods: "10"}
  conditions: [{type: Ready, status: "True"}]`

// This test runs alone, since the others count the cluster's nodes.
func TestAJobLeavesAFaultyNodeWithNoClient(t *testing.T) {
	ns := cluster.Restricted(t)
	u := userIn(t, ns, onClaim)
	ns.Claim(t, "scratch")
	ns.Kubectl(t, "apply", "-f", filepath.Join(testbin.Root(t), "deploy", "healing.yaml"))
	spare := ns.Name
	ns.Apply(t, fmt.Sprintf(spareNode, spare))
	t.Cleanup(func() { ns.Kubectl(t, "delete", "node", spare) })

	id := u.submit("--set", "kubernetes.serviceAccount=stint-healing", "--set", "kubernetes.tolerations=[{key: spare}]", "--", "sh", "-c", eccError)
	ns.AwaitCount(t, 1, "pods", "--field-selector=spec.nodeName="+spare)
	ns.AwaitCount(t, 1, "pods", markers, "--field-selector=status.phase=Running")

	u.WantAttempts(id, "NodeFault")
	faulty := ns.Kubectl(t, "get", "pods", markers, "-o", "jsonpath={.items[0].spec.nodeName}")
	u.Equal(u.Get(id).Attempts[0].Fault, &job.Fault{Node: faulty, Source: job.FaultInLog, Evidence: "uncorrectable ECC error"})
}

// bindWaitingPods places the pods that have no node, in the scheduler's stead.
func (u *user) bindWaitingPods(node string) {
	u.Helper()
	for pod := range strings.FieldsSeq(u.ns.Kubectl(u.T, "get", "pods", "--field-selector=spec.nodeName=", "-o", "jsonpath={.items[*].metadata.name}")) {
		_, err := u.ns.Try(fmt.Sprintf("apiVersion: v1\nkind: Binding\nmetadata: {name: %s}\ntarget: {name: %s}", pod, node), "create", "-f", "-")
		u.Check(err)
	}
}

func TestAJobWithNoOtherNodeSaysWhyItWaits(t *testing.T) {
	u := newUser(t)
	if nodes := strings.Fields(u.ns.Kubectl(t, "get", "nodes", "-o", "name")); len(nodes) > 1 {
		t.Skip("the cluster has other nodes")
	}
	run := u.Background("run", "--id", "lone", "--", "sh", "-c", eccError)
	u.ns.AwaitCount(t, 1, "pods", markers)
	u.Says("why lone", "uncorrectable ECC error", "The job is kept off", "anti-affinity")

	// With no marker there, the scheduler would do the same. The pod must not use the node.
	u.bindWaitingPods(u.Get("lone").Attempts[0].Fault.Node)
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
