package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/stintml/stint"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/present"
	"github.com/stintml/stint/job"
)

func (a *app) waitCommand() *cobra.Command {
	var timeout job.Duration
	cmd := &cobra.Command{
		Use:               "wait JOB...",
		Short:             "Wait for jobs to end",
		Long:              "Wait until all the jobs have ended, and exit as run would for the first that did not succeed.",
		Args:              someJobs,
		ValidArgsFunction: a.completeJobs,
		Annotations:       map[string]string{exitsAsJob: "true"},
	}
	cmd.RunE = a.withClient(func(ctx context.Context, client *stint.Client) error {
		if cmd.Flags().Changed("timeout") {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, timeout.Std())
			defer cancel()
		}
		err := a.wait(ctx, client, cmd.Flags().Args())
		if err != nil && !errors.As(err, new(exit)) && errors.Is(ctx.Err(), context.DeadlineExceeded) {
			a.sayf("not ended after %s; nothing was cancelled", timeout)
			return exit(job.ExitTimedOut)
		}
		return err
	})
	durationFlag(cmd.Flags(), &timeout, "timeout", "stop waiting after this `time`, and exit 124; the jobs go on")
	return cmd
}

func (a *app) wait(ctx context.Context, client *stint.Client, refs []string) error {
	// All are found first, so that a misspelt name is reported now and not hours later.
	jobs, err := parallel.Map(ctx, refs, client.Find)
	if err != nil {
		return err
	}
	ended := make([]job.Status, len(jobs))
	code := 0
	for i, j := range jobs {
		status := new(j.Seen())
		if !status.State.Final() {
			if status, err = j.Wait(ctx); err != nil {
				return err
			}
		}
		a.sayEnd(status)
		ended[i] = *status
		code = cmp.Or(code, status.ExitStatus())
	}
	return cmp.Or(a.printData(ended), exitWith(code))
}

func (a *app) whyCommand() *cobra.Command {
	return a.onJob(&cobra.Command{Use: "why JOB", Short: "Say why a job waits or why it failed, and what to do"}, a.why)
}

func (a *app) why(ctx context.Context, j *stint.Job) error {
	why, err := j.Why(ctx)
	if err != nil {
		return err
	}
	return a.print(why, func() error {
		verb := " is "
		message := why.Message
		if why.State.Final() {
			verb = " "
		}
		if len(why.Causes) > 0 && strings.Contains(why.Causes[0].Message, message) {
			message = ""
		}
		a.printf("%s\n", present.SafeLines(why.ID+verb+string(why.State)+outcome(why.State, why.Reason, why.ExitCode, message)))
		writeExplanation(a.stdout, why)
		return nil
	})
}

func writeExplanation(w io.Writer, why *stint.Explanation) {
	line := func(label, text string) {
		fmt.Fprintf(w, "  %-7s%s\n", label, strings.ReplaceAll(present.SafeLines(text), "\n", "\n         "))
	}
	if r := why.FirstFailure; r != nil {
		text := fmt.Sprintf("rank %d (%s) of %s failed first", r.Rank, r.Name, why.ID)
		if len(why.Stopped) == 0 && r.Rank == 0 {
			text = fmt.Sprintf("rank 0 (%s) of %s failed", r.Name, why.ID)
		}
		if r.Node != "" {
			text += " on " + r.Node
		}
		if r.ExitCode != nil {
			text += fmt.Sprintf(" with exit code %d", *r.ExitCode)
		}
		if len(why.Stopped) > 0 {
			text += "; stopped by stint: " + present.Shorten(strings.Join(why.Stopped, ", "), 200)
		}
		line("where:", text)
	}
	for _, text := range why.LastLines {
		line("", "| "+text)
	}
	for _, cause := range why.Causes {
		text := cause.Message
		if cause.Position > 0 && !strings.Contains(text, "position") {
			text += fmt.Sprintf(" (position %d in the queue)", cause.Position)
		}
		line("cause:", text)
		if cause.Fix != "" {
			line("next:", cause.Fix)
		}
	}
}

// reportWaits says why a job waits, whenever that changes, until stop is called. Each new status goes to observe.
func (a *app) reportWaits(ctx context.Context, j *stint.Job) (observe func(*job.Status), stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	changes := make(chan *job.Status, 1)
	var done sync.WaitGroup
	done.Go(func() { a.explainWaits(ctx, j, changes) })
	observe = func(status *job.Status) {
		select {
		case <-changes:
		default:
		}
		changes <- status
	}
	return observe, func() {
		cancel()
		done.Wait()
	}
}

func (a *app) explainWaits(ctx context.Context, j *stint.Job, changes <-chan *job.Status) {
	// Most jobs start within this time, and a message about their wait would be noise.
	const settle = 700 * time.Millisecond
	pauses := backoff.Pauses{First: settle, Longest: time.Minute}
	var recheck <-chan time.Time
	var said string
	begun := false
	for {
		select {
		case <-ctx.Done():
			return
		case status := <-changes:
			begun = status.Sweep != nil && status.StartedAt != nil
			recheck = nil
			if status.State != job.Running && !status.State.Final() {
				pauses.Reset()
				recheck = time.After(pauses.Next())
			} else if said != "" && status.State == job.Running {
				said = ""
				a.sayf("%s is running", j.ID())
			}
		case <-recheck:
			// A place in a queue changes without the job's own status changing.
			pause := pauses.Next()
			recheck = time.After(pause)
			why, err := j.Why(ctx)
			if err != nil || why.State == job.Running || why.State.Final() {
				continue
			}
			// Every start takes a moment, and a sweep with --max-parallel pauses between its trials.
			justStarting := why.State == job.Starting && pause <= 4*settle
			expected := begun || justStarting
			if routine(why) && expected {
				continue
			}
			if line := waitingLine(why); line != said && line != "" {
				said = line
				a.say(line)
			}
		}
	}
}

// routine reports whether nothing is in a waiting job's way but the usual steps.
func routine(why *stint.Explanation) bool {
	return len(why.Causes) == 0 || why.Causes[0].Reason == job.ReasonStarting || why.Causes[0].Reason == job.ReasonMaxParallel
}

func waitingLine(why *stint.Explanation) string {
	line := why.ID + " is " + string(why.State)
	switch {
	case len(why.Causes) > 0:
		cause := why.Causes[0]
		line += ": " + cause.Message
		needsUser := cause.Permanent || why.State == job.Held
		if cause.Fix != "" && needsUser {
			line += "; " + cause.Fix
		}
	case why.Message != "":
		line += ": " + why.Message
	case why.State == job.Starting:
		return ""
	}
	return line
}
