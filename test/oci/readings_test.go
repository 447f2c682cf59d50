//go:build e2e

package oci_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/oci/standin"
)

// These tests run the stand-in under each reading of what Oracle does not document.
// Their jobs have random IDs, because all nodes share one network, in which an agent's socket is named after its job.

func eachReading(t *testing.T, test func(*user)) {
	t.Parallel()
	for name, options := range map[string]standin.Options{"helpful": {}, "harsh": harsh} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newUserWith(t, true, options))
		})
	}
}

func TestFilesWrittenLastArrive(t *testing.T) { eachReading(t, writeLast) }

func TestACancelledJobSaves(t *testing.T) { eachReading(t, cancelAndSave) }

func TestARealRcloneMountSlowly(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(*user){"files": writeLast, "cancel": cancelAndSave} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newUserWith(t, true, standin.Options{Mounts: standin.Rclone, CancelKills: true}))
		})
	}
}

func TestWithNoPrincipalTheMountGetsTimeSlowly(t *testing.T) {
	t.Parallel()
	for name, mounts := range map[string]standin.Mounts{"write-back": standin.WriteBack, "rclone": standin.Rclone} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := newUserWith(t, true, standin.Options{Mounts: mounts, NoPrincipal: true})
			writeLast(u)
			u.Contains(u.Stint("get", "last"), "went through a mount", "OCI_RESOURCE_PRINCIPAL_VERSION")
		})
	}
}

// writeLast runs a job that writes to every kind of place and exits at once.
func writeLast(u *user) {
	id := naming.NewID()
	u.Write("job.yaml", `
command: echo "the end"; mkdir ads; for f in model ads/report $STINT_CHECKPOINT_DIR/step /mnt/scratch/own; do echo kept > $f; done
output: oci://data@space/out
oci:
  outputDir: ads
  outputUri: oci://data@space/ads
  mounts: [{source: "oci://jobs@space/scratch", dest: scratch}]
`)
	u.Write("secret.env", "TOKEN=hunter2")
	u.Contains(u.Stint("run", "--name", "last", "--id", id, "-f", "job.yaml", "--secret-file", "secret.env"), "the end")
	u.Stint("pull", "last", "--checkpoint", "--to", "saved")
	data := u.cloud.BucketDir(standin.DataBucket)
	for _, file := range []string{"stint-out/" + id + "/model", "saved/step", data + "/out/model", data + "/ads/report", filepath.Join(u.cloud.BucketDir(standin.Bucket), "scratch/own")} {
		u.Contains(u.Read(file), "kept")
	}
	if u.cloud.AnyVersionHolds("hunter2") {
		u.Errorf("an old version of the secrets is left")
	}
}

// cancelAndSave also shows that the log of a job that never stops printing can be read while it runs.
func cancelAndSave(u *user) {
	id := naming.NewID()
	u.Stint("run", "-d", "--id", id, "--no-workdir", "--nodes", "2", "--", "sh", "-c",
		`trap 'sleep 1; echo saved > model$STINT_RANK; exit' TERM; while :; do echo "step of $STINT_RANK"; sleep 0.2; done`)
	u.AwaitLog(id, "step of 0", 1)
	u.AwaitLog(id, "step of 1", 1)
	u.Stint("cancel", id)
	u.AwaitState(id, job.Cancelled)
	u.Stint("pull", id, "--to", "out")
	if found := u.Must("grep", "-rl", "saved", "out"); !strings.Contains(found, "model0") || !strings.Contains(found, "model1") {
		u.Errorf("the ranks saved only %q", found)
	}
}
