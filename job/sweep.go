package job

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// MaxTrials is the most trials that a sweep may have. A later release may raise it.
const MaxTrials = 10_000

// Sweep runs a job once for each of Trials crossed with each point of Grid.
// {{key}} in arguments and env values is replaced by the trial's value.
type Sweep struct {
	// Grid lists the values of each key. The last key changes fastest.
	Grid []Axis `json:"grid,omitempty"`
	// Trials lists whole sets of parameters.
	Trials []map[string]string `json:"trials,omitempty"`
	// MaxParallel is how many trials may run at once.
	MaxParallel int `json:"maxParallel,omitempty"`
}

// Axis is one key of a grid.
type Axis struct {
	// Key is the name between the braces.
	Key string `json:"key"`
	// Values are kept as typed.
	Values []string `json:"values"`
}

// Len returns the number of trials, or MaxTrials+1 if there are more than MaxTrials. A nil Sweep has none.
func (s *Sweep) Len() int {
	if s == nil {
		return 0
	}
	n := min(max(len(s.Trials), 1), MaxTrials+1)
	for _, axis := range s.Grid {
		n = min(n*len(axis.Values), MaxTrials+1)
	}
	return n
}

// Params returns the parameters of trial i, counted from 0.
func (s *Sweep) Params(i int) map[string]string {
	params := map[string]string{}
	for _, axis := range slices.Backward(s.Grid) {
		params[axis.Key] = axis.Values[i%len(axis.Values)]
		i /= len(axis.Values)
	}
	if len(s.Trials) > 0 {
		maps.Copy(params, s.Trials[i])
	}
	return params
}

// TrialID returns the ID of trial i of a sweep.
func TrialID(sweepID string, i int) string { return sweepID + "." + strconv.Itoa(i) }

// SplitTrialID undoes [TrialID]. For any other ID it returns the ID and false.
func SplitTrialID(id string) (sweepID string, trial int, ok bool) {
	sweepID, suffix, _ := strings.Cut(id, ".")
	trial, err := strconv.Atoi(suffix)
	if err != nil || trial < 0 || strconv.Itoa(trial) != suffix {
		return id, 0, false
	}
	return sweepID, trial, true
}

// SweepStatus counts the trials of a sweep.
type SweepStatus struct {
	Total  int           `json:"total"`
	Counts map[State]int `json:"counts"`
}

// State returns the state of the sweep as a whole. It is final once every trial's is.
func (s SweepStatus) State() State {
	ended := 0
	for state, n := range s.Counts {
		if state.Final() {
			ended += n
		}
	}
	switch {
	case ended >= s.Total:
		for _, state := range []State{Failed, Unknown, Cancelled, Skipped} {
			if s.Counts[state] > 0 {
				return state
			}
		}
		return Succeeded
	case s.Counts[Running] > 0:
		return Running
	case s.Counts[Starting] > 0:
		return Starting
	case ended+s.Counts[Held] >= s.Total:
		return Held
	}
	return Queued
}

// Summarize fills in a sweep's state, counts, times, exit code and Unpulled from its trials, given in order.
func (s *Status) Summarize(trials []Status) {
	s.Sweep = &SweepStatus{Total: len(trials), Counts: map[State]int{}}
	s.StartedAt = nil
	s.FinishedAt = nil
	s.ExitCode = nil
	s.Unpulled = false
	for _, t := range trials {
		s.Sweep.Counts[t.State]++
		if t.Unconfirmed != nil {
			s.Unconfirmed = t.Unconfirmed
		}
		if t.StartedAt != nil && !t.StartedAt.After(*cmp.Or(s.StartedAt, t.StartedAt)) {
			s.StartedAt = t.StartedAt
		}
	}
	s.State = s.Sweep.State()
	if !s.State.Final() {
		return
	}
	s.warnOfTrials(trials)
	found := false
	for _, t := range trials {
		s.Unpulled = s.Unpulled || t.Unpulled
		if t.FinishedAt != nil && !t.FinishedAt.Before(*cmp.Or(s.FinishedAt, t.FinishedAt)) {
			s.FinishedAt = t.FinishedAt
		}
		if t.State == s.State && !found {
			found = true
			s.Reason = t.Reason
			s.ExitCode = t.ExitCode
			if t.State != Succeeded {
				s.Message = fmt.Sprintf("%d of %d trials %s, first %s", s.Sweep.Counts[t.State], len(trials), t.State, t.ID)
			}
		}
	}
}

// warnOfTrials adds the first few of the trials' warnings, each once, with the trials that have it.
func (s *Status) warnOfTrials(trials []Status) {
	const most = 5
	var warnings []string
	warned := map[string][]string{}
	for _, t := range trials {
		for _, warning := range t.Warnings {
			if warned[warning] == nil {
				warnings = append(warnings, warning)
			}
			warned[warning] = append(warned[warning], t.ID)
		}
	}
	for _, warning := range warnings[:min(len(warnings), most)] {
		who := warned[warning][0]
		if others := len(warned[warning]) - 1; others > 0 {
			who += " and " + strconv.Itoa(others) + " more"
		}
		if text := who + ": " + warning; !slices.Contains(s.Warnings, text) {
			s.Warnings = append(s.Warnings, text)
		}
	}
}
