//go:build e2e

package kubernetes

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/testbed/cluster"
)

func TestPodSettingsReachThePod(t *testing.T) {
	u := newUser(t)
	data := u.ns.Claim(t, "data")
	u.check(os.WriteFile(filepath.Join(data, "set.csv"), []byte("rows\n"), 0o644))
	u.ns.Kubectl(t, "create", "serviceaccount", "trainer")
	u.write("app.conf", "rate\n")
	u.write("job.yaml", `
id: tuned
command: cat /etc/app.conf /data/set.csv in.csv; echo $PATCHED; df -k /dev/shm | awk 'END {print $2}'; echo made > model
inputs: [{source: "pvc://data/set.csv", dest: in.csv}]
output: pvc://data/out
resources: {cpus: 0.01, memory: 128Mi}
kubernetes:
  serviceAccount: trainer
  sharedMemory: 96Mi
  labels: {team: vision}
  tolerations: [{key: spot}]
  ttl: 1h
  mounts:
    - {file: app.conf, path: /etc/app.conf}
    - {claim: data, path: /data, readOnly: true}
  podPatch:
    spec:
      securityContext: {runAsNonRoot: true}
      containers: [{name: main, env: [{name: PATCHED, value: "yes"}]}]
`)
	dryRun := u.stint("run", "-f", "job.yaml", "--dry-run")
	if _, err := u.ns.Try(dryRun, "create", "--dry-run=server", "-f", "-"); err != nil {
		t.Errorf("kubectl does not accept the dry run: %v", err)
	}
	u.equal(u.ns.Kubectl(t, "get", "jobs,secrets", "-o", "name"), "")

	u.equal(u.stint("run", "-f", "job.yaml"), "rate\nrows\nrows\nyes\n98304\n")
	u.equal(u.ns.Kubectl(t, "get", "pods", "-l", "team=vision", "-o",
		"jsonpath={.items[0].spec.serviceAccountName} {.items[0].spec.tolerations[0].key} {.items[0].spec.containers[0].resources.limits.memory}"), "trainer spot 128Mi")
	model, err := os.ReadFile(filepath.Join(data, "out", "model"))
	u.equal(fmt.Sprint(string(model), err), "made\n<nil>")
	u.equal(u.get("tuned").Spec.Output, "pvc://data/out")

	u.write("host.yaml", "command: [\"true\"]\nkubernetes: {hostNetwork: true}\n")
	u.contains(u.fails(job.ExitStint, "run", "-f", "host.yaml"), "violates PodSecurity", "hostNetwork")
}

func TestAnImageKeepsItsUserWhereTheNamespaceAllowsIt(t *testing.T) {
	t.Parallel()
	u := userIn(t, cluster.New(t))
	u.write("job.yaml", `
command: echo $STINT_ROLE $STINT_RANK $(id -u) > /tmp/me; cat /tmp/me; sleep 2
roles:
  - {name: main}
  - {name: loader, count: 2, resources: {memory: 100Mi}}
`)
	u.contains(u.stint("run", "-f", "job.yaml"), "[main-0] main 0 0", "[loader-0] loader 1 0", "[loader-1] loader 2 0")
	var listed []job.Status
	u.decode(&listed, "ls")
	u.equal(len(listed), 1)
	u.equal(len(strings.Fields(u.ns.Kubectl(t, "get", "jobs", "-o", "name"))), 2)
	u.stint("rm", listed[0].ID)
	u.eventually(func() string { return "[" + u.ns.Kubectl(t, "get", "jobs,pods,services,secrets", "-o", "name") + "]" }, "[]")
}

func TestLargeCodeNeedsStorageAndIsUploadedOnce(t *testing.T) {
	u := newUser(t, onClaim)
	claim := u.ns.Claim(t, "scratch")
	bare := userIn(t, u.ns)
	bare.folder = u.folder
	weigh := func(size int) string {
		weights := make([]byte, size)
		_, _ = rand.Read(weights)
		u.write("weights.bin", string(weights))
		return fmt.Sprintf("%x  weights.bin\n", sha256.Sum256(weights))
	}
	sum := weigh(4<<20 - 8<<10)
	bare.equal(bare.stint("run", "--", "sha256sum", "weights.bin"), sum)

	sum = weigh(6 << 20)
	bare.contains(bare.fails(job.ExitStint, "run", "--", "true"), "4MiB", "storage")
	u.equal(u.stint("run", "--id", "one", "--", "sha256sum", "weights.bin"), sum)
	bundles, _ := filepath.Glob(filepath.Join(claim, "stint", "bundles", "*.tar.zst"))
	if len(bundles) != 2 {
		t.Fatalf("the claim holds the bundles %q, want the code and its times", bundles)
	}
	code := filepath.Join(claim, "stint", jobdir.Bundle(u.get("one").Code.Digest))
	before, err := os.Stat(code)
	u.check(err)
	u.submit("--hold", "--", "true")
	if after, err := os.Stat(code); err != nil || !os.SameFile(before, after) {
		t.Errorf("the same code was uploaded again (%v)", err)
	}

	u.stint("rm", "one")
	if _, err := os.Stat(filepath.Join(claim, "stint", "jobs", "one")); !os.IsNotExist(err) {
		t.Errorf("the job's files are still on the claim (%v)", err)
	}
	u.eventually(func() string {
		return "[" + u.ns.Kubectl(t, "get", "pods", "-l", "stintml.github.io/part", "-o", "name") + "]"
	}, "[]")
}

func TestAnAgentPartThatWasReplacedIsRefused(t *testing.T) {
	slow(t)
	u := newUser(t)
	u.submit("--hold", "--", "true")
	part := strings.Fields(u.ns.Kubectl(t, "get", "configmaps", "-l", "stintml.github.io/part=agent", "-o", "jsonpath={.items[*].metadata.name}"))[0]
	u.ns.Kubectl(t, "delete", "configmap", part)
	u.ns.Kubectl(t, "create", "configmap", part, "--from-literal=agent-amd64-00=other")
	u.contains(u.fails(job.ExitStint, "run", "--", "true"), part, "does not hold")
}

func TestARotatedLogIsReadWholeFromThePod(t *testing.T) {
	slow(t)
	u := newUser(t)
	const lines = 400_000
	id := u.submit("--", "sh", "-c", fmt.Sprintf("seq %d; %s", lines, untilTold))
	u.says("logs --tail 1 "+id, "ready")
	u.eventually(func() string {
		return fmt.Sprint("has its start: ", strings.Contains(u.ns.Kubectl(t, "logs", "job/"+id, "--limit-bytes=2000"), "\n1\n2\n"))
	}, "has its start: false")
	u.equal(u.get(id).State, job.Running)
	u.equal(strings.Count(u.stint("logs", id), "\n"), lines+1)
}

func TestAnInteractiveJobHasATerminal(t *testing.T) {
	u := newUser(t)
	cmd := u.command("run", "-i", "--", "sh", "-c", `test -t 0 && stty size; printf 'name? '; read name; echo "hello $name"; exit 6`)
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 31, Cols: 97})
	u.check(err)
	defer terminal.Close()
	run := &process{user: u, cmd: cmd}
	go func() { _, _ = io.Copy(&run.stdout, terminal) }()
	run.prints("name? ")
	fmt.Fprint(terminal, "ada\r")
	run.prints("hello ada")
	run.exits(6)
}

func TestAJobMadeByOthersIsFollowedAndCancelled(t *testing.T) {
	t.Parallel()
	u := userIn(t, cluster.New(t))
	create := func(name, script string) {
		u.ns.Apply(t, fmt.Sprintf(`{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": %q}, "spec": {"backoffLimit": 0, "template": {"spec": {
"restartPolicy": "Never", "terminationGracePeriodSeconds": 1, "containers": [{"name": "app", "image": %q, "command": ["sh", "-c", %q]}]}}}}`, name, cluster.Image("busybox"), script))
	}
	create("their.1", "echo one; sleep 1; echo two; exit 9")
	create("server", "echo ready; sleep 600")
	u.equal(u.stint("logs", "-f", "their.1"), "one\ntwo\n")
	u.fails(9, "wait", "their.1")
	u.says("logs server", "ready")
	u.equal(u.stint("exec", "server", "--", "echo", "inside"), "inside\n")
	_, saved, _ := strings.Cut(u.fails(0, "cancel", "server"), "are saved in ")
	saved, _, _ = strings.Cut(saved, "\n")
	logs, err := filepath.Glob(filepath.Join(saved, "main-0.*.log"))
	if len(logs) != 1 {
		t.Fatalf("%q holds the logs %q (%v), want one", saved, logs, err)
	}
	log, err := os.ReadFile(logs[0])
	u.check(err)
	u.equal(string(log), "ready\n")
	u.fails(job.ExitCancelled, "wait", "server")
	u.stint("prune", "--older-than", "0s")
	u.contains(u.stint("ls"), "their.1", "failed", "server", "cancelled")
}

func TestAManifestsClaimOutlivesItsJob(t *testing.T) {
	t.Parallel()
	u := userIn(t, cluster.New(t))
	u.write("job.yaml", fmt.Sprintf(`
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: models}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: train}, spec: {suspend: true, template: {spec: {restartPolicy: Never, containers: [{name: app, image: %q}]}}}}
`, cluster.Image("busybox")))
	u.contains(u.fails(0, "run", "-d", "-f", "job.yaml"), "the claim models stays")
	u.stint("rm", "train")
	u.equal(u.ns.Kubectl(t, "get", "pvc", "models", "-o", "jsonpath={.metadata.name}{.metadata.ownerReferences}{.metadata.deletionTimestamp}"), "models")
	u.contains(u.fails(0, "run", "-d", "-f", "job.yaml"), "the claim models is there from an earlier job")
}
