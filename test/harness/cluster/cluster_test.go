//go:build e2e

package cluster_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stintml/stint/test/harness/cluster"
)

func TestQueuedPythonJobWritesToClaim(t *testing.T) {
	ns := cluster.New(t)
	dir := ns.Claim(t, "scratch")
	ns.Queue(t, "team", 1)
	ns.PriorityClass(t, 10)
	ns.Apply(t, fmt.Sprintf(`
apiVersion: batch/v1
kind: Job
metadata: {name: hello, labels: {kueue.x-k8s.io/queue-name: team}}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      securityContext: {runAsUser: 1234}
      volumes: [{name: scratch, persistentVolumeClaim: {claimName: scratch}}]
      containers:
      - name: main
        image: %s
        command: [python3, -c, "import torch; open('/scratch/sum', 'w').write(str(int(torch.ones(3).sum())))"]
        volumeMounts: [{name: scratch, mountPath: /scratch}]`, cluster.Image("pytorch")))
	ns.Kubectl(t, "wait", "--for=condition=Complete", "--timeout=3m", "job/hello")
	if got, err := os.ReadFile(filepath.Join(dir, "sum")); strings.TrimSpace(string(got)) != "3" {
		t.Errorf("the job wrote %q, %v", got, err)
	}
}
