package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/job"
)

// How some jobs ended is known only from their storage. To reach a claim may take minutes, which a list seldom has.

const (
	// listStorageTimeout is how long a list waits for storage.
	listStorageTimeout = 15 * time.Second
	// retryStorageAfter keeps a command that lists again and again, such as top, from starting a helper pod each time.
	retryStorageAfter = 5 * time.Minute
)

var errSlowStorage = fmt.Errorf("it was not reached in %s (`stint get JOB` waits for it)", listStorageTimeout)

type storageFailure struct {
	at  time.Time
	err error
}

// limitStorageWait returns the context in which a list reads storage. It has no time limit if the filter needs the states.
func limitStorageWait(ctx context.Context, filter job.Filter) (context.Context, context.CancelFunc) {
	if len(filter.States) > 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, listStorageTimeout, errSlowStorage)
}

// statusFromStorage returns a job's status with its stored records. It tells the user once of a storage that cannot be read.
func (c *cluster) statusFromStorage(ctx context.Context, v *view.Job) (*job.Status, error) {
	// A storage that could not be reached is not tried again for each of its jobs.
	storageKey := v.Namespace + " " + v.Record.Storage
	if failure, ok := c.storageFailures.Load(storageKey); ok && !v.Saved.Complete && time.Since(failure.(storageFailure).at) < retryStorageAfter {
		return nil, failure.(storageFailure).err
	}
	err := c.loadRecords(ctx, v)
	if err = cmp.Or(context.Cause(ctx), err); err == nil || v.Saved.Complete {
		return c.reconcile(ctx, v)
	}
	_, failedBefore := c.storageFailures.Swap(storageKey, storageFailure{time.Now(), err})
	// A list does not show the jobs' messages.
	if !failedBefore && !errors.Is(ctx.Err(), context.Canceled) {
		c.target.Notify(fmt.Sprintf("how some jobs ended is unknown, because %s could not be read: %v", v.Record.Storage, err))
	}
	return nil, err
}
