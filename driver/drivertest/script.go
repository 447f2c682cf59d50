package drivertest

import (
	"strings"

	"github.com/stintml/stint"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

// sbatchScript runs a script that was saved on Windows, and that the snapshot leaves out.
func sbatchScript(f *fixture) {
	const script = `#!/bin/sh
#SBATCH --job-name=counting --time=10
#SBATCH --output=logs/%x.out
token=not-in-any-record
cd "$SLURM_SUBMIT_DIR"
srun sh -c 'echo "$0 task $SLURM_PROCID of $SLURM_NTASKS, index ${SLURM_ARRAY_TASK_ID:-none}"' "$1"
`
	f.write("job.sbatch", strings.ReplaceAll(script, "\n", "\r\n"), 0o644)
	f.write(".stintignore", "job.sbatch\n", 0o644)
	first := f.run(job.Spec{Command: job.Args("job.sbatch", "first")})
	const printed = "first task 0 of 1, index none\n"
	f.wantLog(first, printed)
	f.wantPull(first, stint.PullOptions{}, map[string]string{"logs/counting.out": printed})
	f.wantText("the name", f.status(first).Name, "counting")
	if f.harness.Records != nil && strings.Contains(f.harness.Records(f.T, first.ID()), "not-in-any-record") {
		f.Error("the backend's records hold the script's text")
	}

	if f.has(driver.Sweep) {
		array := f.run(job.Spec{Command: job.Args("sbatch", "--array=3,8", "job.sbatch", "second")})
		trials, err := array.Trials(f.ctx)
		f.check(err)
		f.wantLog(trials[1], "second task 0 of 1, index 8\n")
	}
}
