//go:build e2e

package slurm

import (
	"os"
	"strings"
	"testing"
)

// Each job leaves 24 MB. A pull that started again after three quarters would take 42 MB.
// connectsOnce is an ssh that hangs the second time, and then leaves the file $HOME/waiting.
const connectsOnce = `case " $* " in *" -G "*) ;; *) mkdir "$HOME/once" 2>/dev/null || { touch "$HOME/waiting"; exec cat 3>&1 >/dev/null; } ;; esac; exec /usr/bin/ssh "$@"`

func TestAPullGoesOnAfterACutOrAKill(t *testing.T) {
	const size = 24_000_000
	for name, script := range map[string]string{
		"small": "head -c 24000000 /dev/urandom | split -b 24000",
		"large": "head -c 24000000 /dev/urandom >model",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u, l := overLink(t)
			id := u.submit("--no-workdir", "--", "sh", "-c", script+"; pwd")
			u.Stint("wait", id)
			results := strings.TrimSpace(u.Stint("logs", id))

			before := l.Received.Load()
			l.CutAfterReceiving(size * 3 / 4)
			u.Stint("pull", id, "--to", "cut")
			u.Must("diff", "-r", results, "cut")
			if received := l.Received.Load() - before; l.Connections.Load() != 2 || received > size*3/2 {
				t.Errorf("%d bytes were received for %d, in %d connections", received, size, l.Connections.Load())
			}

			// The second ssh never connects, so the pull waits to be killed.
			u.Program("ssh", connectsOnce)
			before = l.Received.Load()
			l.CutAfterReceiving(size * 3 / 4)
			pull := u.Background("pull", id, "--to", "killed")
			pull.Await("the cut", func() bool { return u.Exists(u.Home, "waiting") })
			u.Check(pull.Cmd.Process.Kill())
			pull.Wait()
			u.Exec("diff", "-rq", results, "killed").Exits(1).Omits("differ")
			u.Check(os.Remove(u.Path(u.Bin, "ssh")))
			u.Stint("pull", id, "--to", "killed")
			u.Must("diff", "-r", results, "killed")
			if received := l.Received.Load() - before; received > size*3/2 {
				t.Errorf("%d bytes were received for %d", received, size)
			}
		})
	}
}
