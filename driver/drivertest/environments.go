package drivertest

import (
	"strings"

	"github.com/stintml/stint"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/job"
)

// fakeConda makes an environment with one program, which names its own prefix and is reached through a link.
const fakeConda = `#!/bin/sh
mkdir -p "$5/conda-meta" "$5/bin"
printf '#!/bin/sh\necho "running in %s"\n' "$5" >"$5/bin/tool-1"
chmod 555 "$5/bin/tool-1"
ln -s tool-1 "$5/bin/tool"
chmod 555 "$5/bin"
`

// cachedEnvironment checks that jobs share an environment, and that a prune removes it once none of them needs it.
func cachedEnvironment(f *fixture) {
	f.write("micromamba", fakeConda, 0o755)
	file := naming.NewID() + ".yml" // so that no other job uses this environment
	f.write(file, "name: "+file+"\n", 0o644)
	spec := job.Spec{Conda: file, Env: map[string]string{"MAMBA_EXE": "./micromamba"}, Command: job.Args("tool")}
	// Each build has a prefix of its own.
	prefixOf := func(j *stint.Job) string {
		f.Helper()
		f.wantEnd(j, job.Succeeded, 0)
		_, prefix, _ := strings.Cut(f.logs(j, stint.LogOptions{}), "running in ")
		return prefix
	}
	deleteAndPrune := func(j *stint.Job) {
		f.Helper()
		f.check(j.Delete(f.ctx))
		_, err := f.client.Prune(f.ctx, stint.PruneOptions{OlderThan: century})
		f.check(err)
	}

	builder := f.submit(spec)
	built := prefixOf(builder)
	user := f.submit(spec)
	f.wantText("the second job's environment", prefixOf(user), built)
	deleteAndPrune(builder)

	last := spec
	last.Hold = f.has(driver.Hold)
	j := f.submit(last)
	deleteAndPrune(user)
	if last.Hold {
		f.check(j.Release(f.ctx))
	}
	f.wantText("the environment of a job that waited through a prune", prefixOf(j), built)

	deleteAndPrune(j)
	if prefixOf(f.submit(spec)) == built {
		f.Errorf("a prune left %s, which no job used", built)
	}
}
