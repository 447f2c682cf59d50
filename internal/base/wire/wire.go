// Package wire holds what stint's servers and clients share: the accept loop, and framing. A frame
// is one byte for its kind, four for its length, and then the data.
package wire

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	headerSize = 5
	// maxFrame leaves room for the longest command line that Linux runs by default.
	maxFrame = 4 << 20
	maxData  = 32 << 10
)

// Accept hands each connection to take, until the listener is closed.
func Accept(listener net.Listener, take func(net.Conn)) {
	for {
		conn, err := listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(100 * time.Millisecond) // out of file descriptors, which may pass
		default:
			take(conn)
		}
	}
}

// Framer may be written to by many, and read by one.
type Framer struct {
	*Sender
	from io.Reader
}

// NewFramer returns the Framer of a connection.
func NewFramer(conn io.ReadWriter) *Framer { return &Framer{NewSender(conn, maxData), conn} }

// Sender writes frames. It is safe for concurrent use.
type Sender struct {
	to      io.Writer
	maxData int
	mu      sync.Mutex
	frame   []byte
}

// NewSender returns a Sender whose [Sender.Writer] puts at most maxData bytes in a frame.
func NewSender(to io.Writer, maxData int) *Sender { return &Sender{to: to, maxData: maxData} }

// Send writes one frame.
func (s *Sender) Send(kind byte, data []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.frame = binary.BigEndian.AppendUint32(append(s.frame[:0], kind), uint32(len(data)))
	s.frame = append(s.frame, data...)
	_, err := s.to.Write(s.frame)
	return err
}

// SendJSON writes a value as one frame.
func (s *Sender) SendJSON(kind byte, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return s.Send(kind, data)
}

// Receive reads one frame.
func (f *Framer) Receive() (kind byte, data []byte, err error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(f.from, header[:]); err != nil {
		return 0, nil, err
	}
	size := binary.BigEndian.Uint32(header[1:])
	if size > maxFrame {
		return 0, nil, fmt.Errorf("%q is not the start of a message from stint", header)
	}
	data = make([]byte, size)
	_, err = io.ReadFull(f.from, data)
	return header[0], data, err
}

// Writer sends what it is given as frames of one kind.
func (s *Sender) Writer(kind byte) io.Writer { return writer{s, kind} }

type writer struct {
	to   *Sender
	kind byte
}

func (w writer) Write(data []byte) (written int, err error) {
	for chunk := range slices.Chunk(data, w.to.maxData) {
		if err := w.to.Send(w.kind, chunk); err != nil {
			return written, err
		}
		written += len(chunk)
	}
	return written, nil
}
