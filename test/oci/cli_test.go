//go:build e2e

package oci_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stintml/stint/test/harness/testbin"
	"github.com/stintml/stint/test/oci/standin"
)

func TestPyTorchTrainsOnTwoNodes(t *testing.T) {
	t.Parallel()
	u := newUser(t, true)
	example := filepath.Join(testbin.Root(t), "examples", "pytorch")
	log, notes := u.stint(0, "run", "--id", "digits", "-f", filepath.Join(example, "job.yaml"), "--workdir", example,
		"--framework", "pytorch", "--nodes", "2", "--conda", "oci://jobs@space/packs/torch")
	u.wantIn(log, "world=2")
	u.wantIn(notes, "30 days")
	if !regexp.MustCompile(`test_accuracy=0\.9`).MatchString(log) {
		t.Errorf("it did not learn:\n%s", log)
	}
	if model := u.read("stint-out/digits/model.pt"); !strings.HasPrefix(model, "PK") {
		t.Errorf("model.pt starts with %.10q", model)
	}
}

func TestRolesOnDifferentShapesWithMounts(t *testing.T) {
	t.Parallel()
	u := newUser(t, true)
	data := u.cloud.BucketDir(standin.DataBucket)
	u.write(filepath.Join(data, "sets/a/x.txt"), "folder")
	u.write(filepath.Join(data, "sets/y.txt"), "object")
	u.write(filepath.Join(u.cloud.BucketDir(standin.Bucket), "shared/z.txt"), "mount")
	u.write("job.yaml", `
image: `+image+`
command: echo "$STINT_ROLE $STINT_RANK $WHO $(cat a/x.txt y.txt /mnt/shared/z.txt)"; echo $STINT_RANK > made.txt; sleep 3
inputs: ["oci://data@space/sets/a", "oci://data@space/sets/y.txt"]
output: oci://data@space/out
roles:
  main: {env: {WHO: chief}}
  worker: {count: 2, env: {WHO: hand}, resources: {cpus: 2}}
  ps: {env: {WHO: server}}
oci: {mounts: [{source: "oci://jobs@space/shared", dest: shared}]}
`)
	log, _ := u.stint(0, "run", "-f", "job.yaml")
	u.wantIn(log, "[main-0] main 0 chief folderobjectmount", "[worker-0] worker 1 hand", "[worker-1] worker 2 hand", "[ps-0] ps 3 server")
	u.wantIn(u.cloud.Visible(), `"name":"worker","replicas":2`)
	u.wantIn(u.read(filepath.Join(data, "out/made.txt")), "0")
}

func TestALostNodeLeavesItsResultsSoFar(t *testing.T) {
	t.Parallel()
	u := newUser(t, true)
	u.stint(0, "run", "-d", "--id", "lost", "--no-workdir", "--", "sh", "-c", "echo early > model; sleep 600")
	u.await("the result of the running job", func() bool {
		u.stint(0, "pull", "lost", "--to", "running")
		_, err := os.Stat(u.path("running/model"))
		return err == nil
	})
	_, runs := u.cloud.Live()
	u.cloud.LoseNodes(runs[0])
	u.stint(125, "wait", "lost")
	status, _ := u.stint(0, "get", "lost", "-o", "json")
	u.wantIn(status, `"reason": "Lost"`)
	u.stint(0, "pull", "lost", "--to", "ended")
	u.wantIn(u.read("ended/model"), "early")
}

func TestSecretsLeaveTheBucketOnceTheyAreRead(t *testing.T) {
	t.Parallel()
	u := newUser(t, true)
	u.write("secret.env", "TOKEN=hunter2")
	u.stint(0, "run", "-d", "--id", "sweep", "--no-workdir", "--secret-file", "secret.env", "--nodes", "2", "--sweep", "n=1,2",
		"--", "sh", "-c", `echo "$STINT_RANK has ${#TOKEN}"; sleep 600`)
	for _, trial := range []string{"sweep.0", "sweep.1"} {
		u.awaitOutput(trial, "0 has 7")
		u.awaitOutput(trial, "1 has 7")
	}
	u.exec(1, "grep", "-r", "hunter2", u.cloud.BucketDir(standin.Bucket))
	u.stint(0, "cancel", "sweep")

	// These are never read.
	u.stint(125, "run", "--on", "unlogged", "--no-workdir", "--secret-file", "secret.env", "--sweep", "n=1,2", "--set", "oci.conda=no_such_pack", "--", "true")
	u.exec(1, "grep", "-r", "hunter2", u.cloud.BucketDir(standin.Bucket))
}

func TestAFurtherRunByOCID(t *testing.T) {
	t.Parallel()
	u := newUser(t, true)
	u.write("say.sh", `echo "$WORD $*"`)
	first, _ := u.stint(0, "run", "-e", "WORD=one", "--", "say.sh", "a")
	jobs, _ := u.cloud.Live()
	u.write("say.sh", "echo changed")
	second, _ := u.stint(0, "run", "--set", "oci.job="+jobs[0], "-e", "WORD=two")
	if first+second != "one a\ntwo a\n" {
		t.Errorf("the runs printed %q and %q", first, second)
	}
	u.stint(0, "rm", jobs[0])
	if left, _ := u.stint(0, "ls", "-o", "json"); strings.TrimSpace(left) != "[]" {
		t.Errorf("there is still %s", left)
	}
	u.stint(0, "prune", "--older-than", "0s")
	if files, _ := u.exec(0, "find", u.cloud.BucketDir(standin.Bucket), "-type", "f"); files != "" {
		t.Errorf("the bucket still holds:\n%s", files)
	}
}

func TestTheStarterAndTheProbe(t *testing.T) {
	t.Parallel()
	u := newUser(t, true)
	u.stint(0, "init", "oci")
	log, _ := u.stint(0, "run", "-f", "job.yaml")
	u.wantIn(log, "weight=3.00")
	report, _ := u.stint(0, "doctor", "--on", "oracle", "--probe")
	u.wantIn(report, "VM.GPU.A10.1", "two nodes reached each other", "a file that the job wrote came back")
	_, notes := u.stint(125, "run", "--on", "unlogged", "--set", "oci.conda=no_such_pack", "--", "true")
	u.wantIn(notes, "failed to fetch no_such_pack")
}

// Oracle's Python SDK shows that the stand-in speaks the real protocol. The run that it leaves is one that stint did not start.
func TestThePythonSDKAndStintSeeTheSameService(t *testing.T) {
	t.Parallel()
	u := newUser(t, true)
	ids := strings.Fields(u.python("sdk_check.py"))
	definition := ids[0]
	run := ids[1]
	listing, _ := u.stint(0, "ls", "-o", "json")
	u.wantIn(listing, run, `"exitCode": 3`, `"foreign": true`)
	log, _ := u.stint(0, "logs", run)
	u.wantIn(log, "hello from the run: a b\n")
	u.stint(0, "run", "-d", "--id", "further", "--set", "oci.job="+definition, "-e", "WHO=stint", "--", "c  d")
	u.stint(3, "wait", "further")
	log, _ = u.stint(0, "logs", "further")
	u.wantIn(log, "hello from stint: c  d\n")
	u.stint(0, "rm", definition)
	if jobs, runs := u.cloud.Live(); len(jobs)+len(runs) > 0 {
		t.Errorf("there are still %v and %v", jobs, runs)
	}
}
