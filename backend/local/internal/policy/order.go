package policy

import (
	"cmp"
	"container/heap"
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

type aged struct {
	*Job
	age int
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
			if l = byShare[j.Share]; l == nil {
				l = &lane{Share: p.Shares[j.Share], use: use[j.Share]}
				l.Weight = cmp.Or(l.Weight, 1)
				byShare[j.Share], all = l, append(all, l)
			}
		}
		l.jobs = append(l.jobs, aged{j, age})
	}
	for _, r := range p.active {
		if l := byShare[r.Share]; l != nil {
			l.use += p.cost(r.Job) * headStart
			l.gpus += r.GPUCount()
		}
	}
	for _, l := range all {
		slices.SortFunc(l.jobs, func(a, b aged) int { return cmp.Or(cmp.Compare(b.Priority, a.Priority), a.age-b.age) })
	}
	return all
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
	a, b := h[i], h[j]
	return cmp.Or(
		cmp.Compare(b.jobs[0].Priority, a.jobs[0].Priority),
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
