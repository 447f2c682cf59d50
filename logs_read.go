package stint

import (
	"bytes"
	"context"
	"iter"
	"time"

	"github.com/stintml/stint/driver"
)

// readPatience is how long a backend may stay unreachable during a read that the user expects to end.
const readPatience = 8 * time.Second

// read yields the log from start, each byte once, however often the stream is
// cut. A negative start counts from the end and may yield more than it asks for.
func (s logSource) read(ctx context.Context, start int64, follow bool) iter.Seq2[driver.LogChunk, error] {
	return func(yield func(driver.LogChunk, error) bool) {
		outage := s.job.outage(readPatience)
		if follow {
			outage.Patience = followPatience
		}
		next := start
		err := outage.Retry(ctx, func() error {
			req := driver.LogRequest{Attempt: s.attempt, Replica: s.replica, Offset: next, Follow: follow}
			for chunk, err := range s.job.driver.ReadLog(ctx, s.job.ID(), req) {
				if err != nil {
					return err
				}
				if next < 0 {
					next = chunk.Offset
				}
				if chunk.Offset > next {
					s.job.notifyf("%d bytes of the log of %s are missing here: the backend no longer has them", chunk.Offset-next, s.replica)
					next = chunk.Offset
				}
				seen := next - chunk.Offset
				if seen >= int64(len(chunk.Data)) {
					continue
				}
				outage.Reset()
				chunk.Offset = next
				chunk.Data = chunk.Data[seen:]
				next += int64(len(chunk.Data))
				if !yield(chunk, nil) {
					break
				}
			}
			return nil
		})
		if err != nil {
			yield(driver.LogChunk{}, err)
		}
	}
}

// tailOffset returns where the last lines of the log begin. It reads a growing
// window at the end, so the cost follows the lines asked for and not the log's size.
func (s logSource) tailOffset(ctx context.Context, lines int) (int64, error) {
	for window := int64(64 << 10); ; window *= 16 {
		var starts []int64
		begin := int64(-1)
		end := int64(0)
		for chunk, err := range s.read(ctx, -window, false) {
			if err != nil {
				return 0, err
			}
			if begin < 0 {
				begin = chunk.Offset
			}
			end = chunk.Offset
			for line := range bytes.Lines(chunk.Data) {
				end += int64(len(line))
				if line[len(line)-1] == '\n' {
					starts = append(starts, end)
				}
			}
			if extra := len(starts) - 1 - lines; extra > 0 {
				starts = starts[extra:]
			}
		}
		if len(starts) > 0 && starts[len(starts)-1] == end {
			starts = starts[:len(starts)-1] // no line begins after the final newline
		}
		switch {
		case lines == 0:
			return end, nil
		case len(starts) >= lines:
			return starts[len(starts)-lines], nil
		case begin <= 0 || end-begin < window:
			return max(begin, 0), nil
		}
	}
}
