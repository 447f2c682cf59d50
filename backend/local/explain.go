package local

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stintml/stint/backend/local/internal/jobdb"
	"github.com/stintml/stint/backend/local/internal/policy"
	"github.com/stintml/stint/internal/base/words"
	"github.com/stintml/stint/internal/gpu"
	"github.com/stintml/stint/job"
)

func (d *localDriver) Explain(ctx context.Context, id string) (causes []job.Cause, err error) {
	var j *jobdb.JobRecord
	err = d.withJob(ctx, id, readOnly, func(tx *jobdb.Tx, found *jobdb.JobRecord) (err error) {
		j = found
		if j.Waiting() {
			causes, err = holdsAndDependencies(tx, j)
		}
		return err
	})
	if err != nil || !j.Waiting() || len(causes) > 0 {
		return causes, err
	}
	if d.folder.IsFull() {
		return []job.Cause{{Reason: "DiskFull", Message: fmt.Sprintf("the disk that holds %s is full", d.folder), Fix: "make room, as with `stint rm` or `stint prune`"}}, nil
	}
	q, err := d.readQueue(ctx)
	if err != nil {
		return nil, err
	}
	if j.GPUs > 0 {
		q.lookAtGPUs(ctx)
	}
	isJobOrTrial := func(other string) bool { return other == id || strings.HasPrefix(other, id+".") }
	waits := policy.Explain(q.State)
	if i := slices.IndexFunc(waits, func(w policy.Wait) bool { return isJobOrTrial(w.Job.ID) }); i >= 0 {
		return []job.Cause{q.cause(waits[i], len(waits))}, nil
	}
	for _, j := range q.Jobs {
		if isJobOrTrial(j.ID) && j.NotBefore.After(q.Now) {
			at := j.NotBefore.Local().Format(time.TimeOnly)
			return []job.Cause{{Reason: "Backoff", Message: fmt.Sprintf("%s; attempt %d may start at %s", j.Message, j.Attempt+1, at)}}, nil
		}
	}
	return nil, nil
}

// holdsAndDependencies returns what keeps a job from competing for resources at all.
func holdsAndDependencies(tx *jobdb.Tx, j *jobdb.JobRecord) (causes []job.Cause, _ error) {
	root, err := tx.Get(j.RootID())
	if err != nil {
		return nil, err
	}
	if j.State == job.Held {
		causes = append(causes, job.Cause{Reason: job.ReasonHeld, Message: "the job is held", Fix: "stint release " + j.ID, Permanent: true})
	}
	for _, id := range root.After {
		other, err := tx.Get(id)
		if err != nil {
			return nil, err
		}
		cause := job.Cause{Reason: job.ReasonDependency, Message: fmt.Sprintf("it runs after %s, which is %s", id, other.State)}
		if other.State == job.Held {
			cause.Fix = "stint release " + id
			cause.Permanent = true
		}
		causes = append(causes, cause)
	}
	return causes, nil
}

// cause puts the policy's reason into words. waiting is the number of jobs that wait.
func (q *queueView) cause(w policy.Wait, waiting int) job.Cause {
	j := w.Job
	cause := job.Cause{Position: w.Position, Message: shortage(q.State, j, w.Obstacle)}
	switch w.Obstacle {
	case policy.Slots:
		cause.Reason = "Slots"
		cause.Fix = "wait, or raise the target's slots"
	case policy.GPUs, policy.CPUs, policy.Memory:
		cause.Reason = job.ReasonResources
		if w.Obstacle == policy.GPUs {
			cause.Message += q.whatElseTakesGPUs()
		}
	case policy.QueueSlots, policy.QueueGPUs:
		cause.Reason = job.ReasonQuota
		cause.Fix = "wait, or raise the queue's cap in the target's settings"
	case policy.GroupLimit:
		cause.Reason = job.ReasonMaxParallel
		cause.Message = fmt.Sprintf("sweep %s runs at most %s at once", j.Group, words.Count(j.GroupLimit, "trial"))
	case policy.Reserved:
		cause.Reason = "Reserved"
		cause.Message = fmt.Sprintf("what is free is kept for %s, which is ahead and needs more", w.Behind.ID)
		cause.Fix = "wait, or raise this job's priority; a job whose --timeout ends it in time may also go first"
	case policy.Stopping:
		cause.Reason = "Preempting"
		cause.Message = "waiting for the end of the grace period of " + holders(q.State, func(r policy.Running) bool { return r.Stopping })
	case policy.Foreign:
		cause.Reason = "GPUsBusy"
		cause.Message = words.Count(j.GPUCount(), "GPU") + " asked" + q.whatElseTakesGPUs()
		cause.Fix = busyFix(q.others)
		if q.others.Unknown&j.Eligible() != 0 {
			cause.Reason = "GPUsUnknown"
			cause.Fix = gpu.Fix(q.others.Err) + "; " + unknownFix
		}
	case policy.TooLarge:
		cause.Reason = job.ReasonCannotFit
		cause.Message = tooLarge(&q.Config, j)
		cause.Permanent = true
		cause.Fix = "the target has shrunk since the submit: restore its settings, or cancel the job"
		if q.Lacks(j) == policy.GPUs && q.Machine.Faulty() != 0 {
			cause.Message += "; " + q.Machine.Problems()
			cause.Fix = "it starts when that is mended: `stint doctor` says how"
		}
	}
	if w.Position > 1 && cause.Fix == "" && w.Obstacle != policy.GroupLimit && w.Obstacle != policy.Stopping {
		cause.Fix = fmt.Sprintf("wait for the %d ahead of it among %d, or raise its priority", w.Position-1, waiting)
	}
	return cause
}

// whatElseTakesGPUs continues a message with what keeps GPUs from jobs, besides other jobs.
func (q *queueView) whatElseTakesGPUs() string {
	parts := append([]string{""}, q.troubles()...)
	if q.others.Busy != 0 {
		parts = append(parts, otherPrograms(q.others, q.Machine.Settings.GPUBusy))
	}
	return strings.Join(parts, "; ")
}

// holders names the running jobs for which holds is true.
func holders(state *policy.State, holds func(policy.Running) bool) string {
	var ids []string
	for _, r := range state.Running {
		if holds(r) {
			ids = append(ids, r.ID)
		}
	}
	if len(ids) == 0 {
		return "jobs that are about to start"
	}
	return firstFew(ids)
}

// shortage says, with numbers, what a job lacks and who has it.
func shortage(state *policy.State, j *policy.Job, obstacle policy.Obstacle) string {
	var used, inQueue totals
	for _, r := range state.Running {
		used.add(r)
		if r.Queue == j.Queue {
			inQueue.add(r)
		}
	}
	usedBy := func(free int64, holds func(policy.Running) bool) string {
		if free > 0 {
			return ", the rest in use by " + holders(state, holds)
		}
		return ", in use by " + holders(state, holds)
	}
	switch obstacle {
	case policy.Slots:
		return fmt.Sprintf("0 of %s free", words.Count(state.Slots, "slot")) + usedBy(0, func(policy.Running) bool { return true })
	case policy.GPUs:
		eligible := j.Eligible() & state.GPUs
		free := (eligible &^ state.HeldGPUs() &^ state.Foreign).Len()
		message := fmt.Sprintf("%s asked, %d of %d free", words.Count(j.GPUCount(), "GPU"), free, eligible.Len())
		if eligible&state.HeldGPUs() == 0 && eligible&state.Foreign != 0 {
			return message
		}
		return message + usedBy(int64(free), func(r policy.Running) bool { return r.Devices&eligible != 0 })
	case policy.CPUs:
		free := max(state.MilliCPUs-used.milliCPUs, 0)
		return fmt.Sprintf("%s asked, %s of %s free", cpus(j.MilliCPUs), cores(free), cores(state.MilliCPUs)) +
			usedBy(free, func(r policy.Running) bool { return r.MilliCPUs > 0 })
	case policy.Memory:
		free := max(state.Memory-used.memory, 0)
		return fmt.Sprintf("%s of memory asked, %s of %s free", size(j.Memory), size(free), size(state.Memory)) +
			usedBy(free, func(r policy.Running) bool { return r.Memory > 0 })
	case policy.QueueSlots:
		return fmt.Sprintf("queue %s has 0 of %s free", j.Queue, words.Count(state.Queues[j.Queue].Slots, "slot")) +
			usedBy(0, func(r policy.Running) bool { return r.Queue == j.Queue })
	case policy.QueueGPUs:
		limit := state.Queues[j.Queue].GPUs
		free := max(limit-inQueue.gpus, 0)
		return fmt.Sprintf("%s asked, queue %s has %d of %d free", words.Count(j.GPUCount(), "GPU"), j.Queue, free, limit) +
			usedBy(int64(free), func(r policy.Running) bool { return r.Queue == j.Queue && r.Devices != 0 })
	}
	return ""
}

func cores(milliCPUs int64) string { return strconv.FormatFloat(float64(milliCPUs)/1000, 'f', -1, 64) }

func cpus(milliCPUs int64) string {
	if milliCPUs == 1000 {
		return "1 CPU"
	}
	return cores(milliCPUs) + " CPUs"
}

// size formats bytes as Mi or Gi, with at most one decimal.
func size(bytes int64) string {
	unit := job.MiB
	name := "Mi"
	if bytes >= int64(job.GiB) {
		unit = job.GiB
		name = "Gi"
	}
	return strconv.FormatFloat(math.Round(float64(bytes)/float64(unit)*10)/10, 'f', -1, 64) + name
}

// firstFew names the first items of a list, and counts the rest.
func firstFew(items []string) string {
	const shown = 4
	if len(items) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:shown], ", "), len(items)-shown)
	}
	return strings.Join(items, ", ")
}

// tooLarge says why a job does not fit on the empty machine, and is empty if it does.
func tooLarge(c *policy.Config, j *policy.Job) string {
	asked := words.Count(j.GPUCount(), "GPU") + " asked"
	switch c.Lacks(j) {
	case policy.QueueGPUs:
		return fmt.Sprintf("%s, queue %s holds at most %d", asked, j.Queue, c.Queues[j.Queue].GPUs)
	case policy.GPUs:
		eligible := (j.Eligible() & c.GPUs).Len()
		if eligible < c.GPUs.Len() {
			return fmt.Sprintf("%s, and the job may use %d of this machine's %d", asked, eligible, c.GPUs.Len())
		}
		if j.GPUCount() <= eligible {
			return asked + ", and this machine has too few of one of the types"
		}
		return fmt.Sprintf("%s, this machine has %d", asked, c.GPUs.Len())
	case policy.Memory:
		return fmt.Sprintf("%s of memory asked, this machine has %s", size(j.Memory), size(c.Memory))
	case policy.CPUs:
		return fmt.Sprintf("%s asked, this machine has %s", cpus(j.MilliCPUs), cores(c.MilliCPUs))
	}
	return ""
}
