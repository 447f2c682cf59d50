//go:build e2e

package local

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
)

// onSmallDisk mounts a tmpfs on the state folder.
func (m *machine) onSmallDisk(size string) {
	m.Check(os.MkdirAll(m.LocalState(), 0o700))
	if r := m.Exec("mount", "-t", "tmpfs", "-o", "size="+size, "tmpfs", m.LocalState()); r.Code != 0 {
		m.Fatalf("mounting a small disk, which needs root: %s", r.Stderr)
	}
	m.Cleanup(func() {
		m.StopLocalJobs()
		m.Exec("umount", "-l", m.LocalState())
	})
}

func TestE2EAJobThatFillsTheDiskEndsAndCanBeRemoved(t *testing.T) {
	values := make([]string, 1000)
	for i := range values {
		values[i] = strconv.Itoa(i)
	}
	for name, flags := range map[string][]string{"retried": {"--retries", "3"}, "sweep": {"--sweep", "n=" + strings.Join(values, ",")}} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t, "slots: 2")
			m.onSmallDisk("24m")
			m.submit("glutton", "cat /dev/zero >model", flags...)
			m.AwaitState("glutton", job.Failed)
			if why := m.Stint("why", "glutton"); !strings.Contains(why, "the disk is full") {
				t.Errorf("why says:\n%s", why)
			}
			m.killScheduler()
			for _, command := range []string{"ls", "pull glutton", "prune --older-than 1h", "rm -f glutton", "run -- true"} {
				m.Stint(strings.Fields(command)...)
			}
		})
	}
}

// This job takes whatever space is freed, at once.
func TestE2EAJobThatKeepsTheDiskFullCanBeCancelled(t *testing.T) {
	m := newMachine(t, "slots: 2")
	m.onSmallDisk("24m")
	m.submit("glutton", "await go; yes")
	m.submit("bystander", "await full")
	m.submit("next", "true")
	m.AwaitState("bystander", job.Running)
	m.open("go")
	m.Await("a full disk", func() bool { return strings.Contains(m.Stint("why", "next"), "is full") })
	m.open("full")
	m.Stint("wait", "bystander")
	m.killScheduler()
	// More changes than the space that was set aside holds.
	for i := range 150 {
		m.Stint("priority", "next", strconv.Itoa(i))
	}
	m.waitsFor("next", "DiskFull")
	m.Stint("cancel", "glutton")
	m.AwaitState("glutton", job.Cancelled)
	m.WantAttempts("glutton", "Cancelled")
	m.Stint("rm", "-f", "glutton")
	m.Stint("wait", "next")
}
