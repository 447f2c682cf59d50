package cluster

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stintml/stint/test/harness"
)

// Claim makes a claim that any user may write to, bound to a hostPath volume of its own, and
// returns the volume's folder on the node. On the testbed's cluster that is a folder of this machine.
func (n *Namespace) Claim(tb testing.TB, name string) (dir string) {
	tb.Helper()
	return n.ClaimFor(tb, name, "ReadWriteMany")
}

// ClaimFor is [Namespace.Claim] with another access mode.
func (n *Namespace) ClaimFor(tb testing.TB, name, mode string) (dir string) {
	tb.Helper()
	volume := n.Name + "-" + name
	dir = n.volumes() + "-" + name
	if os.Getenv("STINT_TEST_NODE_DIR") != "" {
		if err := os.Mkdir(dir, 0o777); err != nil {
			tb.Fatal(err)
		}
		if err := os.Chmod(dir, 0o777); err != nil {
			tb.Fatal(err)
		}
	}
	n.clusterWide = append(n.clusterWide, "persistentvolume/"+volume)
	n.Apply(tb, fmt.Sprintf(`
apiVersion: v1
kind: PersistentVolume
metadata: {name: %[1]s}
spec:
  capacity: {storage: 10Gi}
  accessModes: [%[4]s]
  hostPath: {path: %[2]q, type: DirectoryOrCreate}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: %[3]s}
spec:
  volumeName: %[1]s
  storageClassName: ""
  accessModes: [%[4]s]
  resources: {requests: {storage: 10Gi}}`, volume, dir, name, mode))
	n.Kubectl(tb, "wait", "--for=jsonpath={.status.phase}=Bound", "--timeout", harness.Patience.String(), "pvc/"+name)
	return dir
}

// volumes returns the start of the path of each claim's folder.
func (n *Namespace) volumes() string {
	return filepath.Join(cmp.Or(os.Getenv("STINT_TEST_NODE_DIR"), "/tmp/stint-test"), n.Name)
}

// Bucket gives the namespace the keys of the S3 server that need_bucket started,
// and returns the lines of a target's settings that keep its jobs there.
func (n *Namespace) Bucket(tb testing.TB) (settings []string) {
	tb.Helper()
	n.Kubectl(tb, "create", "secret", "generic", "bucket",
		"--from-literal=AWS_ACCESS_KEY_ID="+os.Getenv("AWS_ACCESS_KEY_ID"), "--from-literal=AWS_SECRET_ACCESS_KEY="+os.Getenv("AWS_SECRET_ACCESS_KEY"))
	return []string{
		fmt.Sprintf(`storage: "s3://%s/%s"`, os.Getenv("STINT_TEST_S3_BUCKET"), n.Name),
		fmt.Sprintf(`s3: {endpoint: %q, region: us-east-1, secret: bucket}`, os.Getenv("STINT_TEST_S3_ENDPOINT")),
	}
}

// Queue makes a Kueue LocalQueue over a ClusterQueue of its own, whose name it returns. That has
// a quota of gpus, ample CPU and memory, and lets higher priorities preempt lower ones.
// All tests share the node's eight GPUs.
func (n *Namespace) Queue(tb testing.TB, name string, gpus int) (clusterQueue string) {
	tb.Helper()
	clusterQueue = n.Name + "-" + name
	n.clusterWide = append(n.clusterWide, "clusterqueue/"+clusterQueue, "resourceflavor/"+clusterQueue)
	n.applyToKueue(tb, fmt.Sprintf(`
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: %[1]s}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: %[1]s}
spec:
  namespaceSelector: {}
  preemption: {withinClusterQueue: LowerPriority}
  resourceGroups:
  - coveredResources: [cpu, memory, ephemeral-storage, nvidia.com/gpu]
    flavors:
    - name: %[1]s
      resources:
      - {name: cpu, nominalQuota: 64}
      - {name: memory, nominalQuota: 256Gi}
      - {name: ephemeral-storage, nominalQuota: 1Ti}
      - {name: nvidia.com/gpu, nominalQuota: %[2]d}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: %[3]s}
spec: {clusterQueue: %[1]s}`, clusterQueue, gpus, name))
	n.Kubectl(tb, "wait", "--for=condition=Active", "--timeout", harness.Patience.String(), "localqueue/"+name)
	return clusterQueue
}

// PriorityClass makes a Kueue WorkloadPriorityClass and returns its name.
func (n *Namespace) PriorityClass(tb testing.TB, value int) (name string) {
	tb.Helper()
	name = fmt.Sprintf("%s-%d", n.Name, value)
	n.clusterWide = append(n.clusterWide, "workloadpriorityclass/"+name)
	n.applyToKueue(tb, fmt.Sprintf(`
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata: {name: %s}
value: %d`, name, value))
	return name
}

// applyToKueue allows for webhooks that do not answer yet, just after Kueue has started.
func (n *Namespace) applyToKueue(tb testing.TB, manifest string) {
	tb.Helper()
	harness.Eventually(tb, func() error {
		_, err := n.Try(manifest, "apply", "--server-side", "-f", "-")
		return err
	})
}
