//go:build e2e

// Package bench measures stint beside its peers, on the same machine and in the same run. See run.sh.
//
// A target that is missed is reported as missed. Only a benchmark that cannot run fails.
package bench

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint/test/harness/testbin"
)

// timed returns how long one call takes.
func timed(do func()) time.Duration {
	start := time.Now()
	do()
	return time.Since(start)
}

// medians times each contender so many times, after one call to warm up. They
// take turns, so that a change in the machine's load falls on all alike.
func medians(runs int, contenders ...func()) []time.Duration {
	samples := make([][]time.Duration, len(contenders))
	for run := range runs + 1 {
		for i, do := range contenders {
			if took := timed(do); run > 0 {
				samples[i] = append(samples[i], took)
			}
		}
	}
	middles := make([]time.Duration, len(contenders))
	for i, times := range samples {
		slices.Sort(times)
		middles[i] = times[len(times)/2]
	}
	return middles
}

// atMost reports against the target "takes at most limit times as long as peer".
func atMost(t *testing.T, limit float64, ours time.Duration, peer string, theirs time.Duration) {
	ratio := float64(ours) / float64(theirs)
	report(t, ratio <= limit, "%v, %.2f times %s (%v); target: at most %g", rounded(ours), ratio, peer, rounded(theirs), limit)
}

// fasterBy reports against the target "is at least factor times faster than peer".
func fasterBy(t *testing.T, factor float64, ours time.Duration, peer string, theirs time.Duration) {
	ratio := float64(theirs) / float64(ours)
	report(t, ratio >= factor, "%v, %.1f times faster than %s (%v); target: at least %g", rounded(ours), ratio, peer, rounded(theirs), factor)
}

// report gives the result against any other target.
func report(t *testing.T, met bool, format string, args ...any) {
	verdict := "MISSED"
	if met {
		verdict = "met"
	}
	write(t, verdict, fmt.Sprintf(format, args...))
}

// note gives a figure that has no target.
func note(t *testing.T, format string, args ...any) { write(t, "", fmt.Sprintf(format, args...)) }

func write(t *testing.T, verdict, text string) {
	line := fmt.Sprintf("%-6s  %-24s  %s\n", verdict, strings.ToLower(strings.TrimPrefix(t.Name(), "Test")), text)
	fmt.Print(line)
	if path := os.Getenv("STINT_BENCH_REPORT"); path != "" {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
		check(t, err)
		defer file.Close()
		_, err = file.WriteString(line)
		check(t, err)
	}
}

// rounded keeps three digits.
func rounded(d time.Duration) time.Duration {
	unit := time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sandbox runs programs in a folder and with a STINT_HOME of its own.
type sandbox struct {
	t *testing.T
	// dir is the working directory, which starts empty.
	dir, home string
	// env is added to this process's environment.
	env []string
}

// newSandbox takes the text of config.yaml, which may be empty.
func newSandbox(t *testing.T, config string) *sandbox {
	s := &sandbox{t: t, dir: t.TempDir(), home: t.TempDir()}
	s.env = []string{"STINT_HOME=" + s.home}
	if config != "" {
		check(t, os.WriteFile(filepath.Join(s.home, "config.yaml"), []byte(config), 0o600))
	}
	return s
}

// command prepares a program. "stint" is the one that was built.
func (s *sandbox) command(program string, args ...string) *exec.Cmd {
	if program == "stint" {
		program = filepath.Join(testbin.Dir(s.t), program)
	}
	cmd := exec.Command(program, args...)
	cmd.Dir = s.dir
	cmd.Env = append(os.Environ(), s.env...)
	return cmd
}

// run returns a program's standard output, trimmed. It must succeed.
func (s *sandbox) run(program string, args ...string) string {
	s.t.Helper()
	cmd := s.command(program, args...)
	var stdout, stderr bytes.Buffer
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	if err := cmd.Run(); err != nil {
		s.t.Fatalf("%s: %v\n%s%s", cmd, err, &stdout, &stderr)
	}
	return strings.TrimSpace(stdout.String())
}

// runs returns a contender for [medians].
func (s *sandbox) runs(program string, args ...string) func() {
	return func() { s.run(program, args...) }
}

// eventually waits for a condition.
func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}
