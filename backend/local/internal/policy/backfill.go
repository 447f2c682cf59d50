package policy

import (
	"slices"
	"time"
)

// reservation keeps later jobs from delaying the first job that cannot start.
// It reserves no slot, because that job waits for another to end, which frees one.
type reservation struct {
	*Job
	// spare is what others may take, whichever running jobs end first.
	spare resources
	// by is when time limits guarantee that the job fits. It is zero if they do not.
	by time.Time
}

func (p *pass) reserve(j *Job) *reservation {
	free := p.soon.freeFor(j)

	// If j cannot start until a job has ended, then what that job holds is certain to be free by then.
	certain := free
	for _, r := range p.active {
		allButIt := free
		for _, other := range p.active {
			if other.Job != r.Job {
				allButIt = allButIt.plus(other, j)
			}
		}
		if allButIt.lacks(j) != None {
			certain = certain.plus(r, j)
		}
	}
	kept := Union(assign(j.GPUs, certain.gpus, ^free.gpus))
	if kept == 0 {
		kept = j.Eligible()
	}
	r := &reservation{Job: j, spare: resources{
		slots: unlimited, milliCPUs: certain.milliCPUs - j.MilliCPUs, memory: certain.memory - j.Memory,
		gpus: ^kept, queueSlots: free.queueSlots - 1, queueGPUs: free.queueGPUs - j.GPUCount(),
	}}

	limited := slices.DeleteFunc(slices.Clone(p.active), func(r Running) bool { return r.Limit == 0 })
	slices.SortFunc(limited, func(a, b Running) int { return a.deadline().Compare(b.deadline()) })
	for _, ending := range limited {
		free = free.plus(ending, j)
		if free.lacks(j) == None {
			r.by = ending.deadline()
			break
		}
	}
	return r
}

func (r Running) deadline() time.Time { return r.Since.Add(r.Limit) }

// Eligible returns the GPUs that any of the wants would take.
func (n Need) Eligible() (all Devices) {
	for _, want := range n.GPUs {
		all |= want.From
	}
	return all
}

func (r *reservation) endsInTime(j *Job, now time.Time) bool {
	return j.Limit > 0 && !now.Add(j.Limit).After(r.by)
}

// allow narrows what j could take to what does not delay the reserved job.
func (r *reservation) allow(in resources, j *Job, now time.Time) resources {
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

// competes reports whether resources that are freed for j might go to the reserved job instead.
func (r *reservation) competes(j *Job) bool {
	if r == nil {
		return false
	}
	gpus := r.Eligible()&j.Eligible() != 0
	cpus := r.MilliCPUs > 0 && j.MilliCPUs > 0
	memory := r.Memory > 0 && j.Memory > 0
	overCap := r.spare.queueSlots < 1 || j.GPUCount() > max(r.spare.queueGPUs, 0)
	queue := r.Queue == j.Queue && overCap
	return gpus || cpus || memory || queue
}
