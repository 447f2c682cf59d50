package job

import (
	"errors"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const mostProblems = 20

// problems collects what is wrong with a Spec, so that it is all reported at once.
type problems []error

func (p *problems) addIf(wrong bool, format string, args ...any) {
	switch {
	case !wrong || len(*p) > mostProblems:
	case len(*p) == mostProblems:
		*p = append(*p, Errorf(ErrInvalid, "there are more problems than these"))
	default:
		for i, arg := range args {
			if text, ok := arg.(string); ok {
				args[i] = shortened(text)
			}
		}
		*p = append(*p, Errorf(ErrInvalid, format, args...))
	}
}

// Validate reports all that is wrong with the Spec on any backend, as [ErrInvalid].
// A backend's own section may say what to run, so a Spec that has one need not have a command.
func (s *Spec) Validate() error {
	return s.ValidateFor(!reflect.ValueOf(s.Sections()).IsZero())
}

// ValidateFor is Validate for a caller that knows whether the backend supplies the command.
func (s *Spec) ValidateFor(commandSupplied bool) error {
	// This comes first, since the other checks are made for each role.
	if len(s.Roles) > maxRoles {
		return Errorf(ErrInvalid, "%d roles, and the limit is %d: give like replicas one role with a count", len(s.Roles), maxRoles)
	}
	var p problems
	s.checkIdentity(&p)
	s.checkCommand(&p)
	if !commandSupplied && s.Native == nil {
		s.checkRunnable(&p)
	}
	s.checkSbatch(&p)
	s.checkSource(&p)
	s.checkDeps(&p)
	s.checkEnv(&p)
	s.checkSize(&p)
	s.checkPolicy(&p)
	s.checkSweep(&p)
	return errors.Join(p...)
}

// ValidID reports whether id could be that of a job or a trial.
func ValidID(id string) bool {
	id, _, _ = SplitTrialID(id)
	return isWord(id, maxIDLength)
}

// isWord reports whether s is lower-case letters, digits and inner hyphens.
func isWord(s string, limit int) bool {
	return s != "" && len(s) <= limit && strings.Trim(s, "-") == s &&
		strings.Trim(s, "abcdefghijklmnopqrstuvwxyz0123456789-") == ""
}

func isPrintable(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl)
}

func (s *Spec) checkIdentity(p *problems) {
	p.addIf(s.ID != "" && !isWord(s.ID, maxIDLength),
		"id %q must be up to %d lower-case letters, digits and inner hyphens; a name can be any text", s.ID, maxIDLength)
	p.addIf(!isPrintable(s.Name), "name %q must be printable text", s.Name)
	p.addIf(utf8.RuneCountInString(s.Name) > maxNameLength, "the name is over %d characters: shorten it", maxNameLength)
	p.addIf(len(s.Labels) > maxLabels, "%d labels, and the limit is %d", len(s.Labels), maxLabels)
	for _, key := range slices.Sorted(maps.Keys(s.Labels)) {
		value := s.Labels[key]
		p.addIf(key == "" || strings.Contains(key, "=") || !isPrintable(key), "label key %q must be printable text with no =", key)
		p.addIf(!utf8.ValidString(value) || strings.ContainsRune(value, 0), "label %q must be UTF-8 text", key)
		p.addIf(max(utf8.RuneCountInString(key), utf8.RuneCountInString(value)) > maxNameLength,
			"label %.40q: a key or value may have up to %d characters", key, maxNameLength)
	}
}

// checkText refuses what a process cannot be given, or a plan cannot carry unchanged.
func checkText(p *problems, what string, texts ...string) {
	for _, text := range texts {
		p.addIf(!utf8.ValidString(text) || strings.ContainsRune(text, 0), "%s must be UTF-8 text with no NUL: %.60q", what, text)
		p.addIf(len(text) > maxArgLength, "%s has %d bytes, and a process takes at most %d: put it in a file", what, len(text), maxArgLength)
	}
}

func joinWords[T ~string](words []T, separator string) string {
	texts := make([]string, len(words))
	for i, word := range words {
		texts[i] = string(word)
	}
	return strings.Join(texts, separator)
}

// Limits on a Spec.
const (
	maxIDLength   = 48
	maxNameLength = 255
	maxLabels     = 64
	maxReplicas   = 4096
	maxRoles      = 32
	// maxArgLength is what Linux takes for one argument, or one NAME=value.
	maxArgLength = 128<<10 - 1
	// maxCommandSize leaves room for the machine's own variables in the 2 MiB that Linux takes in all.
	maxCommandSize = 1536 * KiB
	maxSweepKeys   = 256
	maxSweepSize   = 16 * MiB
)

// checkCommandSize refuses what no process could be started with.
func checkCommandSize(p *problems, role Role) {
	// Linux also counts the pointer to each text and the NUL after it.
	const overhead = 9
	var size Bytes
	for _, arg := range role.Command.Argv() {
		size += Bytes(len(arg) + overhead)
	}
	for name, value := range role.Env {
		size += Bytes(len(name) + len("=") + len(value) + overhead)
	}
	p.addIf(size > maxCommandSize, "the arguments and variables come to %d KiB, and the limit is %d KiB: put the data in a file",
		(size+KiB-1)/KiB, maxCommandSize/KiB)
}

// size is that of all the trials' keys and values, which are stored and listed with each trial.
func (s *Sweep) size() Bytes {
	size := 0
	trials := s.Len()
	for _, trial := range s.Trials {
		for key, value := range trial {
			size += (len(key) + len(value)) * (trials / len(s.Trials))
		}
	}
	for _, axis := range s.Grid {
		for _, value := range axis.Values {
			size += (len(axis.Key) + len(value)) * (trials / len(axis.Values))
		}
	}
	return Bytes(size)
}

// shortened keeps a value that is far too long from filling the screen.
func shortened(text string) string {
	const longest = 300
	if len(text) <= longest {
		return text
	}
	// A URL that is cut short may no longer show where its password ends.
	text = withoutCredentials(text)
	return strings.ToValidUTF8(text[:min(len(text), longest)], "") + "..."
}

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
	p.addIf(s.ProcsPerNode > 0 && s.Framework == "" && s.Native == nil && s.Sbatch == nil, "--procs-per-node needs a --framework to start the processes")
	traits := s.Framework.Traits()
	p.addIf(s.Framework != traits.Name, "unknown framework %q: use one of %s", s.Framework, joinWords(Frameworks(), ", "))
	p.addIf(s.ProcsPerNode > 1 && traits.OneProcess,
		"%s runs one process on each node, which uses all of its GPUs: leave out --procs-per-node", s.Framework)
	elastic := frameworksOr(func(t FrameworkTraits) bool { return t.Elastic })
	p.addIf(s.Nodes.Elastic() && !traits.Elastic, "nodes %s: an elastic job needs --framework %s", s.Nodes, elastic)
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
