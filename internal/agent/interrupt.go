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
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// stopReadTimeout limits the search for a signal's reason, which uses up part of the grace period.
const stopReadTimeout = 5 * time.Second

// interruptions tracks requests from outside that the agent stop.
type interruptions struct {
	// interrupted ends with the first request, and has it as its cause.
	interrupted context.Context
	cancel      context.CancelCauseFunc
	// signalled is closed on SIGTERM, before it is known what that means.
	signalled   chan struct{}
	signalledAt time.Time
	// signalledPastGuard is closed when this process gets a SIGTERM that its guard did not pass on.
	signalledPastGuard chan struct{}
	// orphaned ends when the guard has been killed.
	orphaned context.Context
	// number is the current attempt, or the next one if none is running.
	number atomic.Int64
}

type interruption struct{ gang.Outcome }

func (i interruption) Error() string { return i.Message }

func (a *agent) interrupt(reason job.Reason, message string) {
	if message == "" && reason == job.ReasonPreempted {
		message = "the job was preempted"
		if a.platform.HasSlurm {
			message = slurmjob.Stopped
		}
	}
	a.cancel(interruption{gang.OutcomeFor(cmp.Or(reason, job.ReasonCancelled), message)})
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

// catchSignals subscribes to the agent's signals. That also keeps the job from inheriting any of them as ignored.
func catchSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGPIPE)
	return signals
}

// watchInterruptions handles signals until stop is called.
func (a *agent) watchInterruptions(ctx context.Context, signals <-chan os.Signal) (stop func()) {
	a.interrupted, a.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	a.signalled = make(chan struct{})
	a.signalledPastGuard = make(chan struct{})
	notePastGuard := sync.OnceFunc(func() { close(a.signalledPastGuard) })
	a.orphaned = a.guard.gone
	a.number.Store(int64(max(a.id.Attempt, 1)))
	forgetGuard := context.AfterFunc(a.orphaned, func() { a.interrupt(job.ReasonLost, "the job's agent was killed") })
	stores := a.stores()
	terminate := sync.OnceFunc(func() {
		a.signalledAt = time.Now()
		a.fence.checkBeforeStopping(ctx)
		close(a.signalled)
		if !a.checkStopRequest(ctx, stores...) {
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
				if at := a.current.Load(); at != nil {
					at.signalCommand(a.scriptSignal(sig.(syscall.Signal)))
				}
			case syscall.SIGTERM:
				notePastGuard()
				terminate()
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

// evictionTime is longer than the two seconds that a kubelet gives a pod which has outgrown its limit on disk space.
const evictionTime = 4 * time.Second

// outlastEviction delays a pod's request to be replaced. An eviction for the job's own use of the disk looks
// like a preemption, but then the kubelet kills the agent first, and its Job counts that as a failure.
func (a *agent) outlastEviction(conclusion gang.Conclusion) {
	select {
	case <-a.signalled:
		if conclusion.Again && a.plan.Site.TerminationLog != "" {
			sleep(a.orphaned, evictionTime-time.Since(a.signalledAt))
		}
	default:
	}
}

// checkStopRequest interrupts the agent if one of the stores holds a request to stop, and reports whether one did.
func (a *agent) checkStopRequest(ctx context.Context, stores ...storage.Store) bool {
	ctx, cancel := context.WithTimeout(ctx, stopReadTimeout)
	defer cancel()
	for _, store := range stores {
		if stop, _ := jobdir.ReadStop(ctx, store, a.jobID, int(a.number.Load())); stop != nil {
			a.interrupt(stop.Reason, stop.Message)
			return true
		}
	}
	return false
}
