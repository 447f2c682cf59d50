package drivertest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/stintml/stint"
	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/job"
)

// editsReachTheJob edits a project that is large enough to be sent in layers, and to be unpacked over an earlier job's copy.
func editsReachTheJob(f *fixture) {
	var rows strings.Builder
	for i := range 60_000 {
		fmt.Fprintf(&rows, "row %d %s\n", i, strings.Repeat("-", 64))
	}
	rows.WriteString(naming.NewID()) // so that no other job uses these bundles
	for _, name := range []string{"src/rows", "sets/rows"} {
		f.write(name, rows.String(), 0o644)
	}
	for _, name := range []string{"src/edited", "src/deleted", "conf/changed-by-job", "lib/untouched"} {
		f.write(name, "first\n", 0o644)
	}
	spec := job.Spec{
		Command: job.Script("ls conf lib src; cat src/edited conf/changed-by-job; grep -n added src/rows in/rows || true; " +
			"echo job >conf/changed-by-job; echo job >conf/made-by-job"),
		Inputs: []job.Input{{Source: filepath.Join(f.folder, "sets"), Dest: "in"}},
	}
	f.wantEnd(f.run(spec), job.Succeeded, 0)

	for _, name := range []string{"src/rows", "sets/rows"} {
		f.write(name, strings.Replace(rows.String(), "row 30000 ", "added\nrow 30000 ", 1), 0o644)
	}
	f.write("src/edited", "second\n", 0o644)
	f.check(os.Remove(filepath.Join(f.folder, "src/deleted")))
	second := f.run(spec)
	f.wantEnd(second, job.Succeeded, 0)
	const want = "conf:\nchanged-by-job\n\nlib:\nuntouched\n\nsrc:\nedited\nrows\nsecond\nfirst\nsrc/rows:30001:added\nin/rows:30001:added\n"
	f.wantLog(second, want)
	f.wantPull(second, stint.PullOptions{}, map[string]string{"conf/changed-by-job": "job\n", "conf/made-by-job": "job\n"})
	for place, stack := range f.status(second).Code.Stacks {
		f.wantText("the number of bundles for "+place, fmt.Sprint(len(stack.Bundles)), "2")
	}

	// The next job counts on layers that the target no longer has.
	f.check(second.Delete(f.ctx))
	_, err := f.client.Prune(f.ctx, stint.PruneOptions{OlderThan: century})
	f.check(err)
	f.wantLog(f.run(spec), want)
}
