package ssh

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"sync"
	"time"

	"github.com/stintml/stint/internal/storage/remote"
)

// process is a running ssh, as a pipe. It asks for passwords on the terminal itself.
type process struct {
	io.WriteCloser
	cmd    *exec.Cmd
	stdout *os.File
	output *bufio.Reader
	stderr remote.Tail
	exited chan struct{}
	close  sync.Once
}

func start(argv []string) (*process, error) {
	// It outlives the call that needed it first.
	p := &process{cmd: exec.CommandContext(context.Background(), argv[0], argv[1:]...), exited: make(chan struct{})}
	stdout, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	p.cmd.Stdout = theirs
	p.cmd.Stderr = &p.stderr
	// A shared connection's master may hold on to standard error.
	p.cmd.WaitDelay = 200 * time.Millisecond
	p.WriteCloser, err = p.cmd.StdinPipe()
	if err == nil {
		err = p.cmd.Start()
	}
	if err != nil {
		return nil, errors.Join(err, stdout.Close())
	}
	p.stdout = stdout
	p.output = bufio.NewReader(stdout)
	go func() {
		_ = p.cmd.Wait() // read from ProcessState
		close(p.exited)
		// The master holds the other end too, and may not know yet that the session is over.
		_ = stdout.SetReadDeadline(time.Now().Add(time.Second))
	}()
	return p, nil
}

func (p *process) Read(b []byte) (int, error) { return p.output.Read(b) }

func (p *process) kill() { _ = p.cmd.Process.Kill() }

// isEnd reports whether err only says that ssh's output ended.
func isEnd(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, os.ErrDeadlineExceeded)
}

func (p *process) Close() error {
	p.close.Do(func() {
		p.WriteCloser.Close()
		select {
		case <-p.exited:
		case <-time.After(time.Second):
			p.kill()
			<-p.exited
		}
		p.stdout.Close()
	})
	return nil
}
