package policy

import (
	"cmp"
	"math"
)

const unlimited = math.MaxInt32

// resources is what one job could take: what is free on the machine, and what is left of its queue's caps.
type resources struct {
	slots                 int
	milliCPUs, memory     int64
	gpus                  Devices
	queueSlots, queueGPUs int
}

// lacks returns the first thing that j is short of. An amount is negative if the settings were
// lowered below what is in use, which must not hold up a job that asks for none of it.
func (r resources) lacks(j *Job) Obstacle {
	switch {
	case r.queueSlots < 1:
		return QueueSlots
	case j.GPUCount() > max(r.queueGPUs, 0):
		return QueueGPUs
	case !satisfiable(j.GPUs, r.gpus):
		return GPUs
	case j.Memory > max(r.memory, 0):
		return Memory
	case j.MilliCPUs > max(r.milliCPUs, 0):
		return CPUs
	case r.slots < 1:
		return Slots
	}
	return None
}

// plus returns what j could take once a running job has ended.
func (r resources) plus(ended Running, j *Job) resources {
	r.slots++
	r.milliCPUs += ended.MilliCPUs
	r.memory += ended.Memory
	r.gpus |= ended.Devices
	if ended.Queue == j.Queue {
		r.queueSlots++
		r.queueGPUs += ended.GPUCount()
	}
	return r
}

func (r resources) intersect(o resources) resources {
	return resources{
		slots: min(r.slots, o.slots), milliCPUs: min(r.milliCPUs, o.milliCPUs), memory: min(r.memory, o.memory),
		gpus: r.gpus & o.gpus, queueSlots: min(r.queueSlots, o.queueSlots), queueGPUs: min(r.queueGPUs, o.queueGPUs),
	}
}

// pool tracks what is free on the machine, and what each queue uses.
type pool struct {
	free resources
	caps map[string]Queue
	used map[string]Queue
}

func (c *Config) emptyPool() *pool {
	return &pool{free: resources{slots: c.Slots, milliCPUs: c.MilliCPUs, memory: c.Memory, gpus: c.GPUs}, caps: c.Queues, used: map[string]Queue{}}
}

func (p *pool) freeFor(j *Job) resources {
	r := p.free
	limit := p.caps[j.Queue]
	used := p.used[j.Queue]
	r.queueSlots = cmp.Or(limit.Slots, unlimited) - used.Slots
	r.queueGPUs = cmp.Or(limit.GPUs, unlimited) - used.GPUs
	return r
}

func (p *pool) take(j *Job, devices Devices) {
	p.free.slots--
	p.free.milliCPUs -= j.MilliCPUs
	p.free.memory -= j.Memory
	p.free.gpus &^= devices
	used := p.used[j.Queue]
	p.used[j.Queue] = Queue{Slots: used.Slots + 1, GPUs: used.GPUs + j.GPUCount()}
}

func (p *pool) release(r Running) {
	p.free = p.free.plus(r, r.Job)
	used := p.used[r.Queue]
	p.used[r.Queue] = Queue{Slots: used.Slots - 1, GPUs: used.GPUs - r.GPUCount()}
}
