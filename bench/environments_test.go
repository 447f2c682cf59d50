//go:build e2e

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/mirror"
)

func TestEnvironments(t *testing.T) {
	t.Run("warm", environmentsWarm)
	t.Run("cold", environmentsCold)
}

// lockedProject returns a user with a uv project. Its packages come from a mirror on
// this machine, so that the network's speed neither hides stint's cost nor adds noise.
func lockedProject(t *testing.T) (*harness.User, *mirror.Mirror) {
	index := mirror.Start(t, "127.0.0.1", "")
	u := harness.NewUser(t)
	u.CopyIn("bench/testdata/science")
	u.Write("pyproject.toml", u.Read("pyproject.toml")+fmt.Sprintf("\n[[tool.uv.index]]\nurl = %q\ndefault = true\n", index.Index))
	u.Export("UV_PYTHON_DOWNLOADS=never")
	u.Must("uv", "lock")
	return u, index
}

func environmentsWarm(t *testing.T) {
	u, _ := lockedProject(t)
	u.Stint("run", "--deps", "uv.lock", "--", "python3", "-c", "import science, sklearn, transformers")
	for _, command := range [][]string{{"true"}, {"python3", "-c", "pass"}} {
		times := medians(31,
			runs(u, "stint", append([]string{"run", "--deps", "uv.lock", "--"}, command...)...),
			runs(u, "stint", append([]string{"run", "--"}, command...)...),
		)
		added := times[0] - times[1]
		report(t, added <= 100*time.Millisecond, "--deps adds %v to `%s` (%v, and %v without); target: at most 100ms",
			added.Round(100*time.Microsecond), strings.Join(command, " "), rounded(times[0]), rounded(times[1]))
	}
}

func environmentsCold(t *testing.T) {
	author, index := lockedProject(t)
	// Each round is a new user, who has no cache of stint's or uv's, in a new copy of the project.
	fromNothing := func(program string, args ...string) func() time.Duration {
		return func() time.Duration {
			u := harness.NewUser(t).With("UV_PYTHON_DOWNLOADS=never")
			u.Check(os.CopyFS(u.Project, os.DirFS(author.Project)))
			u.Stint("run", "--", "true") // the first job makes the local queue's database, which is no part of a build
			const wheel = `^GET .*/scipy-[^/]*\.whl$`
			before := len(index.Requests(wheel))
			syscall.Sync()
			took := timed(runs(u, program, args...))
			if len(index.Requests(wheel)) == before {
				t.Fatalf("%s did not download the packages", program)
			}
			u.StopLocalJobs()
			// An environment takes half a gigabyte.
			u.Must("rm", "-rf", filepath.Join(u.Home, ".cache"), u.Path(".venv"), filepath.Join(u.StintHome, "cache"))
			return took
		}
	}
	times := measuredMedians(11, fromNothing("stint", "run", "--deps", "uv.lock", "--", "true"), fromNothing("uv", "sync"))
	atMost(t, 1.2, times[0], "uv sync", times[1])
}
