package policy

import (
	"cmp"
	"container/heap"
	"maps"
	"slices"
)

// headStart is the running time, in seconds, that a job is charged in advance,
// so that shares take turns when many jobs start at once.
const headStart = 10

// lane holds one share's waiting jobs, in the share's own order.
type lane struct {
	Share
	jobs []aged
	// use is the share's recent use, and gpus what it holds or was promised.
	use  float64
	gpus int
}

// aged has at hand what jobs are ordered by.
type aged struct {
	*Job
	priority, age int
}

// lanes is a heap whose top holds the next job.
type lanes []*lane

func (p *pass) makeLanes() lanes {
	use := p.RecentUse()
	byShare := map[string]*lane{}
	var all lanes
	var l *lane
	for age, j := range p.Waiting {
		if l == nil || l.jobs[0].Share != j.Share {
			l = byShare[j.Share]
			if l == nil {
				l = &lane{Share: p.Shares[j.Share], use: use[j.Share]}
				l.Weight = cmp.Or(l.Weight, 1)
				byShare[j.Share] = l
				all = append(all, l)
			}
		}
		l.jobs = append(l.jobs, aged{j, j.Priority, age})
	}
	for _, r := range p.active {
		if l := byShare[r.Share]; l != nil {
			l.use += p.cost(r.Job) * headStart
			l.gpus += r.GPUCount()
		}
	}
	for _, l := range all {
		l.jobs = byPriority(l.jobs)
	}
	return all
}

// byPriority puts the highest first and keeps the order among equals. Many jobs have few priorities, so it counts them.
func byPriority(jobs []aged) []aged {
	next := map[int]int{}
	for _, j := range jobs {
		next[j.priority]++
	}
	if len(next) == 1 {
		return jobs
	}
	place := 0
	for _, priority := range slices.Backward(slices.Sorted(maps.Keys(next))) {
		place, next[priority] = place+next[priority], place
	}
	sorted := make([]aged, len(jobs))
	for _, j := range jobs {
		sorted[next[j.priority]] = j
		next[j.priority]++
	}
	return sorted
}

// drain calls next with the lane that holds the next job, until every lane is
// empty or given up. next takes that job off, or returns false to give up the lane.
func (h lanes) drain(next func(*lane) bool) {
	h = slices.DeleteFunc(slices.Clone(h), func(l *lane) bool { return len(l.jobs) == 0 })
	heap.Init(&h)
	for len(h) > 0 {
		if l := h[0]; next(l) && len(l.jobs) > 0 {
			heap.Fix(&h, 0)
		} else {
			heap.Pop(&h)
		}
	}
}

func (h lanes) Less(i, j int) bool {
	a := h[i]
	b := h[j]
	return cmp.Or(
		cmp.Compare(b.jobs[0].priority, a.jobs[0].priority),
		cmp.Compare(a.use/a.Weight, b.use/b.Weight),
		a.jobs[0].age-b.jobs[0].age,
	) < 0
}

func (h lanes) Len() int      { return len(h) }
func (h lanes) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *lanes) Push(l any)   { *h = append(*h, l.(*lane)) }

func (h *lanes) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
