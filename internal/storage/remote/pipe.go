package remote

import (
	"context"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/stintml/stint/job"
)

// Pipe starts a command and returns its standard output and input. If the command
// fails, reading gives what it wrote to standard error. Closing the pipe ends the command.
func Pipe(m Machine, command Command) io.ReadWriteCloser {
	ctx, cancel := context.WithCancel(context.Background())
	inputReader, input := io.Pipe()
	output, outputWriter := io.Pipe()
	var stderr Tail
	command.Stdin = inputReader
	command.Stdout = outputWriter
	command.Stderr = &stderr
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer cancel()
		code, err := m.Run(ctx, command)
		if err == nil && code != 0 {
			err = job.Errorf(job.ErrUnavailable, "%s exited with code %d: %s", command.Argv[0], code, stderr.String())
		}
		outputWriter.CloseWithError(err)
		inputReader.CloseWithError(err)
	}()
	return duplex{output, input, func() error {
		input.Close()
		go func() { _, _ = io.Copy(io.Discard, output) }()
		// Most commands end with their input, and srun leaves a cleaner record that way.
		select {
		case <-done:
		case <-time.After(time.Second):
			cancel()
			output.Close()
		}
		return nil
	}}
}

type duplex struct {
	io.Reader
	io.Writer
	close func() error
}

func (d duplex) Close() error { return d.close() }

// Tail keeps the last lines of a program's standard error. It is safe for concurrent use.
type Tail struct {
	mu   sync.Mutex
	data []byte
}

// Write implements [io.Writer].
func (t *Tail) Write(p []byte) (int, error) {
	const limit = 2000
	t.mu.Lock()
	defer t.mu.Unlock()
	t.data = append(t.data, p...)
	t.data = t.data[max(len(t.data)-limit, 0):]
	return len(p), nil
}

// String returns the lines, joined into one.
func (t *Tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	lines := strings.FieldsFunc(strings.TrimSpace(string(t.data)), func(r rune) bool { return r == '\n' || r == '\r' })
	return strings.Join(lines, "; ")
}
