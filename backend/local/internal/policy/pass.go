package policy

import (
	"cmp"
	"slices"
)

// pass is one walk through the waiting jobs.
type pass struct {
	*State
	// now is what is free now. soon is what will be free once the stopping jobs
	// have gone, less what this pass has promised. empty is the whole machine.
	now, soon, empty *pool
	// usable are the GPUs that no other program uses.
	usable Devices
	// active holds the jobs that stay: those running, and those that this pass starts or promises resources to.
	active []Running
	// preemptible holds the jobs that were running before this pass, in the order in which they would be stopped.
	preemptible []candidate
	groups      map[string]int
	reservation *reservation
	// queueHeads holds, for each queue, the first job that waits for its cap on GPUs.
	queueHeads map[string]*Job

	explain  bool
	decision Decision
	waits    []Wait
}

func newPass(s *State) *pass {
	p := &pass{State: s, now: s.emptyPool(), soon: s.emptyPool(), empty: s.emptyPool(), groups: map[string]int{}, queueHeads: map[string]*Job{}}
	for _, r := range s.Running {
		p.now.take(r.Job, r.Devices)
		p.groups[r.Group]++
		if !r.Stopping {
			r.Devices &= s.GPUs
			p.soon.take(r.Job, r.Devices)
			p.active = append(p.active, r)
		}
	}
	p.usable = s.GPUs &^ (s.Foreign &^ s.HeldGPUs())
	p.now.free.gpus &= p.usable
	p.soon.free.gpus &= p.usable
	p.preemptible = s.candidates(p.active)
	return p
}

func (p *pass) run() {
	all := p.makeLines()
	take := func(l *shareLine, withinQuota bool) {
		j := l.jobs[0].Job
		l.jobs = l.jobs[1:]
		if p.consider(j, withinQuota) {
			p.charge(l, j)
		}
	}

	// First come the jobs within their share's quota. They are taken in order, so that small jobs do not pass large ones.
	skipped := map[*shareLine][]waitingJob{}
	drain(all, func(l *shareLine) bool {
		gpus := l.jobs[0].GPUCount()
		switch {
		case l.gpus+max(gpus, 1) > l.Quota:
			return false
		case gpus == 0:
			skipped[l] = append(skipped[l], l.jobs[0])
			l.jobs = l.jobs[1:]
		default:
			take(l, true)
		}
		return true
	})
	for l, jobs := range skipped {
		l.jobs = append(jobs, l.jobs...)
	}

	drain(all, func(l *shareLine) bool {
		if !p.explain && p.now.free.slots < 1 && !p.outranksAny(l.jobs[0].Job) {
			return false
		}
		take(l, false)
		return true
	})
}

// consider starts a job, preempts others for it or lets it wait. It reports whether the job counts against its share.
func (p *pass) consider(j *Job, withinQuota bool) bool {
	if p.empty.freeFor(j).lacks(j) != None {
		return p.setAside(j, TooLarge, nil)
	}
	if j.GroupLimit > 0 && p.groups[j.Group] >= j.GroupLimit {
		return p.setAside(j, GroupLimit, nil)
	}
	if !satisfiable(j.GPUs, p.usable) {
		return p.setAside(j, Foreign, nil)
	}
	if head := p.queueHeads[j.Queue]; head != nil && j.GPUCount() > 0 {
		if p.soon.freeFor(j).lacks(j) == QueueGPUs {
			return p.setAside(j, QueueGPUs, nil)
		}
		return p.setAside(j, Reserved, head)
	}

	soon := p.soon.freeFor(j)
	now := p.now.freeFor(j).intersect(soon)
	obstacle := now.lacks(j)
	if obstacle == None {
		now = p.reservation.allow(now, j, p.Now)
		if now.lacks(j) != None {
			p.wait(j, Reserved, p.reservation.Job)
		} else {
			p.start(j, now)
		}
		return true
	}
	if !p.reservation.competes(j) {
		if soon.lacks(j) == None || p.preempt(j, withinQuota) {
			// Promise it the resources that stopping jobs will free.
			p.keep(j, Union(assign(j.GPUs, p.soon.free.gpus, ^p.now.free.gpus)))
			p.wait(j, Stopping, nil)
			return true
		}
	}
	// A job that its own queue holds back has no claim on the machine.
	if obstacle == QueueGPUs {
		p.queueHeads[j.Queue] = j
	}
	if obstacle == QueueGPUs || obstacle == QueueSlots {
		return p.setAside(j, obstacle, nil)
	}
	if p.reservation == nil {
		p.reservation = p.reserve(j)
	}
	p.wait(j, obstacle, nil)
	return true
}

func (p *pass) start(j *Job, in resources) {
	devices := assign(j.GPUs, in.gpus, 0)
	p.now.take(j, Union(devices))
	p.reservation.backfilled(j, p.Now)
	p.keep(j, Union(devices))
	p.decision.Starts = append(p.decision.Starts, Start{Job: j, Devices: devices})
}

func (p *pass) keep(j *Job, devices Devices) {
	p.soon.take(j, devices)
	p.groups[j.Group]++
	p.active = append(p.active, Running{Job: j, Since: p.Now, Devices: devices})
}

func (p *pass) wait(j *Job, obstacle Obstacle, behind *Job) {
	if p.explain {
		p.waits = append(p.waits, Wait{Job: j, Position: len(p.waits) + 1, Obstacle: obstacle, Behind: behind})
	}
}

// setAside lets a job wait without counting it against its share.
func (p *pass) setAside(j *Job, obstacle Obstacle, behind *Job) bool {
	p.wait(j, obstacle, behind)
	return false
}

func (p *pass) outranksAny(j *Job) bool {
	return p.Preemption && len(p.preemptible) > 0 && j.Priority > p.preemptible[0].Priority
}

// candidate is a running job that might be preempted.
type candidate struct {
	Running
	// withinQuota marks a job that its share's quota covers. No other share may stop it.
	withinQuota bool
}

// candidates orders running jobs by how little is lost with them: the lowest priority, then the youngest.
func (c *Config) candidates(running []Running) []candidate {
	all := make([]candidate, len(running))
	for i, r := range running {
		all[i].Running = r
	}
	slices.SortFunc(all, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.Priority, b.Priority), b.Since.Compare(a.Since), cmp.Compare(b.ID, a.ID))
	})
	quotaUsed := map[string]int{}
	for i, r := range slices.Backward(all) {
		if gpus := r.GPUCount(); gpus > 0 && quotaUsed[r.Share]+gpus <= c.Shares[r.Share].Quota {
			quotaUsed[r.Share] += gpus
			all[i].withinQuota = true
		}
	}
	return all
}

// preempt stops just enough jobs for j to fit, and reports whether it could. If it cannot, it stops none.
func (p *pass) preempt(j *Job, withinQuota bool) bool {
	before := p.soon.freeFor(j)
	reclaims := withinQuota && !satisfiable(j.GPUs, before.gpus)
	if !reclaims && !p.outranksAny(j) {
		return false
	}
	outranks := func(c candidate) bool {
		protected := c.withinQuota && c.Share != j.Share
		return p.Preemption && c.Priority < j.Priority && !protected
	}
	fitsWithout := func(victims []candidate, spared int) bool {
		after := before
		for i, victim := range victims {
			if i != spared {
				after = after.plus(victim.Running, j)
			}
		}
		return after.lacks(j) == None
	}

	var victims []candidate
	for _, c := range p.preemptible {
		reclaimed := reclaims && c.Share != j.Share && !c.withinQuota && c.Devices != 0
		if outranks(c) || reclaimed {
			victims = append(victims, c)
		}
	}
	if !fitsWithout(victims, -1) {
		return false
	}
	for i := len(victims) - 1; i >= 0; i-- {
		if fitsWithout(victims, i) {
			victims = slices.Delete(victims, i, i+1)
		}
	}
	for _, victim := range victims {
		p.soon.release(victim.Running)
		p.active = slices.DeleteFunc(p.active, func(r Running) bool { return r.Job == victim.Job })
		p.preemptible = slices.DeleteFunc(p.preemptible, func(c candidate) bool { return c.Job == victim.Job })
		p.decision.Preemptions = append(p.decision.Preemptions, Preemption{Victim: victim.Job, For: j, Reclaim: !outranks(victim)})
	}
	return true
}
