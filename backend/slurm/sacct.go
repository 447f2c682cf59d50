package slurm

import (
	"context"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/internal/protocol/slurmjob"
)

// squeue forgets a job some minutes after its end. A site's accounting remembers it, and is asked about those that left no record.

const sacctFormat = "--format=JobID,State,ExitCode,End,SubmitLine"

// parseHistory returns the rows of stint's jobs that have ended, by the names that [backendID] gives.
// The path of the script tells a job from another that got the same number.
func parseHistory(out string) map[string]*row {
	rows := map[string]*row{}
	for f := range table(out, 5) {
		state, _, _ := strings.Cut(f[1], " ") // as in "CANCELLED by 1000"
		r := &row{state: state, waitStatus: parseWaitStatus(f[2]), end: slurmjob.UnixTime(f[3])}
		before, _, isOwn := strings.Cut(f[4], "/"+slurmjob.ScriptFile+" ")
		if r.active() || !isOwn {
			continue
		}
		r.parent = path.Base(before)
		// The first component of a heterogeneous job stands for all.
		name := strings.TrimSuffix(f[0], "+0")
		array, tasks, isRange := strings.Cut(name, "_[")
		if !isRange {
			rows[name] = r
			continue
		}
		// Tasks that never started share a line, such as 7_[2-9%4]. A list that sacct has cut short has no bracket at its end.
		tasks, isWhole := strings.CutSuffix(tasks, "]")
		tasks, _, _ = strings.Cut(tasks, "%")
		if !isWhole {
			tasks = tasks[:max(strings.LastIndex(tasks, ","), 0)]
		}
		if tasks == "" || strings.Contains(tasks, ":") {
			continue // a range with a step is not read
		}
		for _, index := range expandRanges(tasks) {
			rows[array+"_"+index] = r
		}
	}
	return rows
}

// findInHistory gives a row to each run that this cluster's squeue has forgotten, if sacct has one.
func (c *cluster) findInHistory(ctx context.Context, jobs []*slurmJob) {
	var forgotten []*run
	var numbers []string
	for _, j := range jobs {
		for _, r := range j.Record.runs {
			if !r.Ended() && r.row == nil && r.unconfirmed == nil && r.Stop == nil && isNumber(r.SlurmID) {
				forgotten = append(forgotten, r)
				numbers = append(numbers, r.SlurmID)
			}
		}
	}
	if len(forgotten) == 0 {
		return
	}
	if config, _ := c.readConfig(ctx); !strings.Contains(config["AccountingStorageType"], "slurmdbd") {
		return
	}
	out := c.askAccounting(ctx, "sacct", "--allocations", sacctFormat, "--jobs="+strings.Join(slices.Compact(numbers), ","))
	rows := parseHistory(out)
	for _, r := range forgotten {
		if found := rows[backendID(r.Entry, r.id, r.SlurmID)]; found != nil && found.parent == parentID(r.id) && !found.end.Before(r.Entry.CreatedAt.Truncate(time.Second)) {
			r.row = new(*found)
			r.row.slurmID = r.SlurmID
		}
	}
}
