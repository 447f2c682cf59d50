package stint

import (
	"bytes"
	"context"
	"iter"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/job"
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

// follow copies each attempt from first on as it happens. One attempt's logs are
// drained before the next one's begin.
func (c *logCopier) follow(ctx context.Context, view logView, first int, onStatus func(*job.Status)) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var readers errgroup.Group
	// A worker of an elastic job may leave and come back, and then adds to its log.
	elastic := view.spec != nil && view.spec.Nodes.Elastic()
	attempt := first
	rejoined := map[string]chan struct{}{}
	start := func(source logSource) {
		again := make(chan struct{}, 1)
		rejoined[source.replica] = again
		readers.Go(func() error {
			position := new(int64(unread))
			err := c.copy(ctx, source, position)
			for more := elastic; more && err == nil; {
				_, more = <-again
				err = c.copy(ctx, source, position)
			}
			if err != nil {
				stop(err)
			}
			return err
		})
	}
	finish := func(err error) error {
		if err != nil {
			stop(err)
		}
		for _, again := range rejoined {
			close(again)
		}
		clear(rejoined)
		if readErr := readers.Wait(); readErr != nil || err != nil {
			return context.Cause(ctx)
		}
		return nil
	}
	for status, err := range view.job.Watch(ctx) {
		if err != nil {
			return finish(err)
		}
		for ; attempt <= latestAttempt(status); attempt++ {
			if attempt > first && len(rejoined) == 0 && view.label == "" {
				view.job.notifyf("attempt %d of %s%s", attempt, view.job.ID(), faultBefore(status, attempt))
			}
			for _, source := range view.sources(status, attempt) {
				if again, started := rejoined[source.replica]; !started {
					start(source)
				} else if !source.ended && len(again) == 0 {
					again <- struct{}{}
				}
			}
			if !attemptOver(status, attempt) {
				break
			}
			if err := finish(nil); err != nil || c.options.Attempt > 0 {
				return err
			}
		}
		if onStatus != nil {
			onStatus(status)
		}
	}
	return finish(nil)
}

func attemptOver(status *job.Status, attempt int) bool {
	for _, a := range status.Attempts {
		if a.Number == attempt && a.State.Final() {
			return true
		}
	}
	return status.State.Final() || attempt < status.Attempt
}

func (c *logCopier) copy(ctx context.Context, source logSource, position *int64) error {
	stream := c.mux.Stream(source.prefix)
	for chunk, err := range c.chunks(ctx, source, position) {
		if err == nil {
			err = stream.Write(chunk.Time, chunk.Data)
		}
		if err != nil {
			return err
		}
	}
	return stream.Close()
}

// sweep copies the logs of every trial that has started, with the trial in the prefix.
func (c *logCopier) sweep(ctx context.Context, j *Job) error {
	const mostFollowed = 64
	spec := j.seen.Spec
	if spec == nil {
		// If this fails, each trial reads the spec for itself.
		if status, err := j.BriefStatus(ctx); err == nil {
			spec = status.Spec
		}
	}
	started := map[string]bool{}
	var nextList time.Time
	listNew := func(ctx context.Context) (fresh []*Job, _ error) {
		began := time.Now()
		trials, err := j.Trials(ctx)
		// Listing a large sweep is slow, so changes are handled in batches.
		nextList = time.Now().Add(min(max(10*time.Since(began), 250*time.Millisecond), 5*time.Second))
		for _, trial := range trials {
			if !started[trial.ID()] && latestAttempt(&trial.seen) > 0 {
				started[trial.ID()] = true
				// Each trial has the sweep's spec, which is slow to read again for a large sweep.
				trial.seen.Spec = spec
				fresh = append(fresh, trial)
			}
		}
		return fresh, err
	}
	if !c.options.Follow {
		trials, err := listNew(ctx)
		if err != nil {
			return err
		}
		return c.inOrder(ctx, trials)
	}
	group, ctx := errgroup.WithContext(ctx)
	copyNew := func() error {
		trials, err := listNew(ctx)
		for _, trial := range trials {
			group.Go(func() error {
				err := c.job(ctx, trial, trial.trialFolder(), nil)
				if err == nil && c.options.OnTrialEnd != nil {
					c.options.OnTrialEnd(trial)
				}
				return err
			})
		}
		return err
	}
	group.SetLimit(mostFollowed)
	for status, err := range j.Watch(ctx) {
		if err == nil && !status.State.Final() {
			err = backoff.Sleep(ctx, time.Until(nextList))
		}
		if err == nil {
			err = j.outage(followPatience).Retry(ctx, copyNew)
		}
		if err != nil {
			group.Go(func() error { return err })
			break
		}
		if status.State.Final() {
			if err := group.Wait(); err != nil {
				return err
			}
		}
		if c.options.OnStatus != nil {
			c.options.OnStatus(status)
		}
	}
	return group.Wait()
}
