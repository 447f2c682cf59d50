package control

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

// A frame is one byte for its kind, four for its length, and that much data.
const (
	frameRequest    = 'q'
	frameInput      = 'i'
	frameInputEnd   = 'd'
	frameResize     = 'w'
	frameOutput     = 'o'
	frameDiagnostic = 'e'
	frameReply      = 'r'

	headerSize = 5
	// maxFrame leaves room for the longest command line that Linux runs by default.
	maxFrame = 4 << 20
	maxData  = 32 << 10
)

// Verb says what a [Request] asks for.
type Verb string

// The verbs.
const (
	VerbExec    Verb = "exec"
	VerbAttach  Verb = "attach"
	VerbStop    Verb = "stop"
	VerbRelease Verb = "release"
	VerbSync    Verb = "sync"
	VerbScale   Verb = "scale"
)

// Request is the first thing that a client sends.
type Request struct {
	Version int      `json:"version"`
	Verb    Verb     `json:"verb"`
	Argv    []string `json:"argv,omitempty"`
	// Terminal asks for a terminal of this size.
	Terminal *driver.TerminalSize `json:"terminal,omitempty"`
	Reason   job.Reason           `json:"reason,omitempty"`
	Message  string               `json:"message,omitempty"`
	Workers  int                  `json:"workers,omitempty"`
}

// reply is the last thing that an agent sends.
type reply struct {
	ExitCode int    `json:"exitCode"`
	Error    string `json:"error,omitempty"`
	Kind     string `json:"kind,omitempty"`
}

func errorKinds() []error {
	return []error{job.ErrInvalid, job.ErrUnsupported, job.ErrNotFound, job.ErrState, job.ErrForbidden, job.ErrUnavailable}
}

func replyOf(exitCode int, err error) reply {
	if err == nil {
		return reply{ExitCode: exitCode}
	}
	r := reply{Error: err.Error()}
	for _, kind := range errorKinds() {
		if errors.Is(err, kind) {
			r.Kind = kind.Error()
		}
	}
	return r
}

func (r reply) err() error {
	if r.Error == "" {
		return nil
	}
	for _, kind := range errorKinds() {
		if r.Kind == kind.Error() {
			return job.Errorf(kind, "%s", r.Error)
		}
	}
	return errors.New(r.Error)
}

// framer may be written to by many, and read by one.
type framer struct {
	conn    io.ReadWriter
	writing sync.Mutex
}

func (f *framer) write(kind byte, data []byte) error {
	frame := binary.BigEndian.AppendUint32(append(make([]byte, 0, headerSize+len(data)), kind), uint32(len(data)))
	f.writing.Lock()
	defer f.writing.Unlock()
	_, err := f.conn.Write(append(frame, data...))
	return err
}

func (f *framer) writeJSON(kind byte, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return f.write(kind, data)
}

func (f *framer) read() (kind byte, data []byte, err error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(f.conn, header[:]); err != nil {
		return 0, nil, err
	}
	size := binary.BigEndian.Uint32(header[1:])
	if size > maxFrame {
		return 0, nil, fmt.Errorf("%q is not the start of a message from stint", header)
	}
	data = make([]byte, size)
	_, err = io.ReadFull(f.conn, data)
	return header[0], data, err
}

// frameWriter sends what it is given as frames of one kind.
type frameWriter struct {
	to   *framer
	kind byte
}

func (w frameWriter) Write(data []byte) (written int, err error) {
	for written < len(data) {
		end := min(written+maxData, len(data))
		if err := w.to.write(w.kind, data[written:end]); err != nil {
			return written, err
		}
		written = end
	}
	return written, nil
}
