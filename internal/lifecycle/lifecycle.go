// Package lifecycle takes a job from its submit to its removal, in the same way on every backend.
//
// A backend supplies a [Store] for the job's files and a [Scheduler] that runs it, and [Jobs] does the rest.
// Backends that keep their own records use the parts: [Decide], [Delivery], [Undo], [Remove], [Collect] and [PruneCache].
//
// A store holds the tree that package jobdir describes, each job's [Record], and:
//
//	agents/DIGEST/stint-agent   the agent, once for each build
//	secrets/ID/                 a job's secrets, until it ends
package lifecycle

import (
	"context"
	"sync"

	"github.com/stintml/stint/internal/base/recent"
	"github.com/stintml/stint/internal/storage"
)

// Store is where a target keeps its jobs.
type Store interface {
	storage.Store
	// Create writes a file that must be new, and otherwise returns fs.ErrExist.
	Create(ctx context.Context, name string, data []byte) error
	// URI tells a user where a file is.
	URI(name string) string
}

// Scheduler is the service that runs a target's jobs. R is the type of their records.
// The remaining step, launching a job, is [Submission.Launch].
type Scheduler[R Record] interface {
	// Observe returns a report for each of ids, which are the job's own ID or those of some of its trials.
	Observe(ctx context.Context, j *Job[R], ids []string) ([]Report, error)
	// Stop asks the scheduler to end the runs that these reports describe. It need not wait.
	Stop(ctx context.Context, j *Job[R], running []Report, reason string) error
	// Forget removes what the scheduler holds of a job that was stopped or has ended.
	Forget(ctx context.Context, j *Job[R]) error
}

// Jobs is the jobs of one target. A driver embeds it, and so gains Get, Cancel, Delete,
// Telemetry, Environment and the methods of driver.FileKeeper, driver.Pruner and driver.CachePruner.
type Jobs[R Record] struct {
	// Target is the target's name, for messages.
	Target    string
	Scheduler Scheduler[R]
	// OpenStore is called for every request, so it must keep its connection.
	OpenStore func(context.Context) (Store, error)
	// RecordFile returns the name of a job's record in the store.
	RecordFile func(id string) string
	// FindByBackendID, if set, finds a job by the scheduler's own ID for it.
	// It returns nil for text that is no such ID.
	FindByBackendID func(ctx context.Context, id string) (*Job[R], error)
	// SecretsPath, if set, returns the name of a job's secrets in a store that does not keep them in secrets/ID.
	SecretsPath func(id string) string

	// records holds the records that were just read, by ID. See [Jobs.FindOwn].
	records recent.Cache[R]
	// endedTrials maps a trial's ID to its [endedTrial].
	endedTrials sync.Map
}
