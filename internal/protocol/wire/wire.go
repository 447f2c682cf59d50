// Package wire holds what the agent's servers and clients share: the accept loop, and framing. A frame
// is one byte for its kind, four for its length, and then the data.
package wire

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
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
	conn    io.ReadWriter
	writing sync.Mutex
}

// NewFramer returns the Framer of a connection.
func NewFramer(conn io.ReadWriter) *Framer { return &Framer{conn: conn} }

// Send writes one frame.
func (f *Framer) Send(kind byte, data []byte) error {
	frame := binary.BigEndian.AppendUint32(append(make([]byte, 0, headerSize+len(data)), kind), uint32(len(data)))
	f.writing.Lock()
	defer f.writing.Unlock()
	_, err := f.conn.Write(append(frame, data...))
	return err
}

// SendJSON writes a value as one frame.
func (f *Framer) SendJSON(kind byte, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return f.Send(kind, data)
}

// Receive reads one frame.
func (f *Framer) Receive() (kind byte, data []byte, err error) {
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

// Writer sends what it is given as frames of one kind.
func (f *Framer) Writer(kind byte) io.Writer { return writer{f, kind} }

type writer struct {
	to   *Framer
	kind byte
}

func (w writer) Write(data []byte) (written int, err error) {
	for written < len(data) {
		end := min(written+maxData, len(data))
		if err := w.to.Send(w.kind, data[written:end]); err != nil {
			return written, err
		}
		written = end
	}
	return written, nil
}
