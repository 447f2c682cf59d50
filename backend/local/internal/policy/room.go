package policy

import (
	"cmp"
	"math"
)

const unlimited = math.MaxInt32

// room is what one job could take: the machine's free resources and what is left of its queue's caps.
type room struct {
	slots                 int
	milliCPUs, memory     int64
	gpus                  Devices
	queueSlots, queueGPUs int
}

// lacks never finds a job short of what it does not ask for, even where settings were lowered below what is in use.
func (r room) lacks(j *Job) Obstacle {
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

// without returns j's room once a running job has ended.
func (r room) without(ended Running, j *Job) room {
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

func (r room) intersect(o room) room {
	return room{
		slots: min(r.slots, o.slots), milliCPUs: min(r.milliCPUs, o.milliCPUs), memory: min(r.memory, o.memory),
		gpus: r.gpus & o.gpus, queueSlots: min(r.queueSlots, o.queueSlots), queueGPUs: min(r.queueGPUs, o.queueGPUs),
	}
}

// pool keeps the account of the machine.
type pool struct {
	free room
	caps map[string]Queue
	used map[string]Queue
}

func (c *Config) emptyPool() *pool {
	return &pool{free: room{slots: c.Slots, milliCPUs: c.MilliCPUs, memory: c.Memory, gpus: c.GPUs}, caps: c.Queues, used: map[string]Queue{}}
}

func (p *pool) roomFor(j *Job) room {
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
	p.free = p.free.without(r, r.Job)
	used := p.used[r.Queue]
	p.used[r.Queue] = Queue{Slots: used.Slots - 1, GPUs: used.GPUs - r.GPUCount()}
}
