package proc

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// start returns once the script has printed a line.
func start(t *testing.T, token, script string, args ...string) (*exec.Cmd, ID) {
	cmd := exec.CommandContext(t.Context(), "sh", append([]string{"-c", script}, args...)...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), TokenVariable + "=" + token}
	out, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = KillWithToken(context.Background(), token)
		_ = cmd.Wait()
	})
	_, _ = bufio.NewReader(out).ReadString('\n')
	id, err := Identify(cmd.Process.Pid)
	if err != nil {
		t.Fatal(err)
	}
	return cmd, id
}

func TestIdentityIsMoreThanTheNumber(t *testing.T) {
	cmd, id := start(t, rand.Text(), "echo; exec sleep 600")
	for _, other := range []ID{{id.PID, id.Start + 1, id.Boot}, {id.PID, id.Start, "an earlier boot"}, {}} {
		if err := other.Signal(syscall.SIGKILL); other.Alive() || !errors.Is(err, os.ErrProcessDone) {
			t.Errorf("%+v passes for %+v: %v", other, id, err)
		}
	}
	briefly, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if err := id.Wait(briefly); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("waiting for a running process: %v", err)
	}
	time.AfterFunc(10*time.Millisecond, func() { _ = id.Signal(syscall.SIGKILL) })
	if err := id.Wait(t.Context()); err != nil || id.Alive() {
		t.Errorf("a process that awaits its parent has ended: %v", err)
	}
	_ = cmd.Wait()
	if _, err := Identify(id.PID); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a process that is gone: %v", err)
	}
}

func TestKillBearingFindsOrphansAndTheirChildren(t *testing.T) {
	token := rand.Text()
	_, bystander := start(t, token+"2", "echo; exec sleep 600")
	_, shell := start(t, token, `(sleep 600 &); env -i sh -c 'echo; sleep 600; :' & wait`)
	found := WithToken(token)
	if len(found) < 3 || len(Descendants(shell.PID)) == 0 {
		t.Fatalf("found %+v", found)
	}
	if err := KillWithToken(t.Context(), token); err != nil {
		t.Fatal(err)
	}
	for _, p := range found {
		if p.ID().Alive() {
			t.Errorf("%+v is left", p)
		}
	}
	if !bystander.Alive() {
		t.Error("a process with another token was killed")
	}
}

func TestNoProcessActsOnAnothersKilling(t *testing.T) {
	// One line of each pair would take a cut input for whole, the other a killed step for done.
	const pairs = `for i in 1 2 3 4 5 6 7 8; do
  sleep 600 | { read -r line; echo reader >> "$0"; } &
  { sleep 600; echo parent >> "$0"; } &
done; echo; wait`
	for name, script := range map[string]string{
		"in one group": pairs,
		// The death of this shell orphans its jobs' groups, which the kernel then hangs up on and continues.
		"under job control": `exec bash -c 'set -m; trap "" HUP; ` + pairs + `' "$0"`,
	} {
		witness := filepath.Join(t.TempDir(), "witness")
		for range 5 {
			token := rand.Text()
			_, shell := start(t, token, script, witness)
			for len(Descendants(shell.PID)) < 32 {
				time.Sleep(time.Millisecond)
			}
			if err := KillWithToken(t.Context(), token); err != nil {
				t.Fatal(err)
			}
		}
		if said, _ := os.ReadFile(witness); len(said) > 0 {
			t.Errorf("%s, these went on: %s", name, strings.Fields(string(said)))
		}
	}
}
