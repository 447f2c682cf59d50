package dashboard

import (
	"bytes"
	"net/http"
	"strconv"
	"strings"

	"github.com/stintml/stint"
)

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
