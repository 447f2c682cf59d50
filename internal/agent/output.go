package agent

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/stintml/stint/internal/agent/supervise"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/logframe"
)

// output receives everything that a replica prints.
type output struct {
	// pipe is what its processes write to.
	pipe   *os.File
	pump   *supervise.Pump
	log    *jobdir.LogWriter
	framed *logframe.Encoder

	mu       sync.Mutex
	observer *logObserver
	// lost counts the bytes that the log could not take, and err is the first cause.
	lost int64
	err  error
	// terminalFrom is where a terminal's output starts in the log, or -1.
	terminalFrom int64
	// grown, if anyone waits on it, is closed by the next write.
	grown  chan struct{}
	closed bool
	// written is when the log last grew, or was opened.
	written time.Time
}

func openOutput(root, dir string, framed *logframe.Encoder) (*output, error) {
	log, err := jobdir.NewLogWriter(root, dir)
	if err != nil {
		return nil, fmt.Errorf("opening the job's log: %w", err)
	}
	o := &output{log: log, framed: framed, terminalFrom: -1, written: time.Now()}
	o.pump, err = supervise.PipeTo(o)
	if err != nil {
		return nil, errors.Join(err, log.Close())
	}
	o.pipe = o.pump.Input
	return o, nil
}

// Write never fails: a job is not stopped because its log cannot be kept.
func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if n, err := o.log.Write(p); err != nil {
		o.lost += int64(len(p) - n)
		o.err = cmp.Or(o.err, err)
	}
	if o.framed != nil {
		_, _ = o.framed.Write(p) // the log file still has it
	}
	if o.observer != nil {
		_, _ = o.observer.Write(p)
	}
	o.written = time.Now()
	o.wake()
	return len(p), nil
}

// silence returns how long nothing has been printed, or 0 if the log could not be opened.
func (o *output) silence() time.Duration {
	if o == nil {
		return 0
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	return time.Since(o.written)
}

func (o *output) wake() {
	if o.grown != nil {
		close(o.grown)
		o.grown = nil
	}
}

func (o *output) observe(by *logObserver) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.observer = by
}

// startTerminal records that what follows comes from a terminal.
func (o *output) startTerminal() io.Writer {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.terminalFrom = o.log.Size()
	return o
}

// progress returns the log's size, the offset at which terminal output starts, and a channel that is
// closed when the log grows. The channel is nil once the log is closed.
func (o *output) progress() (size, terminalFrom int64, grown <-chan struct{}) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.grown == nil && !o.closed {
		o.grown = make(chan struct{})
	}
	return o.log.Size(), o.terminalFrom, o.grown
}

func (o *output) close() error {
	o.pump.Close()
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.observer != nil {
		o.observer.Flush()
	}
	o.closed = true
	o.wake()
	closeErr := o.log.Close()
	if o.err != nil {
		return fmt.Errorf("%d bytes of output are missing from the log: %w", o.lost, o.err)
	}
	return describe("the log may be incomplete", closeErr)
}
