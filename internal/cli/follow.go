package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"time"

	"github.com/stintml/stint"
	"github.com/stintml/stint/internal/present"
	"github.com/stintml/stint/internal/present/ranking"
	"github.com/stintml/stint/job"
)

type followOptions struct {
	remove, interactive bool
	waitTimeout         job.Duration
}

// follow stays with a job that was just submitted: it shows the logs, brings the results and exits with its code.
func (a *app) follow(ctx context.Context, j *stint.Job, o followOptions) error {
	a.sayf("submitted %s (%s) to %s", j.ID(), j.Seen().Name, j.Seen().Target)
	var gaveUp atomic.Bool
	if o.waitTimeout > 0 {
		timer := time.AfterFunc(o.waitTimeout.Std(), func() {
			gaveUp.Store(true)
			a.sayf("--wait-timeout of %s is over: cancelling %s", o.waitTimeout, j.ID())
			if err := j.Cancel(ctx, "not ended after --wait-timeout "+o.waitTimeout.String()); err != nil {
				a.printError(err)
			}
		})
		defer timer.Stop()
	}
	status, err := a.showOutput(ctx, j, o.interactive)
	if ctx.Err() != nil {
		pull := "stint pull"
		if j.Seen().Ephemeral {
			pull += " --all"
		}
		a.sayf("detached; %s goes on\n  follow it:  stint logs -f %[1]s\n  cancel it:  stint cancel %[1]s\n  its results:  %s %[1]s", j.ID(), pull)
		return exit(job.ExitCancelled)
	}
	if err != nil {
		return fmt.Errorf("%w\nthe job itself is not affected: follow it again with `stint logs -f %s`", err, j.ID())
	}
	a.reportEnd(ctx, j, status)
	code := status.ExitStatus()
	if gaveUp.Load() && status.State == job.Cancelled {
		code = job.ExitTimedOut
	}
	if err := a.collect(ctx, j, status, o.remove); err != nil {
		if code == 0 {
			return err
		}
		a.printError(err)
	}
	return cmp.Or(a.printData(status), exitWith(code))
}

// showOutput returns the job's final status, once all that it wrote has been shown.
func (a *app) showOutput(ctx context.Context, j *stint.Job, interactive bool) (*job.Status, error) {
	reporter := newWaitReporter(ctx, a, j)
	defer reporter.stop()
	if interactive {
		if attached, err := a.attach(ctx, j, reporter); err != nil {
			return nil, err
		} else if attached {
			return j.Wait(ctx)
		}
	}
	out := &lineEnder{Writer: a.jobOutput()}
	if a.wantsData() {
		out.Writer = a.stderr
	}
	out.Writer = a.untilClosed(out.Writer, j.ID())
	var last *job.Status
	err := j.Logs(ctx, out, stint.LogOptions{Follow: true, OnTrialEnd: a.collectEachTrial(ctx, j), OnStatus: func(status *job.Status) {
		last = status
		reporter.observe(status)
	}})
	if out.midLine && isTerminal(a.stdout) {
		fmt.Fprintln(a.stderr)
	}
	if errors.Is(err, job.ErrNotFound) && last != nil && last.State.Final() {
		a.printError(err) // the log is gone, but how the job ended is known
		err = nil
	}
	return last, err
}

// lineEnder tracks whether the job's last line is unfinished, so that stint's next message can start a new one.
type lineEnder struct {
	io.Writer
	midLine bool
}

func (w *lineEnder) Write(p []byte) (int, error) {
	if len(p) > 0 {
		w.midLine = p[len(p)-1] != '\n'
	}
	return w.Writer.Write(p)
}

// attach joins an interactive job's terminal. It reports false if the job ended before that could be done.
func (a *app) attach(ctx context.Context, j *stint.Job, reporter *waitReporter) (bool, error) {
	attempt := 0
	for status, err := range j.Watch(ctx) {
		if err != nil {
			return false, err
		}
		reporter.observe(status)
		if status.State != job.Running || status.Attempt == attempt {
			continue
		}
		streams, takeBack, err := a.handOver()
		if err != nil {
			return false, err
		}
		err = j.Attach(ctx, streams)
		takeBack()
		if err == nil {
			attempt = status.Attempt
		} else if !errors.Is(err, job.ErrState) && !errors.Is(err, job.ErrNotFound) {
			return false, err
		}
	}
	return attempt > 0, nil
}

func (a *app) reportEnd(ctx context.Context, j *stint.Job, status *job.Status) {
	// With --rm this is the only chance to learn that a trial's model was not registered.
	if status.Sweep != nil && status.Spec != nil && status.Spec.Model != nil {
		trials, err := ranking.Trials(ctx, j)
		if err != nil {
			a.sayf("cannot tell whether the models were registered: %v", err)
		}
		ranking.AddWarnings(status, trials)
	}
	for _, warning := range status.Warnings {
		a.say(warning)
	}
	a.say(endLine(status))
	if status.State != job.Failed {
		return
	}
	why, err := j.Why(ctx)
	if err != nil {
		a.sayf("cannot tell why: %v", err)
		return
	}
	// One replica's last lines are still on the screen. Among several they are hard to find.
	if len(status.Replicas) <= 1 && status.Sweep == nil {
		why.FirstFailure = nil
		why.LastLines = nil
	}
	writeExplanation(a.stderr, why)
}

// endLine says in one line how a job ended.
func endLine(status *job.Status) string {
	line := status.ID + " " + string(status.State)
	if status.Unconfirmed != nil {
		return line + " (not confirmed): " + status.Unconfirmed.Message
	}
	if status.State == job.Unknown {
		line = status.ID + " is over, and how it ended is unknown"
	}
	if elapsed := present.Elapsed(status.StartedAt, status.FinishedAt); elapsed != "" {
		line += " after " + elapsed
	}
	return line + outcome(status.State, status.Reason, status.ExitCode, status.Message)
}

func outcome(state job.State, reason job.Reason, exitCode *int, message string) string {
	var facts []string
	if state == job.Failed && reason != "" && reason != job.ReasonError {
		facts = append(facts, string(reason))
	}
	if state == job.Failed && exitCode != nil {
		facts = append(facts, fmt.Sprintf("exit code %d", *exitCode))
	}
	text := ""
	if len(facts) > 0 {
		text = " (" + strings.Join(facts, ", ") + ")"
	}
	saidAlready := exitCode != nil && strings.HasSuffix(message, fmt.Sprintf("the command exited with code %d", *exitCode))
	if message != "" && state != job.Succeeded && !saidAlready {
		text += ": " + message
	}
	return text
}
