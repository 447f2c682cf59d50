package agent

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/agent/gang"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// stopPatience bounds the look for why a signal came, which eats into the grace period.
const stopPatience = 5 * time.Second

// interruptions is what has asked the agent, from outside, to stop.
type interruptions struct {
	// interrupted ends with the first of them, which is its cause.
	interrupted context.Context
	cancel      context.CancelCauseFunc
	// signalled is closed on SIGTERM, before it is known what that means.
	signalled chan struct{}
	// orphaned ends when the guard has been killed.
	orphaned context.Context
	// number is the attempt that is on, or else the one that is expected next.
	number atomic.Int64
}

type interruption struct{ gang.Outcome }

func (i interruption) Error() string { return i.Message }

func (a *agent) interrupt(reason job.Reason, message string) {
	if message == "" && reason == job.ReasonPreempted {
		message = "the job was preempted"
	}
	a.cancel(interruption{gang.Halted(cmp.Or(reason, job.ReasonCancelled), message)})
}

// interruption returns nil while nothing has interrupted the agent.
func (a *agent) interruption() *gang.Outcome {
	if a.interrupted == nil {
		return nil
	}
	if i, ok := errors.AsType[interruption](context.Cause(a.interrupted)); ok {
		return &i.Outcome
	}
	return nil
}

// catchSignals also makes sure that the job starts with none of them ignored.
func catchSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGPIPE)
	return signals
}

// watchInterruptions takes the signals until stop has returned.
func (a *agent) watchInterruptions(ctx context.Context, signals <-chan os.Signal) (stop func()) {
	a.interrupted, a.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	a.signalled = make(chan struct{})
	a.orphaned = a.guard.gone
	a.number.Store(int64(max(a.id.Attempt, 1)))
	forgetGuard := context.AfterFunc(a.orphaned, func() { a.interrupt(job.ReasonLost, "the job's agent was killed") })
	stores := a.stores()
	terminate := sync.OnceFunc(func() {
		close(a.signalled)
		if !a.obeyStop(ctx, stores...) {
			a.interrupt(job.ReasonPreempted, "")
		}
	})
	stopped := make(chan struct{})
	go func() {
		for {
			var sig os.Signal
			select {
			case sig = <-signals:
			case <-stopped:
				return
			}
			switch sig {
			case syscall.SIGPIPE:
			case syscall.SIGUSR1, syscall.SIGUSR2:
				if at := a.currentAttempt(); at != nil {
					at.signalCommand(sig.(syscall.Signal))
				}
			default:
				terminate()
			}
		}
	}()
	return func() {
		stopped <- struct{}{}
		forgetGuard()
	}
}

// obeyStop interrupts the agent if word was left for that, and reports whether it was.
func (a *agent) obeyStop(ctx context.Context, stores ...storage.Store) bool {
	ctx, cancel := context.WithTimeout(ctx, stopPatience)
	defer cancel()
	for _, store := range stores {
		if stop, _ := jobdir.ReadStop(ctx, store, a.jobID, int(a.number.Load())); stop != nil {
			a.interrupt(stop.Reason, stop.Message)
			return true
		}
	}
	return false
}
