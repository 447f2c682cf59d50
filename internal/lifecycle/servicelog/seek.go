package servicelog

import (
	"context"
	"iter"
	"slices"
	"sync"

	"github.com/stintml/stint/internal/protocol/logframe"
)

// Seeker is a log service that can read a log from its end, so that a tail costs a few requests however long the log is.
type Seeker interface {
	// Backward yields the lines, the last one first.
	Backward(ctx context.Context) iter.Seq2[Line, error]
	// StartAt makes [Log.Fetch] begin with the first line that has this one's stream and time.
	StartAt(Line)
}

// Origins gives offsets to logs that have no frames and are not read from their start. Such a log's size is unknown, so its
// bytes are counted from a line near its end, in a range of offsets that stands for that line. The zero value is ready to use.
type Origins struct {
	mu    sync.Mutex
	lines []Line
}

// originSpan is the size of each range. The first range is that of a log's true offsets.
const originSpan = 1 << 40

func (o *Origins) offsetOf(line Line) int64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	line.Text = ""
	i := slices.Index(o.lines, line)
	if i < 0 {
		i = len(o.lines)
		o.lines = append(o.lines, line)
	}
	return int64(i+1) * originSpan
}

// before returns the line that an offset is counted from, and that line's offset.
func (o *Origins) before(offset int64) (line Line, start int64, ok bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	n := offset / originSpan
	if n < 1 || n > int64(len(o.lines)) {
		return Line{}, 0, false
	}
	return o.lines[n-1], n * originSpan, true
}

// seek skips as much as it can of what lies before the offset that was asked for.
func (r *logReader) seek(ctx context.Context) error {
	switch {
	case r.Seeker == nil || r.req.Offset == 0:
		return nil
	case r.Store != nil:
		return r.seekFrame(ctx)
	case r.req.Offset < 0:
		return r.seekOrigin(ctx)
	}
	if line, start, ok := r.Origins.before(r.req.Offset); ok {
		r.Seeker.StartAt(line)
		r.next = start
	}
	return nil
}

func (r *logReader) seekFrame(ctx context.Context) error {
	want := r.req.Offset
	for line, err := range r.Seeker.Backward(ctx) {
		if err != nil {
			return err
		}
		place, ok := logframe.PlaceOf(line.Text)
		if !ok || place.Attempt > r.req.Attempt {
			continue
		}
		if want < 0 {
			want = max(place.Offset+want, 0)
		}
		if place.Attempt < r.req.Attempt || place.Offset <= want {
			r.Seeker.StartAt(line)
			return nil
		}
		if want < place.Offset/2 {
			return nil // it is nearer to the start
		}
	}
	return nil
}

func (r *logReader) seekOrigin(ctx context.Context) error {
	missing := -r.req.Offset
	for line, err := range r.Seeker.Backward(ctx) {
		if err != nil {
			return err
		}
		missing -= int64(len(line.Text) + 1)
		if missing <= 0 {
			r.Seeker.StartAt(line)
			r.next = r.Origins.offsetOf(line)
			return nil
		}
	}
	return nil
}
