package slurm

import (
	"context"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/internal/storage/ssh"
	"github.com/stintml/stint/job"
)

// row is what squeue says of one of stint's jobs or trials.
type row struct {
	// id is the job's or trial's. parent is the sweep's for a trial, and otherwise the same.
	id, parent string
	// slurmID is the array's, in a sweep, and stepID the number that srun takes.
	slurmID, stepID string
	state, reason   string
	partition       string
	held            bool
	nice, restarts  int
	// waitStatus is the batch script's, as wait(2) gives it.
	waitStatus int
	start, end time.Time
	// askedAt is when squeue was run.
	askedAt time.Time
}

// active reports whether Slurm may still run the job. States that are new to stint count as active.
func (r *row) active() bool {
	switch r.state {
	case "COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL", "DEADLINE", "OUT_OF_MEMORY":
		return false
	}
	return true
}

func (r *row) waiting() bool { return r.state == "PENDING" || r.held }

// rowFormat gives the same output on every release, which --json does not. The command, the comment and the reason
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
	if id := path.Base(folder); job.ValidID(id) && strings.Contains(arguments, "/"+ssh.AgentPrefix) {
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

func parseRow(id, line string) (row, bool) {
	for f := range table(line, strings.Count(rowColumns, ",")+1) {
		// The first component of a heterogeneous job stands for all.
		if id == "" || !isNumber(f[0]) || number(f[11]) > 0 {
			continue
		}
		r := row{id: id, parent: id, slurmID: f[0], stepID: f[2], state: f[3], partition: f[4], nice: number(f[6]), restarts: number(f[7]),
			waitStatus: number(f[8]), start: unixTime(f[9]), end: unixTime(f[10]), reason: f[12]}
		if isNumber(f[1]) {
			r.id = job.TrialID(id, number(f[1]))
		}
		// Slurm holds a job by setting its priority to 0.
		r.held = f[5] == "0" && slices.Contains([]string{"PENDING", "REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD"}, r.state)
		if r.reason == "None" {
			r.reason = ""
		}
		return r, true
	}
	return row{}, false
}

func (c *cluster) listOwnJobsOnce(ctx context.Context, login *ssh.Login) ([]row, error) {
	out, err := c.runOnce(ctx, login, []string{"squeue", "--noheader", "--all", "--array", "--states=all", "--user=" + login.UID, "--Format=" + rowFormat})
	return parseRows(out), err
}

func (c *cluster) listOwnJobs(ctx context.Context) ([]row, error) {
	return ssh.Call(ctx, c.store, func(login *ssh.Login) ([]row, error) { return c.listOwnJobsOnce(ctx, login) })
}
