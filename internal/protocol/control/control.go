// Package control is how a driver talks to a running agent.
//
// Each request takes one connection. On the agent's machine [Dial] opens one. From elsewhere it is the standard input
// and output of `stint-agent connect`, which needs no terminal even when the request asks for one.
package control

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// Address names an agent on its own machine.
type Address struct {
	// Root is the plan's Site.Root, and Job the ID of a job or a trial.
	Root, Job string
	// Replica may be left out for rank 0, or else any that runs on the machine.
	Replica string
}

// Args returns the arguments of stint-agent for one of the subcommands that speak to an agent.
func (a Address) Args(subcommand string, more ...string) []string {
	args := []string{subcommand, "--root", a.Root, "--job", a.Job}
	if a.Replica != "" {
		args = append(args, "--replica", a.Replica)
	}
	return append(args, more...)
}

// Dial connects to an agent on this machine. Where none runs the error is [job.ErrState].
func Dial(ctx context.Context, a Address) (net.Conn, error) {
	names := []string{a.Replica}
	if a.Replica == "" {
		names = a.candidates()
	}
	for _, name := range names {
		var dialer net.Dialer
		conn, err := dialer.DialContext(ctx, "unix", socketPath(Address{a.Root, a.Job, name}.key()))
		if err != nil {
			continue
		}
		if err := checkPeer(conn); err != nil {
			return nil, errors.Join(err, conn.Close())
		}
		return conn, nil
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	what := "job " + a.Job
	if a.Replica != "" {
		what = "replica " + a.Replica + " of " + what
	}
	return nil, job.Errorf(job.ErrState, "%s is not running here", what)
}

// candidates lists the sockets that an unnamed replica may be at. Rank 0 also
// listens under no name.
func (a Address) candidates() []string {
	names := []string{""}
	attempts, _ := os.ReadDir(filepath.Join(a.Root, jobdir.Job(a.Job), jobdir.AttemptsDir))
	for _, attempt := range attempts {
		number, _ := strconv.Atoi(attempt.Name())
		replicas, _ := os.ReadDir(filepath.Join(a.Root, jobdir.Attempt(a.Job, number)))
		for _, replica := range replicas {
			if replica.IsDir() && !slices.Contains(names, replica.Name()) {
				names = append(names, replica.Name())
			}
		}
	}
	return names
}

// key stands for the address in a socket's name, which must be short. The socket
// is not kept in Root, which may be deep or on a network file system.
func (a Address) key() string {
	sum := sha256.Sum256([]byte(filepath.Clean(a.Root) + "\x00" + a.Job + "\x00" + a.Replica))
	return hex.EncodeToString(sum[:16])
}

// checkPeer refuses a connection whose other end is neither this user nor root.
func checkPeer(conn net.Conn) error {
	raw, err := conn.(*net.UnixConn).SyscallConn()
	if err != nil {
		return err
	}
	var uid int
	var credErr error
	if err := raw.Control(func(fd uintptr) { uid, credErr = peerUID(int(fd)) }); err != nil || credErr != nil {
		return fmt.Errorf("identifying the other end of the agent's socket: %w", errors.Join(err, credErr))
	}
	if self := os.Geteuid(); uid != self && uid != 0 {
		return job.Errorf(job.ErrForbidden, "the other end of the agent's socket is user %d, and this is user %d", uid, self)
	}
	return nil
}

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

var errorKinds = []error{job.ErrInvalid, job.ErrUnsupported, job.ErrNotFound, job.ErrState, job.ErrForbidden, job.ErrUnavailable}

func replyOf(exitCode int, err error) reply {
	if err == nil {
		return reply{ExitCode: exitCode}
	}
	r := reply{Error: err.Error()}
	for _, kind := range errorKinds {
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
	for _, kind := range errorKinds {
		if r.Kind == kind.Error() {
			return job.Errorf(kind, "%s", r.Error)
		}
	}
	return errors.New(r.Error)
}

// version is that of the requests. It does not follow the plan's, since a later stint must reach the agents that are running.
const version = 1
