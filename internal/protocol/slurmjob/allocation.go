package slurmjob

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Stopped is what an agent says of a SIGTERM on Slurm. The batch step puts the cause in its place, if Slurm names one.
const Stopped = "the job was stopped from outside stint"

// NodeDown is the message of an attempt that Slurm stopped with the reason Lost.
const NodeDown = "Slurm stopped the job because one of its nodes failed or was set down"

// Allocation is what Slurm says about a job that has been started.
type Allocation struct {
	State string
	// End is zero if Slurm names none.
	Start, End time.Time
	// Preempted is set from the start of the partition's GraceTime, whose end is then the job's.
	Preempted bool
	// TimedOut is set once Slurm has ended the job at its limit. The state is then COMPLETING, as after any other end.
	TimedOut bool
}

// AllocationQuery returns the command whose output [ParseAllocation] reads.
func AllocationQuery(slurmID string) []string {
	return []string{"squeue", "--noheader", "--states=all", "--jobs=" + slurmID, "--Format=State:|,StartTime:|,EndTime:|,PreemptTime:|,Reason:|"}
}

// ParseAllocation reads times as seconds since 1970, which [TimeFormat] asks for so that no time zone matters.
func ParseAllocation(out string) (Allocation, error) {
	// A heterogeneous job has a line for each component.
	line, _, _ := strings.Cut(out, "\n")
	fields := strings.Split(line, "|")
	if len(fields) < 5 {
		return Allocation{}, fmt.Errorf("squeue does not describe the job: it printed %q", out)
	}
	a := Allocation{State: fields[0], Start: UnixTime(fields[1]), End: UnixTime(fields[2])}
	preemption := UnixTime(fields[3])
	a.Preempted = !preemption.IsZero() && !preemption.Before(a.Start)
	a.TimedOut = a.State == "TIMEOUT" || a.State == "COMPLETING" && fields[4] == "TimeLimit"
	return a, nil
}

// UnixTime returns the zero time for what is not a time, such as N/A.
func UnixTime(text string) time.Time {
	seconds, err := strconv.ParseInt(text, 10, 64)
	if err != nil || seconds <= 0 {
		return time.Time{}
	}
	return time.Unix(seconds, 0)
}
