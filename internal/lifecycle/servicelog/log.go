// Package servicelog reads the output of a job from a log service that knows only lines, such as CloudWatch.
package servicelog

import (
	"context"
	"errors"
	"iter"
	"path"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/logframe"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

const (
	fastestPoll, slowestPoll = 200 * time.Millisecond, 3 * time.Second
	// storedWait is how long the service may trail a log that is complete in the bucket.
	storedWait = 2 * time.Second
	// maxStray is how many lines from outside the job are kept, in case the agent never starts.
	maxStray = 1000
)

var errDone = errors.New("no more of the log is wanted")

// Line is one line in a log service.
type Line struct {
	// Stream tells apart the containers that wrote.
	Stream string
	Time   time.Time
	Text   string
}

// Log is one replica's output in one attempt. A running job's comes from the log
// service, and an ended one's from the bucket, where it is exact and cheap to seek in.
type Log struct {
	// Store holds the tree. It is nil for a job with no agent, whose lines are taken as they are.
	Store storage.Store
	// Fetch passes on, in order, the lines that have arrived since its last call. It
	// returns emit's error. Framed lines of other attempts and replicas do no harm.
	Fetch func(ctx context.Context, emit func(Line) error) error
	// Ended returns when the attempt ended, or was known never to begin, and otherwise nil.
	// The zero time means that nothing was written.
	Ended func(ctx context.Context) (*time.Time, error)
	// Lag is how long after that lines may still reach the service.
	Lag time.Duration
	// Seeker may be nil. If it is not, a job with no agent also needs Origins, which must be the same in every Read.
	Seeker  Seeker
	Origins *Origins
}

// Read is [driver.Driver.ReadLog].
func (l Log) Read(ctx context.Context, id string, req driver.LogRequest) iter.Seq2[driver.LogChunk, error] {
	return func(yield func(driver.LogChunk, error) bool) {
		r := logReader{Log: l, id: id, req: req, yield: yield, decoders: map[string]*logframe.Decoder{}}
		if err := ignore.Errors(r.run(ctx), errDone); err != nil {
			yield(driver.LogChunk{}, err)
		}
	}
}

type logReader struct {
	Log
	id       string
	req      driver.LogRequest
	yield    func(driver.LogChunk, error) bool
	decoders map[string]*logframe.Decoder
	// next is the end of what has been seen, and sawAgent tells whether any frame has.
	next     int64
	sawAgent bool
	stray    []driver.LogChunk
}

func (r *logReader) run(ctx context.Context) error {
	var storedAt, endedAt *time.Time
	pauses := backoff.Pauses{First: fastestPoll, Longest: slowestPoll, Factor: 1.25}
	quiet := true
	for first := true; ; first = false {
		var err error
		if quiet && storedAt == nil {
			if storedAt, err = r.stored(ctx); err != nil {
				return err
			}
		}
		if storedAt != nil && (r.next == 0 || time.Since(*storedAt) > storedWait) {
			return r.readStored(ctx)
		}
		if first {
			if err := r.seek(ctx); err != nil {
				return err
			}
		}
		last := !r.req.Follow || endedAt != nil && time.Since(*endedAt) > r.Lag
		before := r.next
		if err := r.Fetch(ctx, r.take); err != nil {
			return err
		}
		if last {
			return r.finish(ctx)
		}
		quiet = r.next == before
		if !quiet {
			pauses.Reset()
		} else if endedAt == nil {
			if endedAt, err = r.Ended(ctx); err != nil {
				return err
			}
		}
		if err := pauses.Wait(ctx); err != nil {
			return err
		}
	}
}

// stored returns the present time if the whole log is in the bucket.
func (r *logReader) stored(ctx context.Context) (*time.Time, error) {
	if r.Store == nil {
		return nil, nil
	}
	record, err := jobdir.ReadRecord(ctx, r.Store, r.id, r.req.Attempt, r.req.Replica)
	if err != nil || record == nil || !record.State.Final() || record.LogSize == 0 {
		return nil, err
	}
	// The record of a killed agent is completed by the next, which knows only of the part of the log that reached the bucket.
	if record.ExitCode == nil && (record.Reason == job.ReasonLost || record.Reason == job.ReasonPreempted) {
		return nil, nil
	}
	log, err := r.Store.Stat(ctx, path.Join(jobdir.Replica(r.id, r.req.Attempt, r.req.Replica), jobdir.LogFile))
	if err != nil || log.Size < record.LogSize {
		return nil, ignore.Missing(err)
	}
	return new(time.Now()), nil
}

func (r *logReader) readStored(ctx context.Context) error {
	req := r.req
	req.Follow = false
	if r.next > 0 {
		req.Offset = max(req.Offset, r.next)
	}
	for chunk, err := range (jobdir.Reader{Store: r.Store}).ReadLog(ctx, r.id, req) {
		if err == nil {
			r.sawAgent = true
			err = r.send(chunk)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *logReader) take(line Line) error {
	if r.Store == nil {
		return r.send(driver.LogChunk{Offset: r.next, Time: line.Time, Data: []byte(line.Text + "\n")})
	}
	decoder := r.decoders[line.Stream]
	if decoder == nil {
		decoder = new(logframe.Decoder)
		r.decoders[line.Stream] = decoder
	}
	events, err := decoder.Feed(line.Time, line.Text)
	if err != nil {
		return err
	}
	return r.handle(events)
}

func (r *logReader) handle(events []logframe.Event) error {
	for _, event := range events {
		r.sawAgent = r.sawAgent || event.Attempt > 0
		switch {
		case event.Attempt == 0:
			if len(r.stray) < maxStray {
				r.stray = append(r.stray, event.Chunk)
			}
		case event.Attempt != r.req.Attempt || event.Replica != r.req.Replica:
		case event.Record == nil:
			if err := r.send(event.Chunk); err != nil {
				return err
			}
		case event.Record.State.Final() && r.next >= event.Record.LogSize:
			return errDone
		}
	}
	return nil
}

// finish adds what only the bucket has or, if no agent ever ran, what the container said instead.
func (r *logReader) finish(ctx context.Context) error {
	if r.Store == nil {
		return nil
	}
	for _, decoder := range r.decoders {
		if err := r.handle(decoder.Flush()); err != nil {
			return err
		}
	}
	if err := r.readStored(ctx); err != nil || r.sawAgent || len(r.stray) == 0 {
		return err
	}
	// An agent that has yet to start would write at the same offsets.
	if endedAt, err := r.Ended(ctx); err != nil || endedAt == nil {
		return err
	}
	for _, chunk := range r.stray {
		chunk.Offset = r.next
		if err := r.send(chunk); err != nil {
			return err
		}
	}
	return nil
}

func (r *logReader) send(chunk driver.LogChunk) error {
	end := chunk.Offset + int64(len(chunk.Data))
	r.next = max(r.next, end)
	if end > r.req.Offset && !r.yield(chunk, nil) {
		return errDone
	}
	return nil
}
