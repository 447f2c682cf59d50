package policy

import (
	"cmp"
	"slices"
)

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
