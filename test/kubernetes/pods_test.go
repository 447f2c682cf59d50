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
	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/cluster"
)

func TestLargeCodeNeedsStorageAndIsUploadedOnce(t *testing.T) {
	u := newUser(t, onClaim)
	claim := u.ns.Claim(t, "scratch")
	bare := userIn(t, u.ns)
	bare.Project = u.Project
	weigh := func(size int) string {
		weights := make([]byte, size)
		_, _ = rand.Read(weights)
		u.Write("weights.bin", string(weights))
		return fmt.Sprintf("%x  weights.bin\n", sha256.Sum256(weights))
	}
	sum := weigh(4<<20 - 8<<10)
	bare.Equal(bare.Stint("run", "--", "sha256sum", "weights.bin"), sum)

	sum = weigh(6 << 20)
	bare.Contains(bare.Fails(job.ExitStint, "run", "--", "true"), "4MiB", "storage")
	u.Equal(u.Stint("run", "--id", "one", "--", "sha256sum", "weights.bin"), sum)
	bundles, _ := filepath.Glob(filepath.Join(claim, "stint", "bundles", "*.tar.zst"))
	if len(bundles) != 2 {
		t.Fatalf("the claim holds the bundles %q, want the code and its times", bundles)
	}
	code := filepath.Join(claim, "stint", jobdir.Bundle(u.Get("one").Code.Digest))
	before, err := os.Stat(code)
	u.Check(err)
	u.submit("--hold", "--", "true")
	if after, err := os.Stat(code); err != nil || !os.SameFile(before, after) {
		t.Errorf("the same code was uploaded again (%v)", err)
	}

	u.Stint("rm", "one")
	if _, err := os.Stat(filepath.Join(claim, "stint", "jobs", "one")); !os.IsNotExist(err) {
		t.Errorf("the job's files are still on the claim (%v)", err)
	}
	u.ns.AwaitCount(t, 0, "pods", "-l", "stintml.github.io/part")
}

func TestARotatedLogIsReadWholeFromThePod(t *testing.T) {
	harness.Slow(t)
	u := newUser(t)
	const lines = 400_000
	id := u.submit("--", "sh", "-c", fmt.Sprintf("seq %d; %s", lines, untilTold))
	u.Says("logs --tail 1 "+id, "ready")
	u.Await("the node to rotate the log", func() bool {
		return !strings.Contains(u.ns.Kubectl(t, "logs", "job/"+id, "--limit-bytes=2000"), "\n1\n2\n")
	})
	u.Equal(u.Get(id).State, job.Running)
	u.Equal(strings.Count(u.Stint("logs", id), "\n"), lines+1)
}

func TestAnInteractiveJobHasATerminal(t *testing.T) {
	u := newUser(t)
	cmd := u.Command("stint", "run", "-i", "--", "sh", "-c", `test -t 0 && stty size; printf 'name? '; read name; echo "hello $name"; exit 6`)
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 31, Cols: 97})
	u.Check(err)
	defer terminal.Close()
	var screen harness.Buffer
	go func() { _, _ = io.Copy(&screen, terminal) }()
	u.AwaitText(screen.String, "name? ")
	fmt.Fprint(terminal, "ada\r")
	u.AwaitText(screen.String, "hello ada")
	_ = cmd.Wait()
	if code := cmd.ProcessState.ExitCode(); code != 6 {
		t.Errorf("stint exited with %d, not 6:\n%s", code, screen.String())
	}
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
	u.Equal(u.Stint("logs", "-f", "their.1"), "one\ntwo\n")
	u.Fails(9, "wait", "their.1")
	u.Says("logs server", "ready")
	u.Equal(u.Stint("exec", "server", "--", "echo", "inside"), "inside\n")
	_, saved, _ := strings.Cut(u.Fails(0, "cancel", "server"), "are saved in ")
	saved, _, _ = strings.Cut(saved, "\n")
	logs, err := filepath.Glob(filepath.Join(saved, "main-0.*.log"))
	if len(logs) != 1 {
		t.Fatalf("%q holds the logs %q (%v), want one", saved, logs, err)
	}
	log, err := os.ReadFile(logs[0])
	u.Check(err)
	u.Equal(string(log), "ready\n")
	u.Fails(job.ExitCancelled, "wait", "server")
	u.Stint("prune", "--older-than", "0s")
	u.Contains(u.Stint("ls"), "their.1", "failed", "server", "cancelled")
}
