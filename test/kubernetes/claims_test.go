//go:build e2e

package kubernetes

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness/cluster"
)

func TestAClaimThatThePodsCannotShareIsRefused(t *testing.T) {
	u := newUser(t, onClaim)
	u.ns.ClaimFor(t, "scratch", "ReadWriteOnce")
	u.ns.ClaimFor(t, "solo", "ReadWriteOncePod")
	refuses := func(u *user, args ...string) string {
		return u.Fails(job.ExitStint, append(append([]string{"run", "--nodes", "2"}, args...), "--", "true")...)
	}
	u.Contains(refuses(u, "--input", "pvc://solo/data"), "claim solo is ReadWriteOncePod", "ReadWriteMany")
	u.Contains(refuses(u, "--set", "kubernetes.mounts=[{claim: solo, path: /data}]"), "claim solo is ReadWriteOncePod")
	u.Contains(refuses(u, "--gpus", "1"), "claim scratch is ReadWriteOnce", "no node is known")
	u.Says("doctor", "serves one node at a time")

	admin := userIn(t, u.ns, onClaim, "namespace: "+u.ns.Name)
	admin.configure(cluster.AdminKubeconfig(t))
	u.Contains(refuses(admin, "--gpus", "8"), "they need 16 GPUs and the largest node has 8 GPUs")
}

// A hostPath volume can be mounted anywhere, so the test looks at where the pods go.
func testPodsGoToTheNodeThatHasTheClaim(t *testing.T) {
	u := userIn(t, cluster.Restricted(t), onClaim)
	u.ns.ClaimFor(t, "scratch", "ReadWriteOnce")
	nodesOf := func(args ...string) string {
		return u.ns.Kubectl(t, append([]string{"get", "-o", "jsonpath={.items[*].spec.nodeName}"}, args...)...)
	}
	u.Stint("run", "--id", "early", "--", "sh", "-c", "echo weights >model.pt")
	u.ns.AwaitNoRunningPod(t)
	const tolerant = "kubernetes.tolerations=[{key: spare}]"
	u.submit("--id", "holder", "--set", tolerant, "--set", fmt.Sprintf("kubernetes.nodeSelector={kubernetes.io/hostname: %s}", cluster.SecondNode), "--", "sh", "-c", untilTold)
	u.AwaitState("holder", job.Running)

	// Left to itself, the scheduler would choose the first node for all of these.
	u.Try("run", "--id", "pair", "--nodes", "2", "--set", tolerant, "--", "true").Exits(0).Prints("must share one node")
	u.Equal(nodesOf("pods", "--selector=batch.kubernetes.io/job-name=pair"), cluster.SecondNode+" "+cluster.SecondNode)
	for _, replica := range u.Get("pair").Replicas {
		u.Equal(replica.State, job.Succeeded)
	}
	u.Stint("rm", "--force", "early")
	placed := strings.Split(strings.TrimSpace(u.ns.Kubectl(t, "get", "events", "--field-selector=reason=Scheduled", "--sort-by=.metadata.resourceVersion", "-o", `jsonpath={range .items[*]}{.message}{"\n"}{end}`)), "\n")
	u.Contains(placed[len(placed)-1], "stint-helper-", "to "+cluster.SecondNode)
}

func TestAJobThatOutgrowsItsDiskFailsOnce(t *testing.T) {
	u := newUser(t)
	u.ns.Apply(t, `{apiVersion: v1, kind: LimitRange, metadata: {name: disk}, spec: {limits: [{type: Container, default: {ephemeral-storage: 30Mi}}]}}`)
	u.Says("doctor", "more than 30MiB", "--disk")
	const writes = "head -c 60000000 /dev/zero >big; sleep 3000"
	u.submit("--id", "one", "--", "sh", "-c", writes)
	u.submit("--id", "pair", "--nodes", "2", "--", "sh", "-c", "test $STINT_RANK = 1 || exec sleep 3000; "+writes)
	u.submit("--id", "roomy", "--disk", "200Mi", "--", "sh", "-c", writes)
	// No stint command is needed to end it.
	u.ns.AwaitCount(t, 1, "events", "--field-selector=reason=FailedIndexes,involvedObject.name=one")
	for _, id := range []string{"one", "pair"} {
		u.Try("wait", id).Prints("DiskFull", "ephemeral local storage usage exceeds the total limit of containers 30Mi")
		u.Says("why "+id, "--disk")
		u.WantAttempts(id, "DiskFull")
	}
	u.WantState("roomy", job.Running, "")
	u.ns.AwaitCount(t, 1, "pods", "--field-selector=status.phase=Running")
}

func TestAJobWaitsForTheOneThatHasAClaimForOnePod(t *testing.T) {
	u := newUser(t, onClaim)
	u.ns.ClaimFor(t, "scratch", "ReadWriteOncePod")
	// The first job has its node, and so the claim, before it runs.
	u.submit("--id", "first", someCPU, "--set", "kubernetes.mounts=[{configMap: late, path: /late}]", "--", "sh", "-c", untilTold)
	u.ns.AwaitCount(t, 1, "pods", "--selector=job-name=first", "--field-selector=spec.nodeName!=")
	second := u.Background("run", "-d", "--id", "second", "--name", "patient", "--", "true")
	u.ns.Kubectl(t, "create", "configmap", "late")
	second.Exits(0)
	u.Says("why second", "claim scratch serves one pod at a time, and job first has it")
	u.Says("doctor", "the running pod first-")

	// Another target on the same namespace lists the same jobs.
	u.Configure(fmt.Sprintf("default: twin\ntargets: {twin: &t {backend: kubernetes, kubeconfig: %s, %s}, cluster: *t}\n", u.ns.Kubeconfig, onClaim))
	u.Stint("cancel", "patient")
}
