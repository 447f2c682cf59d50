package harness

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/stintml/stint/internal/process/proc"
	"github.com/stintml/stint/job"
)

// LocalState returns a path in the state folder of the target named local.
func (u *User) LocalState(names ...string) string {
	return filepath.Join(u.StintHome, "targets", "local", filepath.Join(names...))
}

// Scheduler returns the process that schedules the jobs of the target named local, if one is running.
func (u *User) Scheduler() (proc.ID, bool) { return scheduler(u.LocalState()) }

func scheduler(state string) (proc.ID, bool) {
	lock, _ := os.ReadFile(filepath.Join(state, "scheduler", "lock"))
	var pid int
	if _, err := fmt.Sscan(string(lock), &pid); err != nil {
		return proc.ID{}, false
	}
	id, err := proc.Identify(pid)
	if err != nil {
		return proc.ID{}, false
	}
	// The number may have passed to another program.
	arguments, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	if err != nil {
		arguments, _ = exec.Command("ps", "-ww", "-o", "args=", "-p", strconv.Itoa(pid)).Output()
	}
	return id, id.Alive() && strings.Contains(string(arguments), state)
}

// StopLocalJobs ends the jobs and then the scheduler of each local target, so that nothing writes while the
// test's folders are removed. It runs by itself when the test ends.
func (u *User) StopLocalJobs() {
	databases, _ := filepath.Glob(filepath.Join(u.StintHome, "targets", "*", "stint.db"))
	for _, database := range databases {
		state := filepath.Dir(database)
		u.CancelJobs(filepath.Base(state))
		if log, _ := os.ReadFile(filepath.Join(state, "scheduler", "log")); len(log) > 0 {
			u.Logf("the scheduler's log:\n%s", log)
		}
		id, found := scheduler(state)
		// A scheduler leaves when its folder is gone.
		u.Eventually(func() error { return os.RemoveAll(filepath.Join(state, "scheduler")) })
		u.Await("the scheduler to leave", func() bool { return !found || !id.Alive() })
	}
}

// CancelJobs ends every job on a target. It ignores failures, since a test may have damaged the target on purpose.
func (u *User) CancelJobs(target string) {
	listed := u.Try("ls", "--on", target, "--state", "held,queued,starting,running", "--limit", "0", "-o", "json")
	var jobs []job.Status
	_ = json.Unmarshal([]byte(listed.Stdout), &jobs)
	if len(jobs) == 0 {
		return
	}
	args := []string{"--on", target}
	for _, status := range jobs {
		args = append(args, status.ID)
	}
	u.Try(append([]string{"cancel"}, args...)...)
	u.Try(append([]string{"wait"}, args...)...)
}
