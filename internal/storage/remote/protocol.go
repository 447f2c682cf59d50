package remote

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os/exec"
	"slices"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/stintml/stint/internal/base/wire"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/sparse"
	"github.com/stintml/stint/job"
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
	// frameHole stands for a count of zeros in a file that is being copied, and frameFileEnd holds a [fileEnd].
	frameHole    = 6
	frameFileEnd = 7
	// frameTaken counts the bytes of an upload that the server has taken.
	frameTaken = 8
)

var errBadFrame = errors.New("the other end sent something that is not part of stint's protocol")

func encodeCount(count int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(count)) }

func decodeCount(data []byte) (int64, error) {
	if len(data) != 8 || int64(binary.BigEndian.Uint64(data)) < 0 {
		return 0, errBadFrame
	}
	return int64(binary.BigEndian.Uint64(data)), nil
}

func muxConfig() *yamux.Config {
	config := yamux.DefaultConfig()
	config.LogOutput = io.Discard
	config.AcceptBacklog = 1024
	// The window bounds the speed over a long link. It is renewed when half is used, and that half must exceed ssh's own
	// window of 2 MiB.
	config.MaxStreamWindowSize = 6 << 20
	// A ping may wait behind an upload on a slow link.
	config.ConnectionWriteTimeout = 2 * time.Minute
	config.StreamOpenTimeout = 0
	return config
}

// framer reads frames from one goroutine and writes them from any.
type framer struct {
	*wire.Sender
	stream io.ReadWriter
	in     []byte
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
		f.in = slices.Grow(f.in[:0], int(size))[:size]
		_, err = io.ReadFull(f.stream, f.in)
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return header[0], f.in, err
}

// The two ends may be of different releases. A later one may add operations, fields and kinds of
// error under the same version: a server refuses a request that it does not wholly understand, and
// a client ignores what it does not know in an answer.

type operation string

const (
	opStat     operation = "stat"
	opList     operation = "list"
	opChildren operation = "children"
	opOpen     operation = "open"
	opPut      operation = "put"
	opRemove   operation = "remove"
	opChanges  operation = "changes"
	opCreate   operation = "create"
	opWriteAt  operation = "writeAt"
	opRename   operation = "rename"
	opReadGlob operation = "readGlob"
	opRun      operation = "run"
	opCopy     operation = "copy"
	opCommit   operation = "commit"
)

type request struct {
	Op     operation   `json:"op"`
	Name   exact       `json:"name,omitempty"`
	To     exact       `json:"to,omitempty"`
	Offset int64       `json:"offset,omitempty"`
	Mode   fs.FileMode `json:"mode,omitempty"`
	// Args holds a command's arguments, or patterns.
	Args    []exact  `json:"args,omitempty"`
	Inherit []exact  `json:"inherit,omitempty"`
	Env     []exact  `json:"env,omitempty"`
	Files   []wanted `json:"files,omitempty"`
	// Window, if set, is how much of the answer may be unread. The body then holds counts of what has been read.
	Window int64      `json:"window,omitempty"`
	Sum    sparse.Sum `json:"sum,omitempty"`
}

// wanted is one of the files of opCopy. The answer has frames of data and holes for each in turn, and then a frameFileEnd.
type wanted struct {
	// The name is the first Shared bytes of the one before, and then Rest.
	Shared int   `json:"shared,omitempty"`
	Rest   exact `json:"rest"`
	Offset int64 `json:"offset,omitempty"`
	// Limit is the offset at which to stop, or 0 for the file's end.
	Limit int64 `json:"limit,omitempty"`
}

type fileEnd struct {
	outcome
	storage.Summary
}

type exact = storage.Exact

func convert[To, From ~string](from []From) (to []To) {
	for _, text := range from {
		to = append(to, To(text))
	}
	return to
}

// entry is a [storage.Entry]. Its time is in numbers, since a file may have one that RFC 3339 cannot hold.
type entry struct {
	Name    exact       `json:"name"`
	Size    int64       `json:"size"`
	Mode    fs.FileMode `json:"mode"`
	Seconds int64       `json:"seconds"`
	Nanos   int         `json:"nanos,omitempty"`
	Link    exact       `json:"link,omitempty"`
	Inode   uint64      `json:"inode,omitempty"`
	Changed int64       `json:"changed,omitempty"`
}

func entryOf(e storage.Entry) entry {
	return entry{exact(e.Name), e.Size, e.Mode, e.ModTime.Unix(), e.ModTime.Nanosecond(), exact(e.Link), e.Inode, e.Changed}
}

func (e entry) stored() storage.Entry {
	return storage.Entry{
		Name: string(e.Name), Size: e.Size, Mode: e.Mode, ModTime: time.Unix(e.Seconds, int64(e.Nanos)), Link: string(e.Link),
		Inode: e.Inode, Changed: e.Changed,
	}
}

// smallFile is one of the files that ReadGlob returns.
type smallFile struct {
	Name exact  `json:"name"`
	Data []byte `json:"data"`
}

// outcome ends an answer. It carries an error across with the kind that callers test for.
type outcome struct {
	Message  string `json:"error,omitempty"`
	Kind     string `json:"kind,omitempty"`
	ExitCode int    `json:"exitCode,omitempty"`
}

var errorKinds = []struct {
	name string
	err  error
}{
	{"notExist", fs.ErrNotExist}, {"exist", fs.ErrExist}, {"permission", fs.ErrPermission}, {"invalid", fs.ErrInvalid},
	{"noProgram", exec.ErrNotFound}, {"unsupported", job.ErrUnsupported}, {"unavailable", job.ErrUnavailable},
}

func outcomeOf(exitCode int, err error) outcome {
	o := outcome{ExitCode: exitCode}
	if err != nil {
		o.Message = err.Error()
	}
	for _, kind := range errorKinds {
		if errors.Is(err, kind.err) {
			o.Kind = kind.name
		}
	}
	return o
}

type remoteError outcome

func (e remoteError) Error() string { return e.Message }

func (e remoteError) Is(target error) bool {
	for _, kind := range errorKinds {
		if kind.name == e.Kind {
			return kind.err == target //nolint:errorlint // errors.Is does the unwrapping
		}
	}
	return false
}
