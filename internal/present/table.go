package present

import (
	"bytes"
	"io"
	"regexp"
	"strings"
	"sync"

	"golang.org/x/text/width"

	"github.com/stintml/stint/job"
)

// Colour is a terminal's text style.
type Colour string

// The styles in use.
const (
	Plain  Colour = ""
	Bold   Colour = "\x1b[1m"
	Faint  Colour = "\x1b[2m"
	Red    Colour = "\x1b[31m"
	Green  Colour = "\x1b[32m"
	Yellow Colour = "\x1b[33m"
	Cyan   Colour = "\x1b[36m"
	reset         = "\x1b[0m"
)

// Paint returns text in the colour, if colours are on.
func (c Colour) Paint(on bool, text string) string {
	if !on || c == Plain {
		return text
	}
	return string(c) + text + reset
}

// StateColour returns the colour that a state is shown in.
func StateColour(state job.State) Colour {
	switch state {
	case job.Succeeded:
		return Green
	case job.Failed, job.Unknown:
		return Red
	case job.Running, job.Starting:
		return Cyan
	case job.Queued, job.Held:
		return Yellow
	}
	return Faint
}

// Table is columns of text. Cells are made [Safe], and an empty one shows as "-".
type Table struct {
	Header []string
	// Indent starts each line.
	Indent string
	Colour bool
	rows   []row
}

type row struct {
	cells []string
	state job.State
}

// Add adds a row.
func (t *Table) Add(cells ...string) { t.AddWithState("", cells...) }

// AddWithState adds a row whose STATE column takes the state's colour.
func (t *Table) AddWithState(state job.State, cells ...string) {
	for i, cell := range cells {
		cells[i] = Safe(cell)
		if cell == "" {
			cells[i] = "-"
		}
	}
	t.rows = append(t.rows, row{cells, state})
}

// IsEmpty reports whether the table has no rows.
func (t *Table) IsEmpty() bool { return len(t.rows) == 0 }

// Write prints the table.
func (t *Table) Write(w io.Writer) error {
	rows := append([]row{{cells: t.Header}}, t.rows...)
	widths := make([]int, len(t.Header))
	for _, r := range rows {
		for i, cell := range r.cells {
			widths[i] = max(widths[i], Width(cell))
		}
	}
	var b strings.Builder
	for n, r := range rows {
		b.WriteString(t.Indent)
		for i, cell := range r.cells {
			colour := Plain
			if n == 0 {
				colour = Bold
			} else if t.Header[i] == "STATE" && r.state != "" {
				colour = StateColour(r.state)
			}
			b.WriteString(colour.Paint(t.Colour, cell))
			if i < len(r.cells)-1 {
				b.WriteString(strings.Repeat(" ", widths[i]-Width(cell)+2))
			}
		}
		b.WriteByte('\n')
	}
	_, err := io.WriteString(w, b.String())
	return err
}

// Width returns how many columns of a terminal the text takes.
func Width(text string) int {
	columns := 0
	for _, r := range text {
		columns++
		if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
			columns++
		}
	}
	return columns
}

// Shorten cuts text to at most limit characters.
func Shorten(text string, limit int) string {
	if runes := []rune(text); len(runes) > limit {
		return string(runes[:limit-1]) + "…"
	}
	return text
}

// LevelWriter colours a log's lines by their level. It holds nothing back, so a
// line that arrives in pieces is judged by its first.
type LevelWriter struct {
	Out io.Writer

	midLine bool
	colour  Colour
	buf     []byte
}

var levels = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\b(?:(ERROR|FATAL|CRITICAL|Traceback \(most|\w*(?:Error|Exception):|level=(?:error|fatal)|E\d{4} )|(WARN(?:ING)?\b|\w*Warning:|level=warn|W\d{4} )|(DEBUG\b|level=debug))`)
})

func levelColour(line []byte) Colour {
	// A program that colours its own output knows best.
	if bytes.IndexByte(line, 0x1b) >= 0 {
		return Plain
	}
	match := levels().FindSubmatchIndex(line[:min(len(line), 120)])
	for i, colour := range []Colour{Red, Yellow, Faint} {
		if match != nil && match[2*(i+1)] >= 0 {
			return colour
		}
	}
	return Plain
}

func (w *LevelWriter) Write(p []byte) (int, error) {
	w.buf = w.buf[:0]
	for line := range bytes.Lines(p) {
		if !w.midLine {
			w.colour = levelColour(line)
		}
		text, ended := bytes.CutSuffix(line, []byte("\n"))
		w.midLine = !ended
		w.buf = append(w.buf, w.colour.Paint(true, string(text))...)
		w.buf = append(w.buf, line[len(text):]...)
	}
	if _, err := w.Out.Write(w.buf); err != nil {
		return 0, err
	}
	return len(p), nil
}
