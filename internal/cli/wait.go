package cli

import (
	"cmp"
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/stintml/stint/internal/base/parallel"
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
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			if cmd.Flags().Changed("timeout") {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, timeout.Std())
				defer cancel()
			}
			err := a.wait(ctx, args)
			if err != nil && !errors.As(err, new(exit)) && errors.Is(ctx.Err(), context.DeadlineExceeded) {
				a.sayf("not ended after %s; nothing was cancelled", timeout)
				return exit(job.ExitTimedOut)
			}
			return err
		},
	}
	durationFlag(cmd.Flags(), &timeout, "timeout", "stop waiting after this `time`, and exit 124; the jobs go on")
	return cmd
}

func (a *app) wait(ctx context.Context, refs []string) error {
	client, err := a.client()
	if err != nil {
		return err
	}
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
