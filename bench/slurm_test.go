//go:build e2e

package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stintml/stint"
	"github.com/stintml/stint/backend/slurm"
	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
)

func TestSlurm(t *testing.T) {
	if os.Getenv("STINT_TEST_SLURM") == "" {
		t.Fatal("this needs its own cluster: run bench/run.sh slurm")
	}
	t.Run("run", slurmRun)
	t.Run("follow", slurmFollow)
}

func onSlurm(t *testing.T) *harness.User {
	u := harness.NewUser(t)
	u.Configure("default: slurm")
	u.Inherit("SLURM_CONF")
	t.Setenv("HOME", u.Home) // for the SDK, so that no login profile is timed too
	return u
}

func slurmRun(t *testing.T) {
	u := onSlurm(t)
	times := medians(9, runs(u, "stint", "run", "--", "true"), runs(u, "sbatch", "--wait", "--output=/dev/null", "--wrap", "true"))
	atMost(t, 1, times[0], "sbatch --wait", times[1])
}

// slurmFollow counts Slurm's commands while `stint wait` follows jobs that stay in the queue.
func slurmFollow(t *testing.T) {
	const jobs, period = 200, "24s"
	u := onSlurm(t)
	client := u.Client(slurm.Backend())
	var ids []string
	for range jobs {
		j, err := client.Submit(t.Context(), job.Spec{Command: job.Args("true"), NoWorkdir: true, Hold: true}, stint.SubmitOptions{})
		harness.Check(t, err)
		ids = append(ids, j.ID())
	}

	counters := u.Bin
	for _, name := range []string{"sbatch", "squeue", "scontrol", "scancel", "sinfo", "sacct", "srun"} {
		actual, err := exec.LookPath(name)
		u.Check(err)
		u.Program(name, fmt.Sprintf(`echo >>%s/calls; exec %s "$@"`, counters, actual))
	}
	calls := func(ids []string) int {
		harness.Check(t, os.RemoveAll(filepath.Join(counters, "calls")))
		out, _ := u.Command("stint", append([]string{"wait", "--timeout", period}, ids...)...).CombinedOutput() // it times out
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
