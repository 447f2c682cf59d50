package job

import (
	"errors"
	"maps"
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
	s.checkSource(&p)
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

func joinWords[T ~string](words []T) string {
	texts := make([]string, len(words))
	for i, word := range words {
		texts[i] = string(word)
	}
	return strings.Join(texts, ", ")
}
