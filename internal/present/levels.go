package present

import (
	"bytes"
	"io"
	"regexp"
	"sync"
)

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
