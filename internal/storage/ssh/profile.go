package ssh

import (
	"fmt"
	"strings"
	"time"

	"github.com/stintml/stint/internal/storage/remote"
	"github.com/stintml/stint/job"
)

const (
	// slowProfile is when the user is told that their profile is what stint waits for. A busy login node may need much longer.
	slowProfile    = 10 * time.Second
	profileTimeout = 2 * time.Minute

	profileAdvice = "in ~/.bash_profile and ~/.bashrc there, put what needs a terminal inside `if [ -t 0 ]; then ... fi`"
)

// awaitProfile returns the rest of the first line that [handshake] prints. It does not hurry the login, where the user may be typing.
func (h *Host) awaitProfile(ssh *process) (string, error) {
	// The shell's marker is missing if ~/.bashrc has replaced the shell.
	for {
		line, err := remote.ReadMarked(ssh.output, "stint-")
		if rest, isLogin := strings.CutPrefix(line, "login "); isLogin || err != nil {
			return rest, err
		}
		if "stint-"+line == shellMarker {
			break
		}
	}
	slow := time.AfterFunc(slowProfile, func() {
		h.Notify(fmt.Sprintf("waiting for your login profile on %s, which is slow or asks for input (%s)", h.Name, profileAdvice))
	})
	defer slow.Stop()
	tooSlow := time.AfterFunc(profileTimeout, ssh.kill)
	line, err := remote.ReadMarked(ssh.output, "stint-login ")
	if !tooSlow.Stop() {
		return "", job.Errorf(job.ErrInvalid, "your login profile on %s did not finish in %s (%s)", h.Name, job.Duration(profileTimeout), profileAdvice)
	}
	return line, err
}
