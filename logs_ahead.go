package stint

import (
	"context"
	"io"

	"golang.org/x/sync/errgroup"

	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/client/logmux"
)

// inOrder copies the trials' logs one after the other. It reads a few ahead, since each takes several round trips.
func (c *logCopier) inOrder(ctx context.Context, trials []*Job) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallel.Limit)
	previousDone := make(chan struct{})
	close(previousDone)
	for _, trial := range trials {
		if ctx.Err() != nil {
			break
		}
		out := &turnWriter{ctx: ctx, out: c.mux.Out, turn: previousDone}
		done := make(chan struct{})
		previousDone = done
		group.Go(func() error {
			own := &logCopier{options: c.options, mux: &logmux.Mux{Out: out, Timestamps: c.options.Timestamps}, awaitTurn: out.awaitTurn}
			readErr := own.job(ctx, trial, trial.trialFolder(), nil)
			// An error waits its turn too, so that the earlier trials' logs are whole.
			if err := out.awaitTurn(); err != nil {
				return err
			}
			if readErr != nil {
				return readErr
			}
			c.read += own.read
			c.missing = append(c.missing, own.missing...)
			close(done)
			return nil
		})
	}
	stopped := ctx.Err()
	if err := group.Wait(); err != nil {
		return err
	}
	return stopped
}

// mostReadAhead is how much of a trial's log is held in memory before its turn.
const mostReadAhead = 256 << 10

// turnWriter holds back what is written until turn is closed.
type turnWriter struct {
	ctx     context.Context
	out     io.Writer
	turn    <-chan struct{}
	held    []byte
	hasTurn bool
}

func (w *turnWriter) Write(p []byte) (int, error) {
	if !w.hasTurn && len(w.held)+len(p) <= mostReadAhead {
		w.held = append(w.held, p...)
		return len(p), nil
	}
	if err := w.awaitTurn(); err != nil {
		return 0, err
	}
	return w.out.Write(p)
}

// awaitTurn waits, and then writes what was held back.
func (w *turnWriter) awaitTurn() error {
	select {
	case <-w.ctx.Done():
		return context.Cause(w.ctx)
	case <-w.turn:
	}
	w.hasTurn = true
	held := w.held
	w.held = nil
	if len(held) == 0 {
		return nil
	}
	_, err := w.out.Write(held)
	return err
}
