package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint"
	"github.com/stintml/stint/internal/present"
	"github.com/stintml/stint/job"
)

// describeWork names what a job holds, as in "results (3 files, 1.2 MiB) and checkpoints (1 file, 400 MiB)".
func describeWork(work []job.Work) string {
	var parts []string
	for _, w := range work {
		name := string(w.Part)
		if w.Part == job.PartAttempts {
			name = "results of earlier attempts"
		}
		parts = append(parts, fmt.Sprintf("%s (%s, %s)", name, present.Count(w.Files, "file"), present.Size(w.Bytes)))
	}
	return strings.Join(parts, " and ")
}

// pullCommandFor returns the shortest command that fetches all of the work.
func pullCommandFor(id string, work []job.Work) string {
	command := "stint pull " + id
	switch {
	case !slices.ContainsFunc(work, func(w job.Work) bool { return w.Part == job.PartCheckpoints }):
		return command
	case len(work) == 1:
		return command + " --checkpoint"
	}
	return command + " --all"
}

// unpulledWork returns what an ended job holds, and sets its status to match. If the
// target's storage is slow or closed to the user, the status keeps what the job's records say.
func unpulledWork(ctx context.Context, j *stint.Job, status *job.Status) []job.Work {
	if !status.State.Final() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	work, err := j.Unpulled(ctx)
	if err == nil {
		status.Unpulled = len(work) > 0
	}
	return work
}
