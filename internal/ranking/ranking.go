// Package ranking orders a sweep's trials by a training curve.
package ranking

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/stintml/stint"
	"github.com/stintml/stint/job"
)

// Trials returns a sweep's trials in order, each with its latest metrics.
func Trials(ctx context.Context, sweep *stint.Job) ([]job.Status, error) {
	jobs, err := sweep.Trials(ctx)
	if err != nil {
		return nil, err
	}
	trials := make([]job.Status, len(jobs))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for i, j := range jobs {
		if trials[i] = j.Seen(); trials[i].Metrics != nil || trials[i].StartedAt == nil {
			continue
		}
		group.Go(func() error {
			status, err := j.Status(ctx)
			if err == nil {
				trials[i].Metrics = status.Metrics
			}
			return err
		})
	}
	return trials, group.Wait()
}

// Metrics returns the names of the trials' curves, those most likely to be the goal first.
func Metrics(trials []job.Status) []string {
	names := map[string]float64{}
	for _, t := range trials {
		maps.Copy(names, t.Metrics)
	}
	return slices.SortedFunc(maps.Keys(names), func(a, b string) int {
		return cmp.Or(cmp.Compare(interest(b), interest(a)), cmp.Compare(a, b))
	})
}

func interest(name string) int {
	score := 0
	if HigherIsBetter(name) || hasAny(name, "loss", "err", "perplexity", "ppl") {
		score += 2
		if hasAny(name, "val", "test") {
			score++
		}
	}
	return score
}

// HigherIsBetter guesses from a curve's name which way is up.
func HigherIsBetter(name string) bool {
	return hasAny(name, "acc", "auc", "f1", "score", "reward", "precision", "recall", "bleu", "rouge", "iou") && !hasAny(name, "loss")
}

func hasAny(name string, words ...string) bool {
	name = strings.ToLower(name)
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(name, word) })
}

// Sort puts the best trial first, and last those that lack the metric.
func Sort(trials []job.Status, metric string, higherIsBetter bool) {
	slices.SortStableFunc(trials, func(a, b job.Status) int {
		x, hasX := a.Metrics[metric]
		y, hasY := b.Metrics[metric]
		switch {
		case hasX != hasY && hasX:
			return -1
		case hasX != hasY:
			return 1
		case higherIsBetter:
			return cmp.Compare(y, x)
		}
		return cmp.Compare(x, y)
	})
}
