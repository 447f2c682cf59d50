// Package ranking orders a sweep's trials by a training curve.
package ranking

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/stintml/stint/job"
)

// Ranking is the order of a sweep's trials by one curve.
type Ranking struct {
	Metric    string    `json:"metric"`
	Direction Direction `json:"direction"`
	// ByLast says that the last values decide, because a trial's record does not hold its best one.
	ByLast bool `json:"byLast,omitempty"`
	// Order holds the IDs of the trials, the best first.
	Order []string `json:"order"`
	// Best is the first of them, unless it has no value or ended without success.
	Best string `json:"best,omitempty"`
}

// Metrics returns the names of the trials' curves, those most likely to be the goal first.
func Metrics(trials []job.Status) []string {
	interests := map[string]int{}
	add := func(trial *job.Status, name string) {
		if _, known := interests[name]; known {
			return
		}
		interests[name] = 0
		// A script that prints its own parameters has not measured them.
		if _, isParameter := trial.Params[name]; !isParameter {
			interests[name] = interest(name)
		}
	}
	for i := range trials {
		for name := range trials[i].Metrics {
			add(&trials[i], name)
		}
		for name := range trials[i].MetricRanges {
			add(&trials[i], name)
		}
	}
	return slices.SortedFunc(maps.Keys(interests), func(a, b string) int {
		return cmp.Or(cmp.Compare(interests[b], interests[a]), cmp.Compare(a, b))
	})
}

// Rank ranks trials by NAME, NAME:min or NAME:max, or by the likeliest goal if by is empty.
// In that case it returns nil if stint knows the direction of none of their curves.
func Rank(trials []job.Status, by string) (*Ranking, error) {
	metrics := Metrics(trials)
	if by == "" {
		if len(metrics) == 0 || DirectionOf(metrics[0]) == "" {
			return nil, nil
		}
		if _, isParameter := trials[0].Params[metrics[0]]; isParameter {
			return nil, nil
		}
		by = metrics[0]
	}
	r := &Ranking{Metric: by, Direction: DirectionOf(by)}
	for _, direction := range []Direction{Min, Max} {
		if name, ok := strings.CutSuffix(by, ":"+string(direction)); ok {
			r.Metric = name
			r.Direction = direction
		}
	}
	if !slices.Contains(metrics, r.Metric) {
		return nil, job.Errorf(job.ErrNotFound, "no trial has logged %q; they have: %s", r.Metric, cmp.Or(strings.Join(metrics, ", "), "nothing yet"))
	}
	if r.Direction == "" {
		return nil, job.Errorf(job.ErrInvalid, "stint does not know whether a lower or a higher %s is better: write %[1]s:min or %[1]s:max", r.Metric)
	}
	r.ByLast = slices.ContainsFunc(trials, func(trial job.Status) bool {
		_, hasLast := trial.Metrics[r.Metric]
		_, hasRange := trial.MetricRanges[r.Metric]
		return hasLast && !hasRange
	})
	order := r.order(trials)
	for _, i := range order {
		r.Order = append(r.Order, trials[i].ID)
	}
	first := &trials[order[0]]
	if _, ok := r.value(first); ok && stateGroup(first.State) == 0 {
		r.Best = first.ID
	}
	return r, nil
}

// Sorted returns the trials with the best first. Those that were stopped follow the
// rest whatever they printed, and those that failed come last.
func (r *Ranking) Sorted(trials []job.Status) []job.Status {
	sorted := make([]job.Status, len(trials))
	for place, i := range r.order(trials) {
		sorted[place] = trials[i]
	}
	return sorted
}

// order returns the trials' indexes as [Ranking.Sorted] orders them. A status is too large to move about in a sort.
func (r *Ranking) order(trials []job.Status) []int {
	type key struct {
		group, lacksValue int
		value             float64
	}
	keys := make([]key, len(trials))
	order := make([]int, len(trials))
	for i := range trials {
		order[i] = i
		value, ok := r.value(&trials[i])
		if r.Direction == Max {
			value = -value
		}
		keys[i] = key{group: stateGroup(trials[i].State), value: value}
		if !ok {
			keys[i].lacksValue = 1
		}
	}
	slices.SortFunc(order, func(a, b int) int {
		x, y := keys[a], keys[b]
		return cmp.Or(cmp.Compare(x.group, y.group), cmp.Compare(x.lacksValue, y.lacksValue), cmp.Compare(x.value, y.value), cmp.Compare(a, b))
	})
	return order
}

func stateGroup(state job.State) int {
	switch state {
	case job.Cancelled, job.Skipped:
		return 1
	case job.Failed, job.Unknown:
		return 2
	}
	return 0
}

// value returns the figure that decides a trial's place.
func (r *Ranking) value(trial *job.Status) (float64, bool) {
	if r.ByLast {
		last, ok := trial.Metrics[r.Metric]
		return last, ok
	}
	return BestValue(trial, r.Metric, r.Direction)
}

// BestValue returns the best value that a job's curve reached, if that was recorded.
func BestValue(status *job.Status, metric string, direction Direction) (float64, bool) {
	reached, ok := status.MetricRanges[metric]
	if direction == Max {
		return reached.Max, ok
	}
	return reached.Min, ok
}

// Title returns a heading that says how the trials are ordered.
func (r *Ranking) Title() string {
	how := r.Direction.Superlative() + " is best"
	if r.ByLast {
		how += "; by last values, since the best were not recorded"
	}
	return "Trials, best " + r.Metric + " first (" + how + ")"
}

// AddWarnings adds the trials' warnings to their sweep's, since nobody opens each
// trial to learn that its model was not registered.
func AddWarnings(sweep *job.Status, trials []job.Status) {
	const most = 10
	var warnings []string
	warned := map[string][]string{}
	for _, trial := range trials {
		for _, warning := range trial.Warnings {
			if warned[warning] == nil && !slices.Contains(sweep.Warnings, warning) {
				warnings = append(warnings, warning)
			}
			warned[warning] = append(warned[warning], trial.ID)
		}
	}
	for _, warning := range warnings[:min(len(warnings), most)] {
		ids := warned[warning]
		who := ids[0]
		if len(ids) > 1 {
			who += fmt.Sprintf(" and %d more", len(ids)-1)
		}
		sweep.Warnings = append(sweep.Warnings, who+": "+warning)
	}
	if len(warnings) > most {
		sweep.Warnings = append(sweep.Warnings, fmt.Sprintf("the trials have %d more warnings: `stint get %s -o json` has them all", len(warnings)-most, sweep.ID))
	}
}
