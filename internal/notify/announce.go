// Package notify sends the one notification that follows the last attempt of a job or sweep.
package notify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// Send announces the end of a job or sweep. It runs the command, in environ, and posts to the webhook, whichever
// are set, and tries the second even if the first fails. No error contains the webhook's URL, which is a secret.
func Send(ctx context.Context, how *job.Notify, private plan.Private, environ []string, status *job.Status) error {
	if how == nil {
		return nil
	}
	var errs []error
	if how.Command != "" {
		if err := run(ctx, how.Command, environ, status); err != nil {
			errs = append(errs, fmt.Errorf("the notify command failed: %w", err))
		}
	}
	if webhookURL := cmp.Or(private.Secrets[plan.WebhookSecret], how.Webhook); webhookURL != "" {
		if err := post(ctx, webhookURL, Summary(status)); err != nil {
			errs = append(errs, fmt.Errorf("the notify webhook failed: %w", err))
		}
	}
	return errors.Join(errs...)
}

// Creator is a store in which only one of several callers can create a file.
type Creator interface {
	// Create returns [fs.ErrExist] if the file exists.
	Create(ctx context.Context, name string, data []byte) error
}

// ClaimSweep is called by a trial that finds that all the trials of its sweep have ended. It fills in the
// sweep's status from theirs, and reports whether this trial is the one to [Send] it. Several trials can end
// at once, and only one of them is told so. The claim comes before the sending, so nothing is sent twice.
func ClaimSweep(ctx context.Context, store Creator, trialID string, sweep *job.Status, trials []job.Status) (bool, error) {
	sweep.Summarize(trials)
	err := store.Create(ctx, path.Join(jobdir.Job(sweep.ID), jobdir.AnnouncedFile), []byte(trialID))
	if errors.Is(err, fs.ErrExist) {
		return false, nil
	}
	return err == nil, err
}
