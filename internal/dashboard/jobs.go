package dashboard

import (
	"errors"
	"io"
	"mime"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/stintml/stint"
	"github.com/stintml/stint/internal/present"
	"github.com/stintml/stint/internal/present/ranking"
	"github.com/stintml/stint/job"
)

type jobPage struct {
	Status   *job.Status        `json:"status"`
	Why      *stint.Explanation `json:"why,omitempty"`
	SpecYAML string             `json:"specYaml,omitempty"`
	comparison
}

// comparison is a sweep's trials, best first by Metric if there is one.
type comparison struct {
	Trials  []job.Status     `json:"trials,omitempty"`
	Metrics []string         `json:"metrics,omitempty"`
	Metric  string           `json:"metric,omitempty"`
	Ranking *ranking.Ranking `json:"ranking,omitempty"`
	// Title says how the trials are ordered.
	Title string `json:"title,omitempty"`
}

func details(r *http.Request, j *stint.Job) (any, error) {
	status, err := j.Status(r.Context())
	if err != nil {
		return nil, err
	}
	page := jobPage{Status: status}
	if status.Spec != nil {
		var text strings.Builder
		if err := present.YAML(&text, status.Spec); err != nil {
			return nil, err
		}
		page.SpecYAML = text.String()
		status.Spec = nil
	}
	page.Why, err = j.Why(r.Context())
	if err != nil {
		page.Why = &stint.Explanation{Causes: []job.Cause{{Reason: "Unknown", Message: err.Error()}}}
	}
	page.comparison, err = compare(r, j, status)
	return page, err
}

// compare also adds the trials' warnings to sweep.
func compare(r *http.Request, j *stint.Job, sweep *job.Status) (comparison, error) {
	const mostTrials = 500
	trials, err := summaries(ranking.Trials(r.Context(), j))
	if err != nil || len(trials) == 0 {
		return comparison{}, err
	}
	ranking.AddWarnings(sweep, trials)
	c := comparison{Metrics: ranking.Metrics(trials), Title: "Trials"}
	// A bookmark may name a curve that no trial has printed yet.
	c.Ranking, err = ranking.Rank(trials, r.URL.Query().Get("metric"))
	if errors.Is(err, job.ErrNotFound) {
		c.Ranking, _ = ranking.Rank(trials, "") // only a name can be wrong
	}
	if c.Ranking != nil {
		c.Metric = c.Ranking.Metric
		c.Title = c.Ranking.Title()
		trials = c.Ranking.Sorted(trials)
	} else if len(c.Metrics) > 0 {
		c.Title = "Trials, not ranked (choose under Rank by which way is better)"
	}
	c.Trials = trials[:min(len(trials), mostTrials)]
	return c, nil
}

func cancelJob(r *http.Request, j *stint.Job) (any, error) {
	return j.Seen(), j.Cancel(r.Context(), "from the dashboard")
}

func retryJob(r *http.Request, j *stint.Job) (any, error) {
	again, err := j.Retry(r.Context(), stint.RetryOptions{})
	if err != nil {
		return nil, err
	}
	return again.Seen(), nil
}

func listFiles(r *http.Request, j *stint.Job) (any, error) {
	const mostFiles = 200
	files, err := j.Files(r.Context(), stint.PullOptions{})
	return map[string]any{"total": len(files), "files": files[:min(len(files), mostFiles)]}, err
}

func download(w http.ResponseWriter, r *http.Request, j *stint.Job) error {
	files, err := j.Files(r.Context(), stint.PullOptions{})
	if err != nil {
		return err
	}
	name := r.URL.Query().Get("path")
	i := slices.IndexFunc(files, func(f job.File) bool { return f.Path == name && f.Link == "" })
	if i < 0 {
		return job.Errorf(job.ErrNotFound, "%s has no result %q", j.ID(), name)
	}
	content, err := j.Open(r.Context(), files[i], 0)
	if err != nil {
		return err
	}
	defer content.Close()
	// Whatever the job wrote, the browser saves it and never runs it.
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(name)}))
	w.Header().Set("Content-Length", strconv.FormatInt(files[i].Size, 10))
	_, _ = io.CopyN(w, content, files[i].Size) // the length shows the browser a short copy
	return nil
}
