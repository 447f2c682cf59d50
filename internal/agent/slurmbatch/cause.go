package slurmbatch

import (
	"io"
	"os"
	"strings"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/job"
)

// Slurm sends the same SIGTERM whenever it takes a job's nodes back. Only a line that it writes to the job's output tells why:
// squeue shows a requeue in each case, and a node that was set down may be up again at once.

var (
	preempted = jobdir.Stop{Reason: job.ReasonPreempted, Message: "Slurm preempted the job"}
	requeued  = jobdir.Stop{Reason: job.ReasonPreempted, Message: "the job was requeued on request, as by `scontrol requeue`"}
	nodeDown  = jobdir.Stop{Reason: job.ReasonLost, Message: slurmjob.NodeDown}
	// stopped is for a signal of which Slurm has said nothing.
	stopped = jobdir.Stop{Reason: job.ReasonPreempted, Message: slurmjob.Stopped}
)

func wasStoppedForANode(verdict *jobdir.Verdict) bool {
	return verdict != nil && strings.Contains(verdict.Message, nodeDown.Message)
}

// logSize returns how much Slurm's log of the job holds. That is this step's standard error.
func logSize() int64 {
	info, err := os.Stderr.Stat()
	if err != nil {
		return 0
	}
	return info.Size()
}

// causeInLog returns why Slurm says that it stopped this attempt.
func (b *batch) causeInLog() jobdir.Stop {
	const tail = 256 << 10
	// To open a pipe would take its data away from the reader.
	info, err := os.Stderr.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return stopped
	}
	log, err := os.Open("/proc/self/fd/2")
	if err != nil {
		return stopped
	}
	defer log.Close()
	text, _ := io.ReadAll(io.NewSectionReader(log, max(b.logStart, info.Size()-tail), tail)) // a part may do
	return causeIn(string(text))
}

// causeIn reads lines such as "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-02T15:04:05 DUE TO JOB REQUEUE ***".
func causeIn(log string) jobdir.Stop {
	for line := range strings.Lines(log) {
		_, cause, _ := strings.Cut(line, " DUE TO ")
		switch {
		case !strings.Contains(line, "*** ") || !strings.Contains(line, " CANCELLED AT "):
		case strings.HasPrefix(cause, "PREEMPTION"):
			return preempted
		case strings.HasPrefix(cause, "NODE "):
			return nodeDown
		case strings.HasPrefix(cause, "JOB REQUEUE"):
			return requeued
		}
	}
	return stopped
}
