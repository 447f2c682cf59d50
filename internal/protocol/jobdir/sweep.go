package jobdir

import (
	"context"
	"fmt"
	"path"
	"strconv"
	"time"

	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// trialEnd is how a trial's last attempt ended.
type trialEnd struct {
	Version    int        `json:"version"`
	State      job.State  `json:"state"`
	Reason     job.Reason `json:"reason,omitempty"`
	ExitCode   *int       `json:"exitCode,omitempty"`
	StartedAt  *time.Time `json:"startedAt,omitempty"`
	FinishedAt *time.Time `json:"finishedAt,omitempty"`
}

// EndTrial stores how a trial of a sweep ended. If all the trials have now ended, it returns their
// statuses. Several trials that end at once may all get them.
func EndTrial(ctx context.Context, store storage.Store, sweep string, trial, total int, s *job.Status) ([]job.Status, error) {
	dir := path.Join(Job(sweep), EndedDir)
	file := func(trial int) string { return path.Join(dir, strconv.Itoa(trial)+".json") }
	if err := WriteJSON(ctx, store, file(trial), trialEnd{Version, s.State, s.Reason, s.ExitCode, s.StartedAt, s.FinishedAt}); err != nil {
		return nil, err
	}
	if ended, err := store.Children(ctx, dir); err != nil || len(ended) < total {
		return nil, err
	}
	trials := make([]int, total)
	for i := range trials {
		trials[i] = i
	}
	return parallel.Map(ctx, trials, func(ctx context.Context, trial int) (job.Status, error) {
		end, err := readJSON[trialEnd](ctx, store, file(trial))
		if err != nil {
			return job.Status{}, err
		} else if end == nil {
			return job.Status{}, fmt.Errorf("%s is missing", file(trial))
		}
		return job.Status{
			ID: job.TrialID(sweep, trial), State: end.State, Reason: end.Reason, ExitCode: end.ExitCode,
			StartedAt: end.StartedAt, FinishedAt: end.FinishedAt,
		}, nil
	})
}
