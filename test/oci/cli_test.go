//go:build e2e

package oci_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stintml/stint/test/oci/standin"
)

func TestRolesOnDifferentShapesWithMounts(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]standin.Options{"in order": {}, "last group first": {Ranks: standin.LastGroupFirst}, "each from zero": harsh} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			runRoles(t, newUserWith(t, true, options))
		})
	}
}

func runRoles(t *testing.T, u *user) {
	t.Helper()
	data := u.cloud.BucketDir(standin.DataBucket)
	u.Write(filepath.Join(data, "sets/a/x.txt"), "folder")
	u.Write(filepath.Join(data, "sets/y.txt"), "object")
	u.Write(filepath.Join(u.cloud.BucketDir(standin.Bucket), "shared/z.txt"), "mount")
	u.Write("job.yaml", `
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
	log := u.Stint("run", "-f", "job.yaml")
	u.Contains(log, "[main-0] main 0 chief folderobjectmount", "[worker-0] worker 1 hand", "[worker-1] worker 2 hand", "[ps-0] ps 3 server")
	u.Contains(u.cloud.Visible(), `"name":"worker","replicas":2`)
	u.Contains(u.Read(filepath.Join(data, "out/made.txt")), "0")
}

func TestAFurtherRunByOCID(t *testing.T) {
	t.Parallel()
	u := newUser(t, true)
	u.Write("say.sh", `echo "$WORD $*"`)
	first := u.Stint("run", "-e", "WORD=one", "--", "say.sh", "a")
	jobs, _ := u.cloud.Live()
	u.Write("say.sh", "echo changed")
	second := u.Stint("run", "--set", "oci.job="+jobs[0], "-e", "WORD=two")
	if first+second != "one a\ntwo a\n" {
		t.Errorf("the runs printed %q and %q", first, second)
	}
	u.Stint("rm", jobs[0])
	if left := u.Stint("ls", "-o", "json"); strings.TrimSpace(left) != "[]" {
		t.Errorf("there is still %s", left)
	}
	u.Stint("prune", "--older-than", "0s")
	if files := u.Must("find", u.cloud.BucketDir(standin.Bucket), "-type", "f"); files != "" {
		t.Errorf("the bucket still holds:\n%s", files)
	}
}

// Oracle's Python SDK shows that the stand-in speaks the real protocol. The run that it leaves is one that stint did not start.
func TestThePythonSDKAndStintSeeTheSameService(t *testing.T) {
	t.Parallel()
	u := newUser(t, true)
	ids := strings.Fields(u.python("sdk_check.py"))
	definition := ids[0]
	run := ids[1]
	listing := u.Stint("ls", "-o", "json")
	u.Contains(listing, run, `"exitCode": 3`, `"foreign": true`)
	log := u.Stint("logs", run)
	u.Contains(log, "hello from the run: a b\n")
	u.Stint("run", "-d", "--id", "further", "--set", "oci.job="+definition, "-e", "WHO=stint", "--", "c  d")
	u.Fails(3, "wait", "further")
	log = u.Stint("logs", "further")
	u.Contains(log, "hello from stint: c  d\n")
	u.Stint("rm", definition)
	if jobs, runs := u.cloud.Live(); len(jobs)+len(runs) > 0 {
		t.Errorf("there are still %v and %v", jobs, runs)
	}
}
