// Package logframe carries a job's exact output, and its agent's records,
// through a log service that knows only lines of text.
//
// A whole, ordinary line passes as it is, so the service's own viewer stays
// readable. Everything else travels in a frame, which is one short line:
//
//	@stint/1 KIND ATTEMPT REPLICA OFFSET "PAYLOAD" CHECKSUM
//
// OFFSET is the size of the replica's log before the frame. It places the plain
// lines around it, so a reader that lost lines knows how much it lost. Output
// that resembles a frame is itself framed, and so cannot pass for one.
package logframe

import (
	"fmt"
	"hash/crc32"
	"net/url"
	"strconv"
	"strings"

	"github.com/stintml/stint/job"
)

// Version is the version of the encoding.
const Version = 1

// MaxLine is the most bytes in a line that an [Encoder] writes, which is less
// than any log service splits at.
const MaxLine = 4000

const (
	prefix        = "@stint/"
	escapedPrefix = `\x40stint/`
	// maxPayload leaves room for the header when every byte is quoted as four.
	maxPayload = 900
)

// The kinds of frame.
const (
	kindMark   = "at"
	kindOutput = "out"
	// A record that needs several frames is kindRecord, then kindMore for each of the rest.
	kindRecord = "record"
	kindMore   = "more"
	// The record of the environment is divided in the same way. A reader that does not know these kinds skips them.
	kindEnvironment     = "env"
	kindMoreEnvironment = "env-more"
)

type frame struct {
	kind    string
	attempt int
	replica string
	offset  int64
	payload string
}

func (f frame) appendTo(dst []byte) []byte {
	start := len(dst)
	dst = fmt.Appendf(dst, "%s%d %s %d %s %d %s", prefix, Version, f.kind, f.attempt, url.QueryEscape(f.replica), f.offset,
		strings.ReplaceAll(strconv.Quote(f.payload), prefix, escapedPrefix))
	return fmt.Appendf(dst, " %08x\n", crc32.ChecksumIEEE(dst[start:]))
}

// parseFrame reads a line that starts with prefix. A damaged one is not ok.
func parseFrame(line string) (f frame, ok bool, err error) {
	fields := strings.SplitN(line[len(prefix):], " ", 6)
	if version, _ := strconv.Atoi(fields[0]); version > Version {
		return frame{}, false, job.Errorf(job.ErrUnsupported,
			"the job's log has version %d and this stint reads up to %d: upgrade stint", version, Version)
	}
	const checksumLength = len(" 01234567")
	if len(fields) < 6 || len(fields[5]) < checksumLength {
		return frame{}, false, nil
	}
	body := line[:len(line)-checksumLength]
	if line[len(body):] != fmt.Sprintf(" %08x", crc32.ChecksumIEEE([]byte(body))) {
		return frame{}, false, nil
	}
	var errs [4]error
	f.kind = fields[1]
	f.attempt, errs[0] = strconv.Atoi(fields[2])
	f.replica, errs[1] = url.QueryUnescape(fields[3])
	f.offset, errs[2] = strconv.ParseInt(fields[4], 10, 62)
	f.payload, errs[3] = strconv.Unquote(fields[5][:len(fields[5])-checksumLength])
	return f, errs == [4]error{} && f.offset >= 0, nil
}

const (
	// rotatesAfter is a tenth of the size at which a kubelet rotates a log by default.
	rotatesAfter = 1 << 20
	// lineOverhead is what a container runtime adds to each line: the time, the stream and a tag.
	lineOverhead = 45
)

// Usage is about how many bytes a log takes on its node.
type Usage int64

// Add counts more of the log.
func (u *Usage) Add(bytes, lines int) { *u += Usage(bytes + lines*lineOverhead) }

// MayRotate reports whether the log is large enough for its node to drop some of it.
func (u *Usage) MayRotate() bool { return *u > rotatesAfter }
