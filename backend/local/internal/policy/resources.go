package policy

import (
	"cmp"
	"iter"
	"math"
	"math/bits"
	"strconv"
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

// MaxDevices is the most GPUs that a machine may have.
const MaxDevices = 64

// Devices is a set of GPUs, one bit for each index.
type Devices uint64

// Device returns the set of one GPU.
func Device(index int) Devices { return 1 << index }

// FirstDevices returns the set of the GPUs 0 to n-1.
func FirstDevices(n int) Devices { return 1<<n - 1 }

// Len returns the number of GPUs.
func (d Devices) Len() int { return bits.OnesCount64(uint64(d)) }

// All yields the indexes, lowest first.
func (d Devices) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		rest := d
		for rest != 0 && yield(bits.TrailingZeros64(uint64(rest))) {
			rest &= rest - 1 // clears the lowest bit
		}
	}
}

// Indexes returns the GPUs as CUDA_VISIBLE_DEVICES lists them.
func (d Devices) Indexes() (list []string) {
	for index := range d.All() {
		list = append(list, strconv.Itoa(index))
	}
	return list
}

// Union joins sets.
func Union(sets []Devices) (all Devices) {
	for _, set := range sets {
		all |= set
	}
	return all
}

// Want is one replica's GPUs: any Count of From.
type Want struct {
	Count int     `json:"count"`
	From  Devices `json:"from"`
}

func satisfiable(wants []Want, free Devices) bool {
	switch len(wants) {
	case 0:
		return true
	case 1:
		return (free & wants[0].From).Len() >= wants[0].Count
	}
	return assign(wants, free, 0) != nil
}

// assign gives each want its devices, the preferred ones first, or returns nil if there are too few.
func assign(wants []Want, free, preferred Devices) []Devices {
	given := make([]Devices, len(wants))
	var seen Devices
	// give finds want i one more device. It may take one from another want that can use a different one.
	var give func(i int) bool
	give = func(i int) bool {
		for _, choice := range []Devices{wants[i].From & free & preferred, wants[i].From & free} {
			if lowest := choice & -choice; lowest != 0 {
				given[i] |= lowest
				free &^= lowest
				return true
			}
		}
		for other := range wants {
			for index := range (given[other] & wants[i].From).All() {
				device := Device(index)
				if other == i || seen&device != 0 {
					continue
				}
				seen |= device
				if give(other) {
					given[other] &^= device
					given[i] |= device
					return true
				}
			}
		}
		return false
	}
	for i, want := range wants {
		for range want.Count {
			seen = 0
			if !give(i) {
				return nil
			}
		}
	}
	return given
}
