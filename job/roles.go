package job

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Nodes is a number of nodes, written as N, or MIN:MAX for an elastic job.
// An elastic job starts with Min.
type Nodes struct{ Min, Max int }

// ParseNodes reads N or MIN:MAX.
func ParseNodes(text string) (Nodes, error) {
	low, high, ranged := strings.Cut(strings.TrimSpace(text), ":")
	if !ranged {
		high = low
	}
	minimum, errMin := strconv.Atoi(low)
	maximum, errMax := strconv.Atoi(high)
	switch {
	case errMin != nil || errMax != nil || minimum < 1:
		return Nodes{}, Errorf(ErrInvalid, "%q is not a number of nodes: write N or MIN:MAX, from 1", text)
	case minimum > maximum:
		return Nodes{}, Errorf(ErrInvalid, "nodes %s: MIN is over MAX", text)
	}
	return Nodes{Min: minimum, Max: maximum}, nil
}

// Elastic reports whether the job may change size.
func (n Nodes) Elastic() bool { return n.Max > n.Min }

func (n Nodes) String() string {
	if n.Elastic() {
		return strconv.Itoa(n.Min) + ":" + strconv.Itoa(n.Max)
	}
	return strconv.Itoa(n.Min)
}

// MarshalText implements [encoding.TextMarshaler].
func (n Nodes) MarshalText() ([]byte, error) { return []byte(n.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (n *Nodes) UnmarshalText(text []byte) (err error) {
	*n, err = ParseNodes(string(text))
	return err
}

// The roles that stint knows. Any other name is the user's own.
const (
	RoleMain      = "main"
	RoleWorker    = "worker"
	RolePS        = "ps"
	RoleEvaluator = "evaluator"
	RoleLauncher  = "launcher"
)

// Role is a group of identical replicas. What it leaves out comes from the Spec.
type Role struct {
	// Name is main, worker, ps, evaluator, launcher or the user's own.
	Name string `json:"name"`
	// Count is the number of replicas. The default is 1.
	Count int `json:"count,omitempty"`
	// Resources, when given, replaces the job's resources as a whole.
	Resources *Resources `json:"resources,omitempty"`
	// Env is added to the job's.
	Env map[string]string `json:"env,omitempty"`
	// Image replaces the job's.
	Image string `json:"image,omitempty"`
	// Command replaces the job's.
	Command Command `json:"command,omitzero"`
}

// ResolvedRoles returns the job's roles with every field filled in, the chief's
// first. A job that names none has one: main for a single node, else worker.
func (s *Spec) ResolvedRoles() []Role {
	roles := slices.Clone(s.Roles)
	worker := slices.IndexFunc(roles, func(r Role) bool { return r.Name == RoleWorker })
	switch {
	case worker >= 0:
		roles[worker].Count = cmp.Or(roles[worker].Count, s.Nodes.Min)
	case len(roles) == 0 && (max(s.Nodes.Min, s.Nodes.Max) <= 1 || s.Sbatch != nil):
		roles = []Role{{Name: RoleMain}}
	case s.Nodes.Min > 0 || !slices.ContainsFunc(roles, canLead):
		roles = append(roles, Role{Name: RoleWorker, Count: s.Nodes.Min})
	}
	slices.SortStableFunc(roles, func(a, b Role) int { return roleOrder(a.Name) - roleOrder(b.Name) })
	for i := range roles {
		r := &roles[i]
		r.Count = max(r.Count, 1)
		r.Image = cmp.Or(r.Image, s.Image)
		if r.Resources == nil {
			r.Resources = new(s.Resources)
		}
		if r.Command.IsZero() {
			r.Command = s.Command
		}
		env := make(map[string]string, len(s.Env)+len(r.Env))
		maps.Copy(env, s.Env)
		maps.Copy(env, r.Env)
		r.Env = env
	}
	return roles
}

// TotalGPUs returns how many GPUs the job, or each trial of a sweep, starts with over all its replicas.
func (s *Spec) TotalGPUs() int {
	if s.Sbatch != nil {
		return max(s.Nodes.Min, 1) * s.Resources.GPUs
	}
	total := 0
	for _, role := range s.ResolvedRoles() {
		total += role.Count * role.Resources.GPUs
	}
	return total
}

func canLead(r Role) bool { return r.Name != RolePS && r.Name != RoleEvaluator }

func roleOrder(name string) int {
	switch name {
	case RoleLauncher:
		return 0
	case RoleMain:
		return 1
	case RoleWorker:
		return 2
	case RolePS, RoleEvaluator:
		return 4
	}
	return 3
}

// Slot is one replica's place in a job.
type Slot struct {
	// Role is resolved, as by [Spec.ResolvedRoles].
	Role Role
	// Index counts within the role, and Rank within the job. Rank 0 is the chief.
	Index, Rank int
}

// Name returns the replica's name, such as worker-1.
func (s Slot) Name() string { return s.Role.Name + "-" + strconv.Itoa(s.Index) }

// Slots returns the replicas that the job starts with, by rank.
func (s *Spec) Slots() []Slot {
	var slots []Slot
	for _, role := range s.ResolvedRoles() {
		for i := range role.Count {
			slots = append(slots, Slot{Role: role, Index: i, Rank: len(slots)})
		}
	}
	return slots
}

// Slot returns the replica of a rank, which for an elastic job may lie beyond [Spec.Slots].
func (s *Spec) Slot(rank int) (Slot, bool) {
	index := rank
	var workers Role
	for _, role := range s.ResolvedRoles() {
		if index >= 0 && index < role.Count {
			return Slot{Role: role, Index: index, Rank: rank}, true
		}
		index -= role.Count
		if role.Name == RoleWorker {
			workers = role
		}
	}
	index += workers.Count
	if rank >= 0 && s.Nodes.Elastic() && index < s.Nodes.Max {
		return Slot{Role: workers, Index: index, Rank: rank}, true
	}
	return Slot{}, false
}
