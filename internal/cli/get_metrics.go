package cli

import (
	"fmt"
	"maps"
	"slices"

	"github.com/stintml/stint/internal/present"
	"github.com/stintml/stint/internal/present/ranking"
	"github.com/stintml/stint/job"
)

// printTrials prints a sweep's table, in the order of ranked if there is one.
func (a *app) printTrials(trials []job.Status, ranked *ranking.Ranking) error {
	if len(trials) == 0 {
		return nil
	}
	title := "Trials"
	metrics := ranking.Metrics(trials)
	if ranked != nil {
		title = ranked.Title()
		trials = ranked.Sorted(trials)
		metrics = slices.DeleteFunc(metrics, func(name string) bool { return name == ranked.Metric })
		metrics = slices.Insert(metrics, 0, ranked.Metric)
	} else if len(metrics) > 0 {
		title = fmt.Sprintf("Trials, not ranked (say which way is better, as in --rank-by %s:min or %[1]s:max)", metrics[0])
	}
	if !a.wide() {
		metrics = metrics[:min(len(metrics), 4)]
	}
	showsBest := ranked != nil && !ranked.ByLast
	keys := slices.Sorted(maps.Keys(trials[0].Params))
	columns := slices.Clone(keys)
	if showsBest {
		columns = append(columns, "best "+ranked.Metric)
	}
	for _, name := range metrics {
		columns = append(columns, "last "+name)
	}
	table := a.section(present.Safe(title), "ID", "STATE", "EXIT", "TIME")
	for _, name := range columns {
		table.Header = append(table.Header, present.Safe(name))
	}
	for _, t := range trials {
		cells := []string{t.ID, stateCell(&t), present.Optional(t.ExitCode), present.Elapsed(t.StartedAt, t.FinishedAt)}
		for _, key := range keys {
			cells = append(cells, t.Params[key])
		}
		if showsBest {
			cells = append(cells, bestValue(&t, ranked.Metric, ranked.Direction))
		}
		for _, name := range metrics {
			cells = append(cells, lastValue(&t, name))
		}
		table.AddWithState(t.State, cells...)
	}
	return table.Write(a.stdout)
}

// printMetrics prints the last value of each curve, and the best where that is another.
func (a *app) printMetrics(s *job.Status) {
	last := map[string]string{}
	best := map[string]string{}
	for _, name := range ranking.Metrics([]job.Status{*s}) {
		last[name] = lastValue(s, name)
		direction := ranking.DirectionOf(name)
		if value := bestValue(s, name, direction); direction != "" && value != "" && value != last[name] {
			best[name] = value + " (" + direction.Superlative() + ")"
		}
	}
	a.field("Metrics", pairs(last, "  "))
	a.field("Best", pairs(best, "  "))
}

func lastValue(s *job.Status, metric string) string {
	if value, ok := s.Metrics[metric]; ok {
		return present.Number(value)
	}
	if _, ok := s.MetricRanges[metric]; ok {
		return "diverged"
	}
	return ""
}

func bestValue(s *job.Status, metric string, direction ranking.Direction) string {
	if value, ok := ranking.BestValue(s, metric, direction); ok {
		return present.Number(value)
	}
	return ""
}
