package logframe

import (
	"errors"
	"strings"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// maxRecord bounds what is gathered for one record.
const maxRecord = 1 << 20

// Event is a piece of a log, a record, or a stray line.
type Event struct {
	// Attempt is 0 for a stray line: one that the job did not write, such as the
	// platform's own or the error of an agent that could not start. It is in Chunk.Data.
	Attempt int
	Replica string
	// Chunk is set unless Record is. After lost lines its Offset jumps, and Data may be empty.
	Chunk  driver.LogChunk
	Record *jobdir.Record
	// Environment comes with a Chunk that has no Data.
	Environment *job.Environment
}

// Decoder reads the lines of one agent, in order, from any line on. Its zero value is ready to use.
type Decoder struct {
	attempt int
	replica string
	// open means that a plain line is the job's output.
	open bool
	// offset is the place of the next byte, and confirmed is where the last frame put it.
	offset, confirmed int64
	// skew counts the bytes that another writer put among the job's lines. They were already passed on, so
	// later offsets are shifted by that much and nothing is lost.
	skew int64
	// unplaced holds the lines before the first frame.
	unplaced     []driver.LogChunk
	unplacedSize int64
	record       []byte
	environment  []byte
	events       []Event
}

// Feed takes a line, with or without its newline, and the time that the service
// gave it. The events are valid until the next call. The only error is that
// the log has a later version.
func (d *Decoder) Feed(at time.Time, line string) ([]Event, error) {
	d.events = d.events[:0]
	line = strings.TrimSuffix(line, "\n")
	if !strings.HasPrefix(line, prefix) {
		d.plain(driver.LogChunk{Time: at, Data: append([]byte(line), '\n')})
		return d.events, nil
	}
	f, ok, err := parseFrame(strings.TrimSpace(line))
	if !ok || !d.seek(at, f) {
		return d.events, err
	}
	switch f.kind {
	case kindOutput:
		d.emit(driver.LogChunk{Time: at, Data: []byte(f.payload)})
		d.confirmed = d.offset
	case kindRecord, kindMore:
		err = d.gather(f)
	case kindEnvironment, kindMoreEnvironment:
		d.gatherEnvironment(at, f)
	}
	return d.events, err
}

// Flush returns the lines that no frame has placed, as stray lines. Call it at the end of the log.
func (d *Decoder) Flush() []Event {
	d.events = d.events[:0]
	d.dropUnplaced(0)
	return d.events
}

func (d *Decoder) plain(chunk driver.LogChunk) {
	switch {
	case d.open:
		d.emit(chunk)
	case d.attempt > 0:
		d.events = append(d.events, Event{Chunk: chunk})
	default:
		d.unplaced = append(d.unplaced, chunk)
		d.unplacedSize += int64(len(chunk.Data))
		d.dropUnplaced(markEvery + MaxLine)
	}
}

// dropUnplaced gives up the oldest lines until at most size bytes are left.
func (d *Decoder) dropUnplaced(size int64) {
	for d.unplacedSize > size {
		d.events = append(d.events, Event{Chunk: d.unplaced[0]})
		d.unplacedSize -= int64(len(d.unplaced[0].Data))
		d.unplaced = d.unplaced[1:]
	}
}

// seek moves to where a frame says it is, and reports false for one seen before.
func (d *Decoder) seek(at time.Time, f frame) bool {
	switch {
	case f.attempt < max(d.attempt, 1):
		return false
	case f.attempt != d.attempt || f.replica != d.replica:
		d.dropUnplaced(f.offset)
		d.attempt = f.attempt
		d.replica = f.replica
		d.skew = 0
		d.offset = f.offset - d.unplacedSize
		for _, chunk := range d.unplaced {
			d.emit(chunk)
		}
		d.unplaced = nil
		d.unplacedSize = 0
	case f.offset < d.confirmed:
		return false
	case f.offset < d.offset:
		d.skew += d.offset - f.offset
	case f.offset > d.offset:
		d.offset = f.offset
		d.emit(driver.LogChunk{Time: at})
	}
	d.offset = f.offset
	d.confirmed = f.offset
	d.open = true
	return true
}

func (d *Decoder) emit(chunk driver.LogChunk) {
	chunk.Offset = d.offset + d.skew
	d.offset += int64(len(chunk.Data))
	d.events = append(d.events, Event{Attempt: d.attempt, Replica: d.replica, Chunk: chunk})
}

// gather joins the parts of a record, which is whole once it is valid JSON.
func (d *Decoder) gather(f frame) error {
	if f.kind == kindRecord {
		d.record = d.record[:0]
	} else if len(d.record) == 0 || len(d.record) > maxRecord {
		return nil
	}
	d.record = append(d.record, f.payload...)
	if !strings.HasSuffix(f.payload, "}") {
		return nil
	}
	record, err := jobdir.Decode[jobdir.Record]("the job's record", d.record)
	if errors.Is(err, job.ErrUnsupported) {
		return err
	} else if record == nil {
		return nil
	}
	d.record = d.record[:0]
	d.open = !record.State.Final()
	d.events = append(d.events, Event{Attempt: d.attempt, Replica: d.replica, Record: record})
	return nil
}

// gatherEnvironment is gather for the record of the environment. One that cannot be read is skipped.
func (d *Decoder) gatherEnvironment(at time.Time, f frame) {
	if f.kind == kindEnvironment {
		d.environment = d.environment[:0]
	} else if len(d.environment) == 0 || len(d.environment) > maxRecord {
		return
	}
	d.environment = append(d.environment, f.payload...)
	if !strings.HasSuffix(f.payload, "}") {
		return
	}
	if stored, _ := jobdir.Decode[jobdir.Environment]("the job's environment", d.environment); stored != nil {
		d.environment = d.environment[:0]
		d.emit(driver.LogChunk{Time: at})
		d.events[len(d.events)-1].Environment = &stored.Environment
	}
}
