//go:build e2e

package slurm

import (
	"strings"
	"testing"
)

func TestASweepShowsThatItsNotificationFailed(t *testing.T) {
	t.Parallel()
	u := direct(t)
	id := u.submit("--sweep", "n=0,1", "--notify", "exit 3", "--", "echo", "{{n}}")
	eventually(t, "the warning", func() bool { return strings.Contains(u.stint("get", id), "the notify command failed") })
}
