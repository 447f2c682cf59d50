package stint_test

import (
	"strings"
	"testing"

	"github.com/stintml/stint/test/harness"
)

func TestWhichJobsGetAnEnvironment(t *testing.T) {
	u := harness.NewUser(t)
	u.Configure(`targets:
  hpc: {backend: slurm, host: login, container: apptainer}
  lab: {backend: slurm, host: login, defaults: {deps: auto}}
`)
	u.Write("uv.lock", "")
	u.Write("bare/.git/HEAD", "")
	u.Write("env/pyvenv.cfg", "")
	u.Program("uv", "exit 0")
	u.Program("sbatch", "exit 1")
	active := u.With("VIRTUAL_ENV=" + u.Path("env"))
	for _, c := range []struct {
		user  *harness.User
		flags string
		want  bool
	}{
		{u, "--on hpc -- python", true},
		{u, "--on hpc --deps none -- python", false},
		{u, "--on hpc --image a -- python", false},
		{u, "--on hpc --image a --deps auto -- python", true},
		{u, "--on hpc --image a -- uv run python", true},
		{u, "--on hpc --conda a -- python", false},
		{u, "--on hpc --setup a -- python", false},
		{u, "--on hpc --setup a -- uv run python", true},
		{u, "--on hpc --setup install-uv -- uv run python", false},
		{u, "--on hpc --no-workdir -- python", false},
		{u, "--on lab --setup a -- python", true},
		{u, "--on lab --workdir bare -- python", false},
		{active, "--on hpc -- python", true},
		{u, "--on slurm -- python", true},
		{active, "--on slurm -- python", false},
		{u, "--on local -- python", false},
		{u, "--on local -- uv run python", true},
	} {
		printed := c.user.Stint(strings.Fields("run --dry-run -o json " + c.flags)...)
		if got := strings.Contains(printed, `"deps": {`); got != c.want {
			t.Errorf("%s gets an environment: %t", c.flags, got)
		}
	}
	const index = "--package-index=https://example.org/simple"
	u.Try("run", "--dry-run", index, "--", "python").Exits(0).Prints("have no effect")
	u.Try("run", "--dry-run", index, "--deps", "auto", "--", "python").Exits(0).Omits("have no effect")
	u.Try("run", "--on", "hpc", "--workdir", "bare", "--deps", "auto", "--", "python").Prints("--deps finds no uv.lock")
}
