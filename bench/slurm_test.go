//go:build e2e

package bench

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stintml/stint"
	"github.com/stintml/stint/backend/slurm"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness/testbin"
)

func TestSlurm(t *testing.T) {
	if os.Getenv("STINT_TEST_SLURM") == "" {
		t.Fatal("this needs its own cluster: run bench/run.sh slurm")
	}
	t.Run("run", slurmRun)
	t.Run("follow", slurmFollow)
}

// slurmSandbox has a home with no login profile, which would otherwise be timed too.
func slurmSandbox(t *testing.T) *sandbox {
	s := newSandbox(t, "default: slurm")
	t.Setenv("HOME", t.TempDir())
	return s
}

func slurmRun(t *testing.T) {
	s := slurmSandbox(t)
	times := medians(9, s.runs("stint", "run", "--", "true"), s.runs("sbatch", "--wait", "--output=/dev/null", "--wrap", "true"))
	atMost(t, 1, times[0], "sbatch --wait", times[1])
}

// slurmFollow counts Slurm's commands while `stint wait` follows jobs that stay in the queue.
func slurmFollow(t *testing.T) {
	const jobs, period = 200, "24s"
	s := slurmSandbox(t)
	client, err := stint.New(stint.Options{Home: s.home, BinDir: testbin.Dir(t), Backends: []driver.Backend{slurm.Backend()}})
	check(t, err)
	defer client.Close()
	var ids []string
	for range jobs {
		j, err := client.Submit(t.Context(), job.Spec{Command: job.Args("true"), NoWorkdir: true, Hold: true}, stint.SubmitOptions{})
		check(t, err)
		ids = append(ids, j.ID())
	}

	counters := t.TempDir()
	for _, name := range []string{"sbatch", "squeue", "scontrol", "scancel", "sinfo", "sacct", "srun"} {
		actual, err := exec.LookPath(name)
		script := fmt.Sprintf("#!/bin/sh\necho >>%s/calls\nexec %s \"$@\"\n", counters, actual)
		check(t, errors.Join(err, os.WriteFile(filepath.Join(counters, name), []byte(script), 0o755)))
	}
	s.env = append(s.env, "PATH="+counters+":"+os.Getenv("PATH"))
	calls := func(ids []string) int {
		check(t, os.RemoveAll(filepath.Join(counters, "calls")))
		out, _ := s.command("stint", append([]string{"wait", "--timeout", period}, ids...)...).CombinedOutput() // it times out
		data, err := os.ReadFile(filepath.Join(counters, "calls"))
		if err != nil || !strings.Contains(string(out), period) {
			t.Fatalf("stint wait did not last until its timeout: %v\n%s", err, out)
		}
		return len(data)
	}
	one := calls(ids[:1])
	many := calls(ids)
	report(t, many <= one, "%d calls on Slurm in %s for %d jobs, and %d for one; target: no more", many, period, jobs, one)
}
