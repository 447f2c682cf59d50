package policy

import "slices"

// pass is one walk through the waiting jobs.
type pass struct {
	*State
	// now is what is free, and soon what will be, and is not promised, once the stopping jobs are gone.
	now, soon, empty *pool
	// usable are the GPUs that are free or ours.
	usable Devices
	// active holds the jobs that stay: those running, and those that this pass starts or promises room to.
	active []Running
	// preemptible holds the jobs that were running before this pass, the first to be given up first.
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
	var held Devices
	for _, r := range s.Running {
		held |= r.Devices
		p.now.take(r.Job, r.Devices)
		p.groups[r.Group]++
		if !r.Stopping {
			r.Devices &= s.GPUs
			p.soon.take(r.Job, r.Devices)
			p.active = append(p.active, r)
		}
	}
	p.usable = s.GPUs &^ (s.Foreign &^ held)
	p.now.free.gpus &= p.usable
	p.soon.free.gpus &= p.usable
	p.preemptible = s.candidates(p.active)
	return p
}

func (p *pass) run() {
	all := p.makeLanes()
	take := func(l *lane, entitled bool) {
		j := l.jobs[0].Job
		l.jobs = l.jobs[1:]
		if p.consider(j, entitled) {
			l.use += p.cost(j) * headStart
			l.gpus += j.GPUCount()
		}
	}

	// A quota covers a share's jobs in the share's own order, so that its small jobs do not pass its large ones.
	skipped := map[*lane][]aged{}
	all.drain(func(l *lane) bool {
		switch gpus := l.jobs[0].GPUCount(); {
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

	all.drain(func(l *lane) bool {
		if !p.explain && p.now.free.slots < 1 && !p.outranksAny(l.jobs[0].Job) {
			return false
		}
		take(l, false)
		return true
	})
}

// consider starts a job, makes room for it or lets it wait. It reports whether the job competes for the machine now.
func (p *pass) consider(j *Job, entitled bool) bool {
	whole := p.empty.roomFor(j)
	if whole.lacks(j) != None {
		return p.setAside(j, TooLarge, nil)
	}
	if j.GroupLimit > 0 && p.groups[j.Group] >= j.GroupLimit {
		return p.setAside(j, GroupLimit, nil)
	}
	if !satisfiable(j.GPUs, p.usable) {
		return p.setAside(j, Foreign, nil)
	}
	if head := p.queueHeads[j.Queue]; head != nil && j.GPUCount() > 0 {
		if p.soon.roomFor(j).lacks(j) == QueueGPUs {
			return p.setAside(j, QueueGPUs, nil)
		}
		return p.setAside(j, Reserved, head)
	}

	soon := p.soon.roomFor(j)
	now := p.now.roomFor(j).intersect(soon)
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
	if !p.reservation.competes(j) && (soon.lacks(j) == None || p.preempt(j, entitled)) {
		p.promise(j)
		return true
	}
	// A job that its own queue holds back has no claim on the machine.
	switch obstacle {
	case QueueGPUs:
		p.queueHeads[j.Queue] = j
		return p.setAside(j, obstacle, nil)
	case QueueSlots:
		return p.setAside(j, obstacle, nil)
	}
	if p.reservation == nil {
		p.reservation = p.reserve(j)
	}
	p.wait(j, obstacle, nil)
	return true
}

func (p *pass) start(j *Job, in room) {
	devices := assign(j.GPUs, in.gpus, 0)
	p.now.take(j, Union(devices))
	p.reservation.backfilled(j, p.Now)
	p.keep(j, Union(devices))
	p.decision.Starts = append(p.decision.Starts, Start{Job: j, Devices: devices})
}

// promise keeps for j the room that stopping jobs will leave.
func (p *pass) promise(j *Job) {
	p.keep(j, Union(assign(j.GPUs, p.soon.free.gpus, ^p.now.free.gpus)))
	p.wait(j, Stopping, nil)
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

func (p *pass) drop(victim *Job) {
	p.active = slices.DeleteFunc(p.active, func(r Running) bool { return r.Job == victim })
	p.preemptible = slices.DeleteFunc(p.preemptible, func(c candidate) bool { return c.Job == victim })
}
