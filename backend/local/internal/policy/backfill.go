package policy

import (
	"slices"
	"time"
)

// reservation guards the first job that cannot start against those behind it.
//
// It keeps no slot: the job waits for another to end, and that one leaves its own.
type reservation struct {
	*Job
	// spare is what others may take, whichever running jobs end first.
	spare room
	// by is when time limits guarantee that the job fits. It is zero if they do not.
	by time.Time
}

func (p *pass) reserve(j *Job) *reservation {
	free := p.soon.roomFor(j)

	// What a job holds that must end before j can start is as good as free.
	certain := free
	for _, r := range p.active {
		allButIt := free
		for _, other := range p.active {
			if other.Job != r.Job {
				allButIt = allButIt.without(other, j)
			}
		}
		if allButIt.lacks(j) != None {
			certain = certain.without(r, j)
		}
	}
	kept := Union(assign(j.GPUs, certain.gpus, ^free.gpus))
	if kept == 0 {
		kept = j.Eligible()
	}
	r := &reservation{Job: j, spare: room{
		slots: unlimited, milliCPUs: certain.milliCPUs - j.MilliCPUs, memory: certain.memory - j.Memory,
		gpus: ^kept, queueSlots: free.queueSlots - 1, queueGPUs: free.queueGPUs - j.GPUCount(),
	}}

	limited := slices.DeleteFunc(slices.Clone(p.active), func(r Running) bool { return r.Limit == 0 })
	slices.SortFunc(limited, func(a, b Running) int { return a.deadline().Compare(b.deadline()) })
	for _, ending := range limited {
		free = free.without(ending, j)
		if free.lacks(j) == None {
			r.by = ending.deadline()
			break
		}
	}
	return r
}

func (r Running) deadline() time.Time { return r.Since.Add(r.Limit) }

// Eligible returns the GPUs that any of the wants would take.
func (n Need) Eligible() Devices {
	var all Devices
	for _, want := range n.GPUs {
		all |= want.From
	}
	return all
}

func (r *reservation) endsInTime(j *Job, now time.Time) bool {
	return j.Limit > 0 && !now.Add(j.Limit).After(r.by)
}

// allow narrows j's room to what does not delay the reserved job.
func (r *reservation) allow(in room, j *Job, now time.Time) room {
	if r == nil || r.endsInTime(j, now) {
		return in
	}
	spare := r.spare
	if j.Queue != r.Queue {
		spare.queueSlots = unlimited
		spare.queueGPUs = unlimited
	}
	return in.intersect(spare)
}

func (r *reservation) backfilled(j *Job, now time.Time) {
	if r == nil || r.endsInTime(j, now) {
		return
	}
	r.spare.milliCPUs -= j.MilliCPUs
	r.spare.memory -= j.Memory
	if j.Queue == r.Queue {
		r.spare.queueSlots--
		r.spare.queueGPUs -= j.GPUCount()
	}
}

// competes reports whether room that is made for j might go to the reserved job instead.
func (r *reservation) competes(j *Job) bool {
	return r != nil && (r.Eligible()&j.Eligible() != 0 || r.MilliCPUs > 0 && j.MilliCPUs > 0 || r.Memory > 0 && j.Memory > 0 ||
		r.Queue == j.Queue && (r.spare.queueSlots < 1 || j.GPUCount() > max(r.spare.queueGPUs, 0)))
}
