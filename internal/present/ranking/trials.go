package ranking

import (
	"context"
	"fmt"
	"slices"

	"github.com/stintml/stint"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/job"
)

// Trials returns a sweep's trials in order, each with its metrics and warnings.
func Trials(ctx context.Context, sweep *stint.Job) ([]job.Status, error) {
	jobs, err := sweep.Trials(ctx)
	if err != nil {
		return nil, err
	}
	return parallel.Map(ctx, jobs, func(ctx context.Context, j *stint.Job) (job.Status, error) {
		trial := j.Seen()
		if trial.Metrics != nil || trial.StartedAt == nil {
			return trial, nil
		}
		status, err := j.Status(ctx)
		if err == nil {
			trial.Metrics = status.Metrics
			trial.MetricRanges = status.MetricRanges
			trial.Warnings = status.Warnings
		}
		return trial, err
	})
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
