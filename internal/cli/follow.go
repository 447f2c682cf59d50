package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/stintml/stint"
	"github.com/stintml/stint/internal/base/words"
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
	observe, stop := a.reportWaits(ctx, j)
	defer stop()
	if interactive {
		if attached, err := a.attach(ctx, j, observe); err != nil {
			return nil, err
		} else if attached {
			return j.Wait(ctx)
		}
	}
	out := &attachedOutput{console: a.console, out: a.jobOutput(), id: j.ID()}
	if a.wantsData() {
		out.out = a.stderr
	}
	var last *job.Status
	err := j.Logs(ctx, out, stint.LogOptions{Follow: true, OnTrialEnd: a.collectEachTrial(ctx, j), OnStatus: func(status *job.Status) {
		last = status
		observe(status)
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

// attach joins an interactive job's terminal. It reports false if the job ended before that could be done.
func (a *app) attach(ctx context.Context, j *stint.Job, observe func(*job.Status)) (bool, error) {
	attempt := 0
	for status, err := range j.Watch(ctx) {
		if err != nil {
			return false, err
		}
		observe(status)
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
		_, trials, err := j.Describe(ctx)
		if err != nil {
			a.sayf("cannot tell whether the models were registered: %v", err)
		}
		ranking.AddWarnings(status, trials)
	}
	a.sayEnd(status)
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

// sayEnd says a job's warnings, and how it ended.
func (a *app) sayEnd(status *job.Status) {
	for _, warning := range status.Warnings {
		a.say(warning)
	}
	a.say(endLine(status))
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

// autoPullLimit is the most that an attached run fetches unasked.
const autoPullLimit = 1 << 30

// collect brings back the results of an ended job and, if asked, then deletes it.
func (a *app) collect(ctx context.Context, j *stint.Job, status *job.Status, remove bool) error {
	var err error
	if status.Ephemeral {
		err = a.collectEphemeral(ctx, j)
	} else {
		err = a.collectStored(ctx, j, status, remove)
	}
	if err != nil || !remove {
		return err
	}
	if work, err := j.Unpulled(ctx); err != nil || len(work) > 0 {
		return errors.Join(err, fmt.Errorf("the job is kept, since not all its files are here: `%s` fetches them", pullCommandFor(j.ID(), work)))
	}
	return j.Delete(ctx)
}

// collectStored brings back files that the target keeps: all of them before the job is removed, and otherwise results of a modest size.
func (a *app) collectStored(ctx context.Context, j *stint.Job, status *job.Status, remove bool) error {
	var pulled stint.Pulled
	var err error
	if status.StartedAt != nil || status.Unpulled {
		options := stint.PullOptions{MaxBytes: autoPullLimit}
		if remove {
			options = stint.PullOptions{All: status.Spec == nil || !status.Spec.NoResults}
		}
		pulled, err = a.pull(ctx, j, "", options)
	}
	switch {
	case errors.Is(err, job.ErrUnsupported):
		if !status.Foreign && status.Spec != nil {
			a.printError(err)
		}
	case err != nil:
		return fmt.Errorf("%w\nthe job is kept: try again with `stint pull %s`", err, j.ID())
	case pulled.TooLarge:
		a.sayf("the results are %s in %s, so they were not fetched: stint pull %s", present.Size(pulled.Bytes), words.Count(pulled.Files, "file"), j.ID())
	}
	return nil
}

// collectEphemeral brings back every file of an ended job or trial, whatever the size, from a target
// that cannot keep them. That also frees the job's nodes.
func (a *app) collectEphemeral(ctx context.Context, j *stint.Job) error {
	status, err := j.BriefStatus(ctx)
	// The other replicas' counts of their files may not have come through yet.
	if err == nil && (status.Unpulled || len(status.Replicas) > 1) {
		_, err = a.pull(ctx, j, "", stint.PullOptions{All: true})
	}
	if err == nil || errors.Is(err, job.ErrNotFound) {
		return err
	}
	return fmt.Errorf("%w\n%s keeps its files, and its nodes, until you fetch them with `stint pull --all %[2]s`", err, j.ID())
}

// collectEachTrial returns what to call as each trial of a sweep ends, or nil if the target keeps the trials' files.
func (a *app) collectEachTrial(ctx context.Context, sweep *stint.Job) func(*stint.Job) {
	if !sweep.Seen().Ephemeral {
		return nil
	}
	return func(trial *stint.Job) {
		// The other trials go on, and this one is tried again at the sweep's end.
		if err := a.collectEphemeral(ctx, trial); err != nil && ctx.Err() == nil {
			a.printError(err)
		}
	}
}

func (a *app) logsCommand() *cobra.Command {
	var options stint.LogOptions
	var rank, tail int
	cmd := &cobra.Command{
		Use:   "logs JOB",
		Short: "Print a job's output",
		Long: `Print a job's output: byte for byte when it is one replica's, and with a [role-N]
prefix on each line when it is several. Every attempt is printed, in order, unless
--attempt or --tail narrows that.`,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			changed := cmd.Flags().Changed
			switch {
			case a.wantsData():
				return usagef("logs prints the job's own bytes, so it has no -o %s", a.format)
			case changed("rank") && changed("replica"):
				return usagef("--rank and --replica both choose a replica: give one")
			case changed("attempt") && options.Attempt < 1:
				return usagef("--attempt counts from 1")
			case changed("rank"):
				options.Replica = strconv.Itoa(rank)
			}
			if tail >= 0 {
				options.Tail = &tail
			}
			return nil
		},
	}
	flags := cmd.Flags()
	flags.BoolVarP(&options.Follow, "follow", "f", false, "wait for the job to start, and go on until it has ended")
	flags.IntVar(&rank, "rank", 0, "only the replica of this `rank`")
	flags.StringVar(&options.Replica, "replica", "", "only the replica of this `name`")
	flags.IntVar(&options.Attempt, "attempt", 0, "only the attempt of this `number`")
	flags.IntVar(&tail, "tail", -1, "start this `number` of lines from the end of each replica's log")
	momentFlag(flags, &options.Since, "since", "only what was written since this `age` or time")
	flags.BoolVar(&options.Timestamps, "timestamps", false, "put the time before each line")
	return a.onJob(cmd, func(ctx context.Context, j *stint.Job) error { return j.Logs(ctx, a.jobOutput(), options) })
}
