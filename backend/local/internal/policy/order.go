package policy

import (
	"cmp"
	"maps"
	"slices"
)

// advanceCharge is the running time, in seconds, that a job is charged in advance,
// so that shares take turns when many jobs start at once.
const advanceCharge = 10

// shareLine holds one share's waiting jobs, by priority and then by age.
type shareLine struct {
	Share
	jobs []waitingJob
	// use is the share's recent use, and gpus what it holds or was promised.
	use  float64
	gpus int
}

// waitingJob keeps the sort keys beside the pointer, which makes sorting faster.
type waitingJob struct {
	*Job
	priority, age int
}

func (p *pass) makeLines() []*shareLine {
	use := p.RecentUse()
	lines := map[string]*shareLine{}
	for age, j := range p.Waiting {
		l := lines[j.Share]
		if l == nil {
			l = &shareLine{Share: p.Shares[j.Share], use: use[j.Share]}
			l.Weight = cmp.Or(l.Weight, 1)
			lines[j.Share] = l
		}
		l.jobs = append(l.jobs, waitingJob{j, j.Priority, age})
	}
	for _, r := range p.active {
		if l := lines[r.Share]; l != nil {
			p.charge(l, r.Job)
		}
	}
	for _, l := range lines {
		sortByPriority(l.jobs)
	}
	return slices.Collect(maps.Values(lines))
}

func (p *pass) charge(l *shareLine, j *Job) {
	l.use += p.cost(j) * advanceCharge
	l.gpus += j.GPUCount()
}

// sortByPriority puts the highest first and keeps the order among equals.
// There are many jobs and few priorities, so grouping is faster than a general sort.
func sortByPriority(jobs []waitingJob) {
	groups := map[int][]waitingJob{}
	for _, j := range jobs {
		groups[j.priority] = append(groups[j.priority], j)
	}
	done := 0
	for _, priority := range slices.Backward(slices.Sorted(maps.Keys(groups))) {
		done += copy(jobs[done:], groups[priority])
	}
}

// drain calls next with the line whose turn it is, until no line is left.
// next removes that line's first job, or returns false to drop the whole line.
func drain(lines []*shareLine, next func(*shareLine) bool) {
	lines = slices.DeleteFunc(slices.Clone(lines), func(l *shareLine) bool { return len(l.jobs) == 0 })
	slices.SortFunc(lines, byTurn)
	for len(lines) > 0 {
		l := lines[0]
		if !next(l) || len(l.jobs) == 0 {
			lines = lines[1:]
			continue
		}
		place, _ := slices.BinarySearchFunc(lines[1:], l, byTurn)
		copy(lines, lines[1:place+1])
		lines[place] = l
	}
}

func byTurn(a, b *shareLine) int {
	return cmp.Or(
		cmp.Compare(b.jobs[0].priority, a.jobs[0].priority),
		cmp.Compare(a.use/a.Weight, b.use/b.Weight),
		cmp.Compare(a.jobs[0].age, b.jobs[0].age),
	)
}
