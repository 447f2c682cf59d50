package supervise

import (
	"errors"
	"io"
	"os"
	"syscall"
	"time"
)

// Pump copies what child processes write to a pipe or a terminal.
type Pump struct {
	from *os.File
	// Input is the other end, which is for child processes.
	Input *os.File
	to    io.Writer
	done  chan struct{}
}

// PipeTo makes a pipe whose content goes to w.
func PipeTo(w io.Writer) (*Pump, error) {
	from, input, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	return StartPump(from, input, w), nil
}

// StartPump copies from a file to w. It goes on reading when w fails, so that no writer is blocked.
func StartPump(from, input *os.File, w io.Writer) *Pump {
	p := &Pump{from: from, Input: input, to: w, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		buffer := make([]byte, 64<<10)
		for {
			n, err := from.Read(buffer)
			if n > 0 {
				_, _ = w.Write(buffer[:n])
			}
			if errors.Is(err, os.ErrDeadlineExceeded) {
				p.drain(buffer)
			}
			if err != nil {
				return
			}
		}
	}()
	return p
}

// drain copies what has been written so far. It does not wait for the end of the input, because a
// leftover process could keep the pipe open forever.
func (p *Pump) drain(buffer []byte) {
	const maxReads = 1024
	raw, err := p.from.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) {
		for range maxReads {
			n, err := syscall.Read(int(fd), buffer)
			if n > 0 {
				_, _ = p.to.Write(buffer[:n])
			} else if !errors.Is(err, syscall.EINTR) {
				return
			}
		}
	})
}

// Close returns once all that was written has been copied.
func (p *Pump) Close() {
	p.Input.Close()
	_ = p.from.SetReadDeadline(time.Now())
	<-p.done
	p.from.Close()
}
