package rsh

import (
	"encoding/binary"
	"fmt"
	"io"
)

// A frame is one byte for its kind, four for its length, and that much data.
const (
	frameCommand  = 'c'
	frameInput    = 'i'
	frameInputEnd = 'd'
	frameOutput   = 'o'
	frameErrors   = 'e'
	frameExit     = 'x'

	headerSize = 5
	maxFrame   = 1 << 20
)

// writeFrame writes once, so that frames from several goroutines do not mix on a TLS connection.
func writeFrame(w io.Writer, kind byte, data []byte) error {
	frame := binary.BigEndian.AppendUint32([]byte{kind}, uint32(len(data)))
	_, err := w.Write(append(frame, data...))
	return err
}

func readFrame(r io.Reader) (kind byte, data []byte, err error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return 0, nil, err
	}
	size := binary.BigEndian.Uint32(header[1:])
	if size > maxFrame {
		return 0, nil, fmt.Errorf("a message of %d bytes is over the limit of %d", size, maxFrame)
	}
	data = make([]byte, size)
	_, err = io.ReadFull(r, data)
	return header[0], data, err
}

// frameWriter sends what it is given as frames of one kind.
type frameWriter struct {
	conn io.Writer
	kind byte
}

func (w frameWriter) Write(data []byte) (written int, err error) {
	for written < len(data) {
		end := min(written+maxFrame, len(data))
		if err := writeFrame(w.conn, w.kind, data[written:end]); err != nil {
			return written, err
		}
		written = end
	}
	return written, nil
}
