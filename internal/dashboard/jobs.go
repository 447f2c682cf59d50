package dashboard

import (
	"bytes"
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
	// Packages and GPUs sum up the status's environment.
	Packages  string     `json:"packages,omitempty"`
	GPUs      string     `json:"gpus,omitempty"`
	TimeTable *timeTable `json:"timeTable,omitempty"`
	comparison
}

// timeTable is the status's TimeSpent, as `get` shows it.
type timeTable struct {
	Title  string     `json:"title"`
	Header []string   `json:"header"`
	Rows   [][]string `json:"rows"`
	Notes  []string   `json:"notes,omitempty"`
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
	status, trials, err := j.Describe(r.Context())
	if err != nil {
		return nil, err
	}
	page := jobPage{Status: status}
	if env := status.Environment; env != nil {
		page.Packages, _ = present.Packages(env.Packages)
		page.GPUs = present.GPUs(env)
	}
	if header, rows := present.TimeSpent(status); rows != nil {
		page.TimeTable = &timeTable{present.TimeSpentTitle(status), header, rows, status.TimeSpent.Notes}
	}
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
	page.comparison = compare(r, status, trials)
	return page, nil
}

// compare also adds the trials' warnings to sweep.
func compare(r *http.Request, sweep *job.Status, trials []job.Status) comparison {
	const mostTrials = 500
	if len(trials) == 0 {
		return comparison{}
	}
	dropDetails(trials)
	ranking.AddWarnings(sweep, trials)
	c := comparison{Metrics: ranking.Metrics(trials), Title: "Trials"}
	// A bookmark may name a curve that no trial has printed yet.
	var err error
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
	return c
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

// mostLines is how many lines of a log a page holds. The rest is reached by searching.
const mostLines = 1000

func logOptions(r *http.Request) stint.LogOptions {
	attempt, _ := strconv.Atoi(r.URL.Query().Get("attempt"))
	return stint.LogOptions{Replica: r.URL.Query().Get("replica"), Attempt: max(attempt, 0)}
}

// streamLog sends the end of the log and follows it or, for ?all, sends the whole as a file.
func streamLog(w http.ResponseWriter, r *http.Request, j *stint.Job) error {
	options := logOptions(r)
	if r.URL.Query().Has("all") {
		w.Header().Set("Content-Disposition", `attachment; filename="job.log"`)
	} else {
		options.Follow = true
		options.Tail = new(mostLines)
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	out := &flushingWriter{ResponseWriter: w}
	err := j.Logs(r.Context(), out, options)
	if err != nil && out.started {
		panic(http.ErrAbortHandler) // the only way left to say that the log is not whole
	}
	return err
}

type flushingWriter struct {
	http.ResponseWriter
	started bool
}

func (w *flushingWriter) Write(p []byte) (int, error) {
	w.started = true
	n, err := w.ResponseWriter.Write(p)
	if err != nil {
		return n, err
	}
	return n, http.NewResponseController(w.ResponseWriter).Flush()
}

func searchLog(r *http.Request, j *stint.Job) (any, error) {
	found := &matches{text: bytes.ToLower([]byte(r.URL.Query().Get("q"))), Lines: []match{}}
	if err := j.Logs(r.Context(), found, logOptions(r)); err != nil {
		return nil, err
	}
	if len(found.line) > 0 {
		found.endLine()
	}
	return found, nil
}

// matches keeps the first lines that hold a text, and counts them all, in constant memory.
type matches struct {
	Total int     `json:"total"`
	Lines []match `json:"lines"`

	text, line []byte
	number     int
}

type match struct {
	Number int    `json:"number"`
	Text   string `json:"text"`
}

func (m *matches) Write(p []byte) (int, error) {
	const longestSearched = 1 << 20
	for piece := range bytes.Lines(p) {
		m.line = append(m.line, piece[:min(len(piece), longestSearched-len(m.line))]...)
		if piece[len(piece)-1] == '\n' {
			m.endLine()
		}
	}
	return len(p), nil
}

func (m *matches) endLine() {
	const longestShown = 2000
	m.number++
	if bytes.Contains(bytes.ToLower(m.line), m.text) {
		m.Total++
		if len(m.Lines) < mostLines {
			m.Lines = append(m.Lines, match{m.number, strings.TrimRight(string(m.line[:min(len(m.line), longestShown)]), "\r\n")})
		}
	}
	m.line = m.line[:0]
}
