// Package logmux writes several logs to one stream without mixing their lines.
package logmux

import (
	"bytes"
	"io"
	"sync"
	"time"
)

// maxHeld is the longest unfinished line that is held back for its end.
const maxHeld = 8 << 20

// Mux is safe for concurrent use, with one goroutine for each Stream.
type Mux struct {
	Out io.Writer
	// Timestamps puts the time of writing before each line.
	Timestamps bool

	mu sync.Mutex
	// open is the stream whose unfinished line was written last.
	open *Stream
	buf  []byte
}

// Stream is one log.
type Stream struct {
	mux    *Mux
	prefix string
	held   []byte
	heldAt time.Time
}

// Stream adds a log. One with no prefix passes through byte for byte, as it comes.
func (m *Mux) Stream(prefix string) *Stream { return &Stream{mux: m, prefix: prefix} }

// Write takes bytes that the job wrote at the given time.
func (s *Stream) Write(at time.Time, data []byte) error {
	if s.prefix == "" {
		return s.emit(at, data)
	}
	// A progress bar redraws itself after a carriage return and may never end its line.
	end := bytes.LastIndexByte(data, '\n') + 1
	bar := bytes.IndexByte(data[end:], '\r')
	redraws := bar >= 0 && end+bar < len(data)-1
	continuesBar := end == 0 && bytes.HasSuffix(s.held, []byte("\r"))
	tooLong := len(s.held)+len(data)-end > maxHeld
	if redraws || continuesBar || tooLong {
		end = len(data)
	}
	if end > 0 {
		ready := data[:end]
		readyAt := at
		if len(s.held) > 0 {
			ready = append(s.held, ready...)
			readyAt = s.heldAt
		}
		s.held = nil
		if err := s.emit(readyAt, ready); err != nil {
			return err
		}
	}
	if len(s.held) == 0 {
		s.heldAt = at
	}
	s.held = append(s.held, data[end:]...)
	return nil
}

// Close writes what is left. A prefixed log's last line is ended, so that another can follow.
func (s *Stream) Close() error {
	s.mux.mu.Lock()
	unfinished := s.mux.open == s || len(s.held) > 0
	s.mux.mu.Unlock()
	if s.prefix == "" || !unfinished {
		return nil
	}
	return s.Write(s.heldAt, []byte("\n"))
}

func (s *Stream) emit(at time.Time, data []byte) error {
	if len(data) == 0 {
		return nil
	}
	m := s.mux
	m.mu.Lock()
	defer m.mu.Unlock()
	head := s.prefix
	if m.Timestamps {
		head = at.UTC().Format("2006-01-02T15:04:05.000Z ") + head
	}
	out := data
	if head != "" {
		m.buf = m.buf[:0]
		if m.open != nil && m.open != s {
			m.buf = append(m.buf, '\n')
		}
		midLine := m.open == s
		for line := range bytes.Lines(data) {
			if !midLine {
				m.buf = append(m.buf, head...)
			}
			m.buf = append(m.buf, line...)
			midLine = false
		}
		out = m.buf
	}
	m.open = nil
	if data[len(data)-1] != '\n' {
		m.open = s
	}
	_, err := m.Out.Write(out)
	return err
}
