package remote

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/stintml/stint/internal/base/wire"
)

// The server prints a greeting line, which may follow whatever a login script
// printed, and then both ends speak yamux. Each request takes one stream, which
// carries frames: a kind, a 4-byte length and that many bytes. A request, its
// outcome and an answer that is a value are JSON, and the content of files and
// streams is raw. Closing a stream cancels its request.
const (
	greeting = "stint-serve "
	version  = "1"

	headerSize = 5
	maxData    = 256 << 10
	maxFrame   = 16 << 20
)

const (
	frameRequest = 1
	// frameReady says that a file is open, or a folder watched or changed.
	frameReady  = 2
	frameData   = 3
	frameStderr = 4
	// frameEnd ends a client's data, or holds the server's outcome.
	frameEnd = 5
)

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
	*wire.Sender
	stream io.Reader
	in     bytes.Buffer
}

func newFramer(stream io.ReadWriter) *framer {
	return &framer{Sender: wire.NewSender(stream, maxData), stream: stream}
}

// read returns a frame that is valid until the next call. The end of the stream is never a plain [io.EOF].
func (f *framer) read() (byte, []byte, error) {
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
	return header[0], f.in.Bytes(), err
}
