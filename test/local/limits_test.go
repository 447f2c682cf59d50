package local

import (
	"strings"
	"testing"

	"github.com/stintml/stint/job"
)

const printLimits = `echo "$(ulimit -Sf) $(ulimit -Hf) $(ulimit -Sn) $(ulimit -Hn) $(ulimit -Ss) $(umask) $(nice)"`

// inShell runs a script after a shell's set-up, which ends with the command that is to run it, such as nice.
func (m *machine) inShell(setUp, script string) string {
	m.Helper()
	return m.With("STINT="+m.StintPath(), "PRINT="+printLimits).Exec("sh", "-c", setUp+` sh -ec "$0"`, script).Exits(0).Stdout
}

func TestAJobHasItsSubmittersLimits(t *testing.T) {
	const free, small, polite = "", "ulimit -f 100000; ulimit -n 300; umask 077;", "ulimit -Sn 200; ulimit -Ss 4096; nice -n 5"
	for name, c := range map[string]struct{ first, second string }{
		"a freer shell":                {small + " nice -n 5", free},
		"a tighter shell":              {free, small + " nice -n 5"},
		"freer in one way and tighter": {small, polite},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t, "slots: 1")
			m.inShell(c.first, `"$STINT" run -d -- await go; "$STINT" run -d --id first -- sh -c "$PRINT"`)
			m.inShell(c.second, `"$STINT" run -d --id second --sweep n=1,2 -- sh -c "$PRINT" {{n}}`)
			m.open("go")
			m.Stint("wait", "first", "second")
			for id, shell := range map[string]string{"first": c.first, "second.0": c.second, "second.1": c.second} {
				got := m.Stint("logs", id)
				want := m.inShell(shell, printLimits)
				if got != want || len(m.Get(id).Warnings) > 0 {
					t.Errorf("%s has %q and the warnings %q, want %q", id, got, m.Get(id).Warnings, want)
				}
			}
		})
	}
}

func TestAHeldJobKeepsItsLimits(t *testing.T) {
	m := newMachine(t, "slots: 4")
	m.submit("kept", printLimits, "--hold")
	m.submit("narrowed", printLimits, "--hold")
	m.inShell("ulimit -n 300;", `"$STINT" run -d --id first -- await go; "$STINT" release narrowed; "$STINT" wait narrowed`)
	// Only a privileged process could have raised it again.
	narrowed := m.Get("narrowed")
	if m.Stint("logs", "narrowed") != m.inShell("", printLimits) && !strings.Contains(strings.Join(narrowed.Warnings, ""), "tighter limits than it was submitted with (nofile)") {
		t.Errorf("the warnings are %q", narrowed.Warnings)
	}
	m.Stint("release", "kept")
	m.AwaitState("kept", job.Succeeded)
	got := m.Stint("logs", "kept")
	want := m.inShell("", printLimits)
	if got != want {
		t.Errorf("it has %q, want %q", got, want)
	}
}
