//go:build e2e

package bench

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/link"
)

// roundTrip is that of a link across a continent.
const roundTrip = 50 * time.Millisecond

// farUser reaches Slurm's login node through a slow link. stint, ssh and rsync share one connection that is already open.
type farUser struct {
	*harness.User
	link *link.Link
	// ssh is the command that reaches the host "login".
	ssh []string
	// shared is a folder that the user can write to there, and storage is the target's folder in it.
	shared, storage string
}

// farAway needs the cluster that test/testbed/slurm.sh starts.
func farAway(t *testing.T, roundTrip time.Duration) *farUser {
	cluster := harness.Need(t, "STINT_TEST_SLURM")
	shared, err := os.MkdirTemp(cluster, "shared")
	harness.Check(t, err)
	harness.Check(t, os.Chmod(shared, 0o777))
	t.Cleanup(func() { harness.Check(t, os.RemoveAll(shared)) })
	u := &farUser{
		User: harness.NewUser(t), link: link.New(t, harness.Need(t, "STINT_TEST_SSH_PORT"), roundTrip),
		shared: shared, storage: filepath.Join(shared, "stint"),
	}
	config := u.Write(filepath.Join(u.Home, "ssh-config"), fmt.Sprintf(
		"Port %s\nControlMaster auto\nControlPath %s/socket\nControlPersist 600\nInclude %s/ssh/config\n", u.link.Port, shared, cluster))
	u.ssh = []string{"ssh", "-F", config}
	settings, err := json.Marshal(map[string]any{"default": "hpc", "targets": map[string]any{
		"hpc": map[string]any{"backend": "slurm", "host": "login", "ssh": u.ssh, "storage": u.storage},
	}})
	u.Check(err)
	u.Configure(string(settings))
	u.Export("RSYNC_RSH=" + strings.Join(u.ssh, " "))
	u.Shell(`$RSYNC_RSH login true >/dev/null 2>&1`)
	u.Stint("ls") // sends the agent
	t.Cleanup(func() { u.CancelJobs("hpc") })
	return u
}

// overSSH runs a command on the login node.
func (u *farUser) overSSH(command string) string {
	return u.Must(u.ssh[0], append(u.ssh[1:], "login", command)...)
}
