package slurm

import (
	"context"
	"path"
	"strings"
	"time"

	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/job"
)

// row is what squeue says of one of stint's jobs or trials.
type row struct {
	// id is the trial's, in a sweep, and top the sweep's.
	id, top string
	// slurmID is the array's, in a sweep, and stepID the number that srun takes.
	slurmID, stepID string
	state, reason   string
	partition       string
	held            bool
	nice, restarts  int
	// waitStatus is the batch script's, as wait(2) gives it.
	waitStatus int
	start, end time.Time
	// seen is when squeue was asked.
	seen time.Time
}

// active reports whether Slurm may still run the job. States that are new to us count as active.
func (r *row) active() bool {
	switch r.state {
	case "COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL", "DEADLINE", "OUT_OF_MEMORY":
		return false
	}
	return true
}

// rowFormat reads the same on every release, which --json does not. The command, the comment and the reason
// may hold anything, so the first two end in a control character and the third is last.
const rowFormat = "Command:" + endOfText + ",Comment:" + endOfText + "," + rowColumns

const (
	endOfText  = "\x1f"
	rowColumns = "ArrayJobID:|,ArrayTaskID:|,JobID:|,State:|,Partition:|,PriorityLong:|,Nice:|,RestartCnt:|,exit_code:|,StartTime:|,EndTime:|,HetJobOffset:|,Reason:"
)

// ownID returns stint's ID for one of Slurm's jobs, or "". A site's plugin may have
// replaced the comment, and its wrapper of sbatch may have moved the script.
func ownID(command, comment string) string {
	if id, ok := strings.CutPrefix(comment, commentPrefix); ok && job.ValidID(id) {
		return id
	}
	folder, arguments, _ := strings.Cut(command, "/"+slurmjob.ScriptFile+" ")
	if id := path.Base(folder); job.ValidID(id) && strings.Contains(arguments, "/"+slurmjob.AgentsDir+"/stint-agent-") {
		return id
	}
	return ""
}

func parseRows(out string) []row {
	var rows []row
	for line := range strings.Lines(out) {
		command, line, _ := strings.Cut(line, endOfText)
		comment, line, _ := strings.Cut(line, endOfText)
		if r, ok := parseRow(ownID(command, strings.TrimSpace(comment)), line); ok {
			rows = append(rows, r)
		}
	}
	return rows
}

func parseRow(top, line string) (row, bool) {
	for f := range table(line, strings.Count(rowColumns, ",")+1) {
		// The first component of a heterogeneous job stands for all.
		if top == "" || !isNumber(f[0]) || number(f[11]) > 0 {
			continue
		}
		r := row{id: top, top: top, slurmID: f[0], stepID: f[2], state: f[3], partition: f[4], nice: number(f[6]), restarts: number(f[7]),
			waitStatus: number(f[8]), start: unixTime(f[9]), end: unixTime(f[10]), reason: f[12]}
		if isNumber(f[1]) {
			r.id = job.TrialID(top, number(f[1]))
		}
		r.held = f[5] == "0" && (r.state == "PENDING" || r.state == "REQUEUE_HOLD" || r.state == "SPECIAL_EXIT" || r.state == "RESV_DEL_HOLD")
		if r.reason == "None" {
			r.reason = ""
		}
		return r, true
	}
	return row{}, false
}

func (c *cluster) listOwnJobsOnce(ctx context.Context, at *login) ([]row, error) {
	out, err := c.runOnce(ctx, at, []string{"squeue", "--noheader", "--all", "--array", "--states=all", "--user=" + at.uid, "--Format=" + rowFormat})
	return parseRows(out), err
}

func (c *cluster) listOwnJobs(ctx context.Context) ([]row, error) {
	return fetch(ctx, c, func(at *login) ([]row, error) { return c.listOwnJobsOnce(ctx, at) })
}
