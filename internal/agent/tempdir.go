package agent

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// makeTempDir prefers the machine's temporary folders, because sockets and launchers need short, plain
// paths. It will hold scripts, so a folder mounted noexec is the last choice.
func (at *attempt) makeTempDir() (dir string, err error) {
	places := []string{os.TempDir(), "/var/tmp", at.agent.local(at.dir)}
	for _, mustRun := range []bool{true, false} {
		for _, place := range places {
			if mustRun && !runsPrograms(place) {
				continue
			}
			if dir, err = os.MkdirTemp(place, "stint-"); err == nil {
				at.agent.guard.update(func(n *guardState) { n.TempDir = dir })
				at.tempDir = dir
				return dir, nil
			}
		}
	}
	return "", fmt.Errorf("making a temporary folder: %w", err)
}

func runsPrograms(dir string) bool {
	var mount unix.Statfs_t
	return unix.Statfs(dir, &mount) == nil && mount.Flags&noExec == 0
}
