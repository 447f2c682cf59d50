package policy

import (
	"cmp"
	"slices"
)

// candidate is a running job that might be preempted.
type candidate struct {
	Running
	// covered marks a job within its share's quota, which no other share may stop.
	covered bool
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
	covered := map[string]int{}
	for i, r := range slices.Backward(all) {
		if gpus := r.GPUCount(); gpus > 0 && covered[r.Share]+gpus <= c.Shares[r.Share].Quota {
			covered[r.Share] += gpus
			all[i].covered = true
		}
	}
	return all
}

// preempt stops a set of jobs that makes room for j and has none to spare. Where there is no such set it stops none.
func (p *pass) preempt(j *Job, entitled bool) bool {
	before := p.soon.roomFor(j)
	reclaims := entitled && !satisfiable(j.GPUs, before.gpus)
	if !reclaims && !p.outranksAny(j) {
		return false
	}
	outranks := func(c candidate) bool {
		return p.Preemption && c.Priority < j.Priority && (c.Share == j.Share || !c.covered)
	}
	fitsWithout := func(victims []candidate, spared int) bool {
		after := before
		for i, victim := range victims {
			if i != spared {
				after = after.without(victim.Running, j)
			}
		}
		return after.lacks(j) == None
	}

	var victims []candidate
	for _, c := range p.preemptible {
		borrows := c.Share != j.Share && !c.covered && c.Devices != 0
		if outranks(c) || reclaims && borrows {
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
		p.drop(victim.Job)
		p.decision.Preemptions = append(p.decision.Preemptions, Preemption{Victim: victim.Job, For: j, Reclaim: !outranks(victim)})
	}
	return true
}
