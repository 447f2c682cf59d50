package control

import (
	"errors"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

// The kinds of frame.
const (
	frameRequest    = 'q'
	frameInput      = 'i'
	frameInputEnd   = 'd'
	frameResize     = 'w'
	frameOutput     = 'o'
	frameDiagnostic = 'e'
	frameReply      = 'r'
)

// Verb says what a [Request] asks for.
type Verb string

// The verbs.
const (
	VerbExec    Verb = "exec"
	VerbAttach  Verb = "attach"
	VerbStop    Verb = "stop"
	VerbRelease Verb = "release"
	VerbLogRead Verb = "logRead"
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
	Attempt  int                  `json:"attempt,omitempty"`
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

// version is that of the requests. It does not follow the plan's, since a later stint must reach the agents that are running.
const version = 1
