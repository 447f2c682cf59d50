//go:build e2e

package slurm

import (
	"path/filepath"
	"testing"

	"github.com/stintml/stint/job"
)

// The batch step cannot even record that it began, so only its exit code tells of the cause.
func TestStorageFillsWhileAJobWaits(t *testing.T) {
	t.Parallel()
	disk := sharedFolder(t)
	u := newUser(t, map[string]any{"storage": filepath.Join(disk, "stint")})
	u.Must("mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", disk)
	t.Cleanup(func() { u.Exec("umount", "--lazy", disk) })
	id := u.submit("--hold", "--", "true")
	u.Exec("cp", "/dev/zero", filepath.Join(disk, "filler")) // it fails when the disk is full
	u.Stint("release", id)
	u.Fails(job.ExitStint, "wait", id)
	u.Says("why "+id, "the target's storage was full", "cause: the disk is full")
}
