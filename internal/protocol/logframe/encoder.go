package logframe

import (
	"bytes"
	"encoding/json"
	"io"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

const (
	// partialDelay is how long an unfinished line waits for its end before it is framed.
	partialDelay = 100 * time.Millisecond
	// markEvery is the most plain output between two frames.
	markEvery = 16 << 10
	// Rotation may drop the start of a log, and a reader cannot place the rest until it sees a frame. So
	// in a large log a frame follows any output within markDelay.
	markDelay = 5 * time.Second
	// The pace of a container runtime on a busy node, and the time it needs for all that its pipes can hold.
	timePerLine = 250 * time.Microsecond
	timePerByte = 2 * time.Microsecond
	maxBacklog  = 5 * time.Second
)

// Options describes the log service.
type Options struct {
	// KeepsSpace says that it keeps empty lines, indentation, tabs and colour
	// codes, as a container runtime does. Otherwise such lines are framed.
	KeepsSpace bool
}

// Encoder writes the output and records of one agent. It is safe for concurrent use.
type Encoder struct {
	w    io.Writer
	opts Options

	mu      sync.Mutex
	attempt int
	replica string
	// offset counts the bytes sent, of which unmarked went plain since the last frame.
	offset, unmarked int64
	// open says that a reader will take the next plain line for the job's.
	open    bool
	partial []byte
	out     []byte
	err     error
	stored  Usage
	// readBy is when even a slow reader will have taken all that was written.
	readBy time.Time

	partialTimer, markTimer *time.Timer
}

// NewEncoder returns an Encoder that writes whole lines to w. Call Begin first.
func NewEncoder(w io.Writer, opts Options) *Encoder { return &Encoder{w: w, opts: opts} }

// Begin starts the log of a replica in an attempt.
func (e *Encoder) Begin(attempt int, replica string) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.settle()
	e.attempt = attempt
	e.replica = replica
	e.offset = 0
	e.frame(kindMark, nil)
	return e.send()
}

// Write adds to the log. An unfinished line is sent a moment later.
func (e *Encoder) Write(p []byte) (int, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	rest := p
	if len(e.partial) > 0 {
		rest = append(e.partial, p...)
	}
	end := bytes.LastIndexByte(rest, '\n') + 1
	for line := range bytes.Lines(rest[:end]) {
		e.line(line)
	}
	rest = rest[end:]
	if len(rest) >= MaxLine {
		e.output(rest)
		rest = nil
	}
	e.partial = append(e.partial[:0], rest...)
	switch {
	case len(rest) > 0 && e.partialTimer == nil:
		e.partialTimer = e.later(partialDelay, e.sendPartial)
	case len(rest) == 0:
		stop(&e.partialTimer)
	}
	if e.unmarked > 0 && e.stored.MayRotate() && e.markTimer == nil {
		e.markTimer = e.later(markDelay, e.settle)
	}
	if err := e.send(); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Record sends a record, after all the output so far. If its LogSize tells of
// more, which an earlier agent wrote, what follows is placed after that.
func (e *Encoder) Record(record *jobdir.Record) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.sendPartial()
	e.offset = max(e.offset, record.LogSize)
	e.divide(kindRecord, kindMore, data)
	e.open = !record.State.Final()
	return e.send()
}

// Environment sends the record of what the replica runs with. It must come before the replica's final record.
func (e *Encoder) Environment(env job.Environment) error {
	data, err := json.Marshal(jobdir.Environment{Version: jobdir.Version, Environment: env})
	if err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.divide(kindEnvironment, kindMoreEnvironment, data)
	return e.send()
}

// divide sends data in a frame of the first kind, and as many of the other as it needs.
func (e *Encoder) divide(first, other string, data []byte) {
	for kind := first; len(data) > 0; kind = other {
		n := min(len(data), maxPayload)
		e.frame(kind, data[:n])
		data = data[n:]
	}
}

// Flush sends what is held back. Call it last: it leaves nothing running.
func (e *Encoder) Flush() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.settle()
	return e.send()
}

// MayRotate reports whether so much was written that the log service may drop some of it.
func (e *Encoder) MayRotate() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.stored.MayRotate()
}

// AwaitReader gives a container runtime time to read the last lines, since
// containerd drops those that it has not read when the container exits.
func (e *Encoder) AwaitReader() {
	e.mu.Lock()
	readBy := e.readBy
	e.mu.Unlock()
	time.Sleep(time.Until(readBy))
}

func (e *Encoder) later(delay time.Duration, f func()) *time.Timer {
	return time.AfterFunc(delay, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		f()
		_ = e.send() // the next call returns the error
	})
}

func stop(timer **time.Timer) {
	if *timer != nil {
		(*timer).Stop()
		*timer = nil
	}
}

func (e *Encoder) settle() {
	e.sendPartial()
	stop(&e.markTimer)
	if e.unmarked > 0 {
		e.frame(kindMark, nil)
	}
}

func (e *Encoder) sendPartial() {
	stop(&e.partialTimer)
	e.output(e.partial)
	e.partial = e.partial[:0]
}

func (e *Encoder) line(line []byte) {
	if !e.passesPlain(line[:len(line)-1]) {
		e.output(line)
		return
	}
	if !e.open || e.unmarked >= markEvery {
		e.frame(kindMark, nil)
	}
	e.out = append(e.out, line...)
	e.offset += int64(len(line))
	e.unmarked += int64(len(line))
}

func (e *Encoder) passesPlain(text []byte) bool {
	if len(text) >= MaxLine || !utf8.Valid(text) || bytes.Contains(text, []byte(prefix)) {
		return false
	}
	needsSpace := len(text) == 0 || len(bytes.TrimSpace(text)) < len(text)
	if needsSpace && !e.opts.KeepsSpace {
		return false
	}
	return !bytes.ContainsFunc(text, func(r rune) bool {
		if r == '\t' || r == '\x1b' {
			return !e.opts.KeepsSpace
		}
		return unicode.IsControl(r) || r == '\u2028' || r == '\u2029' || r == '\ufeff'
	})
}

func (e *Encoder) output(data []byte) {
	for len(data) > 0 {
		n := min(len(data), maxPayload)
		e.frame(kindOutput, data[:n])
		e.offset += int64(n)
		data = data[n:]
	}
}

func (e *Encoder) frame(kind string, payload []byte) {
	e.out = frame{kind, e.attempt, e.replica, e.offset, string(payload)}.appendTo(e.out)
	e.unmarked = 0
	e.open = true
}

func (e *Encoder) send() error {
	if len(e.out) > 0 && e.err == nil {
		_, e.err = e.w.Write(e.out)
		lines := bytes.Count(e.out, []byte("\n"))
		e.stored.Add(len(e.out), lines)
		work := time.Duration(lines)*timePerLine + time.Duration(len(e.out))*timePerByte
		e.readBy = time.Now().Add(min(max(time.Until(e.readBy), 0)+work, maxBacklog))
	}
	e.out = e.out[:0]
	return e.err
}
