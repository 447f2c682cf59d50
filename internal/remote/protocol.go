package remote

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os/exec"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
)

// The server prints a greeting line, which may follow whatever a login script
// printed, and then both ends speak yamux. Each request takes one stream, which
// carries frames: a kind, a 4-byte length and that many bytes. Values are gobs,
// since file names need not be UTF-8. Closing a stream cancels its request.
const (
	greeting = "stint-serve "
	version  = "1"

	headerSize = 5
	maxData    = 256 << 10
	maxFrame   = 16 << 20
)

type frameKind byte

const (
	frameRequest frameKind = iota + 1
	// frameReady says that a file is open, or a folder watched or changed.
	frameReady
	frameData
	frameStderr
	// frameEnd ends a client's data, or holds the server's outcome.
	frameEnd
)

type operation byte

const (
	opStat operation = iota + 1
	opList
	opChildren
	opOpen
	opPut
	opRemove
	opChanges
	opCreate
	opWriteAt
	opRename
	opCopy
	opReadGlob
	opRun
)

type request struct {
	Op       operation
	Name, To string
	Offset   int64
	Mode     fs.FileMode
	// Args holds a command's arguments, or patterns.
	Args, Inherit, Env []string
}

// outcome carries an error across, with the kind that callers test for.
type outcome struct {
	Message string
	// Kind counts from 1 in errorKinds.
	Kind     int
	ExitCode int
}

var errorKinds = []error{fs.ErrNotExist, fs.ErrExist, fs.ErrPermission, fs.ErrInvalid, exec.ErrNotFound}

func outcomeOf(exitCode int, err error) outcome {
	o := outcome{ExitCode: exitCode}
	if err != nil {
		o.Message = err.Error()
	}
	for i, kind := range errorKinds {
		if errors.Is(err, kind) {
			o.Kind = i + 1
		}
	}
	return o
}

type farError outcome

func (e farError) Error() string { return e.Message }

func (e farError) Is(target error) bool {
	return e.Kind > 0 && e.Kind <= len(errorKinds) && errorKinds[e.Kind-1] == target
}

func muxConfig() *yamux.Config {
	config := yamux.DefaultConfig()
	config.LogOutput = io.Discard
	config.AcceptBacklog = 1024
	// The window bounds the speed over a long link: this one allows 80 MB/s at 50 ms.
	config.MaxStreamWindowSize = 4 << 20
	// A ping may wait behind an upload on a slow link.
	config.ConnectionWriteTimeout = 2 * time.Minute
	config.StreamOpenTimeout = 0
	return config
}

// framer reads frames from one goroutine and writes them from any.
type framer struct {
	stream io.ReadWriter
	mu     sync.Mutex
	in     bytes.Buffer
	out    []byte
}

func (f *framer) write(kind frameKind, data []byte) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.out = append(binary.BigEndian.AppendUint32(append(f.out[:0], byte(kind)), uint32(len(data))), data...)
	_, err := f.stream.Write(f.out)
	return err
}

func (f *framer) writeValue(kind frameKind, value any) error {
	var encoded bytes.Buffer
	if err := gob.NewEncoder(&encoded).Encode(value); err != nil {
		return err
	}
	return f.write(kind, encoded.Bytes())
}

// read returns a frame that is valid until the next call. The end of the stream is never a plain [io.EOF].
func (f *framer) read() (frameKind, []byte, error) {
	var header [headerSize]byte
	_, err := io.ReadFull(f.stream, header[:])
	if err == nil {
		size := binary.BigEndian.Uint32(header[1:])
		if size > maxFrame {
			return 0, nil, fmt.Errorf("a frame of %d bytes is over the limit of %d", size, maxFrame)
		}
		f.in.Reset()
		_, err = io.CopyN(&f.in, f.stream, int64(size))
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return frameKind(header[0]), f.in.Bytes(), err
}

func decode(data []byte, value any) error { return gob.NewDecoder(bytes.NewReader(data)).Decode(value) }

// frameWriter sends what is written to it as frames of one kind.
type frameWriter struct {
	*framer
	kind frameKind
}

func (w frameWriter) Write(p []byte) (n int, err error) {
	for n < len(p) {
		size := min(len(p)-n, maxData)
		if err := w.write(w.kind, p[n:n+size]); err != nil {
			return n, err
		}
		n += size
	}
	return n, nil
}
