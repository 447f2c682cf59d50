package job

import (
	"math"
	"slices"
)

func (r *Resources) check(p *problems) {
	p.addIf(r.CPUs < 0 || math.IsNaN(r.CPUs) || r.CPUs > 1<<20, "cpus must be a number from 0, not %v", r.CPUs)
	p.addIf(r.GPUs < 0 || r.GPUs > 1<<20, "gpus must be a number from 0, not %d", r.GPUs)
	p.addIf(r.Memory < 0 || r.Disk < 0, "memory and disk cannot be negative")
}

func (s *Spec) checkSize(p *problems) {
	s.Resources.check(p)
	reversed := s.Nodes.Max != 0 && s.Nodes.Min > s.Nodes.Max
	p.addIf(s.Nodes.Min < 0 || reversed, "nodes %d:%d: MIN is over MAX", s.Nodes.Min, s.Nodes.Max)
	p.addIf(s.Nodes.Min == 0 && s.Nodes.Max > 0, "nodes needs a minimum of at least 1")
	p.addIf(s.ProcsPerNode < 0, "procsPerNode cannot be negative")
	p.addIf(s.ProcsPerNode > 0 && s.Framework == "" && s.Native == nil, "--procs-per-node needs a --framework to start the processes")
	if s.Framework != "" && !slices.Contains(Frameworks(), s.Framework) {
		p.addIf(true, "unknown framework %q: use one of %s", s.Framework, joinWords(Frameworks()))
	}
	traits := s.Framework.Traits()
	p.addIf(s.ProcsPerNode > 1 && traits.OneProcess,
		"%s runs one process on each node, which uses all of its GPUs: leave out --procs-per-node", s.Framework)
	if s.Nodes.Elastic() {
		elastic := frameworksOr(func(t FrameworkTraits) bool { return t.Elastic })
		p.addIf(!traits.Elastic, "nodes %s: an elastic job needs --framework %s", s.Nodes, elastic)
	}
	seen := map[string]bool{}
	for _, role := range s.Roles {
		p.addIf(!isWord(role.Name, 20) || role.Name[0] < 'a', "role %q must be up to 20 lower-case letters, digits and inner hyphens, from a letter", role.Name)
		p.addIf(seen[role.Name], "role %s is given twice", role.Name)
		seen[role.Name] = true
		if role.Resources != nil {
			role.Resources.check(p)
		}
		s.checkRole(p, role)
	}
	p.addIf(seen[RoleMain] && seen[RoleLauncher] && traits.OneChief, "%s has one chief: give role main or launcher, not both", s.Framework)
	total := min(max(s.Nodes.Max-s.Nodes.Min, 0), maxReplicas+1)
	for _, role := range s.ResolvedRoles() {
		total += min(role.Count, maxReplicas+1)
	}
	p.addIf(total > maxReplicas, "a job may have up to %d replicas", maxReplicas)
}

func (s *Spec) checkRole(p *problems, role Role) {
	p.addIf(role.Count < 0, "role %s: the count cannot be negative", role.Name)
	switch role.Name {
	case RoleMain, RoleLauncher:
		p.addIf(role.Count > 1, "role %s is the chief, so there is one; use worker for the rest", role.Name)
	case RolePS, RoleEvaluator:
		owners := frameworksOr(func(t FrameworkTraits) bool { return t.UsesRole(role.Name) })
		p.addIf(s.Framework != "" && !s.Framework.Traits().UsesRole(role.Name), "role %s belongs to %s; %s has no use for it", role.Name, owners, s.Framework)
	case RoleWorker:
		p.addIf(role.Count > 0 && s.Nodes.Min > 0 && role.Count != s.Nodes.Min,
			"nodes %s and role worker=%d both count the workers: give one of them", s.Nodes, role.Count)
	}
}
