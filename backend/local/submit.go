package local

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"

	"github.com/stintml/stint/backend/local/internal/jobdb"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/process/limits"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

func (s *submission) Submit(ctx context.Context) (*job.Status, error) {
	status, err := s.submit(ctx)
	if jobdb.IsDiskFull(err) {
		return nil, fmt.Errorf("the disk that holds %s is full, so the job was not submitted: make room, as with `stint prune` (%w)", s.folder, err)
	}
	return status, err
}

func (s *submission) submit(ctx context.Context) (*job.Status, error) {
	// Reading the limits starts a shell, so it is done in the background.
	inherited := sync.OnceValue(limits.Own)
	go inherited()
	agent, err := s.target.Programs.Agent(runtime.GOOS, runtime.GOARCH)
	if err != nil {
		return nil, err
	}
	if _, err := s.target.Programs.Stint(); err != nil {
		return nil, err
	}
	if err := jobdb.Create(ctx, s.folder); err != nil {
		return nil, err
	}
	db, err := s.database(ctx)
	if db == nil {
		return nil, cmp.Or(err, fmt.Errorf("%s was deleted during the submit", s.folder))
	}
	// Opening the database may just have spent the reserve.
	if err := s.folder.Reserve(); err != nil {
		return nil, err
	}
	if s.gpus == 0 {
		s.mentionGPUs(ctx, db)
	}

	j, err := s.store(ctx, db, agent, inherited)
	// A bundle that was there may have been collected before the job was recorded.
	for errors.Is(err, errCollected) {
		j, err = s.store(ctx, db, agent, inherited)
	}
	if err != nil {
		_ = s.collect(context.WithoutCancel(ctx), s.req.Code.Digests(), []string{s.req.Spec.ID}) // the first failure is the one to report
		return nil, err
	}
	if j.State != job.Held {
		s.wake(ctx, db)
	}
	status := s.status(ctx, j)
	status.Spec = &s.plan.Spec
	status.Code = &s.plan.Code
	return status, nil
}

// store writes the job's bundles, and then its record.
func (s *submission) store(ctx context.Context, db *jobdb.DB, agent string, inherited func() limits.Limits) (j *jobdb.JobRecord, err error) {
	if err := s.storeBundles(ctx); err != nil {
		return nil, err
	}
	s.plan.Site.Limits = new(inherited())
	err = db.UpdateUnlessFull(ctx, func(tx *jobdb.Tx) (err error) {
		j, err = s.insert(ctx, tx, jobdb.Submitter{AgentProgram: agent, Umask: inherited().Umask})
		return err
	})
	return j, err
}

// insert adds the job, and its trials if it is a sweep.
func (s *submission) insert(ctx context.Context, tx *jobdb.Tx, submitter jobdb.Submitter) (*jobdb.JobRecord, error) {
	spec := &s.req.Spec
	if _, err := tx.Get(spec.ID); err == nil {
		return nil, job.Errorf(job.ErrExists, "a job with the ID %q exists: choose another, or `stint rm` it", spec.ID)
	} else if !errors.Is(err, job.ErrNotFound) {
		return nil, err
	}
	if err := errors.Join(s.useBundles(tx), s.useCheckpoints(tx)); err != nil {
		return nil, err
	}
	storeGPUs(tx, &s.machine)
	tx.SetPlan(&s.plan)

	j := &jobdb.JobRecord{Demand: s.demand, Submitter: submitter, Notifies: spec.Notify != nil, Status: job.Status{
		ID: spec.ID, Name: spec.Name, Target: s.target.Name, Kind: "job", State: job.Queued, Queue: spec.Queue, Share: spec.Share,
		Labels: spec.Labels, CreatedAt: tx.Now, GPUs: s.gpus,
	}}
	if spec.Priority != nil {
		j.Priority = *spec.Priority
	}
	if spec.Hold {
		j.State = job.Held
	}
	trial := *j
	j.After = slices.Compact(slices.Sorted(slices.Values(spec.After)))
	j.AddEvent(tx.Now, "Submitted", "")
	trials := spec.Sweep.Len()
	if spec.Sweep != nil {
		j.Sweep = &job.SweepStatus{Total: trials, Counts: map[job.State]int{j.State: trials}}
	}
	tx.Insert(j)
	for i := range trials {
		trial.ID = job.TrialID(spec.ID, i)
		trial.Params = spec.Sweep.Params(i)
		tx.Insert(&trial)
	}

	// An interrupted deletion may have left files under this ID.
	if err := s.tree.Remove(ctx, jobdir.Job(spec.ID)); err != nil {
		return nil, err
	}
	private := plan.Private{Environ: s.req.Environ, Secrets: s.req.Secrets}
	// CUDA counts devices by speed unless it is told to count as nvidia-smi does.
	if s.gpus > 0 {
		private.Environ = append(slices.Clip(private.Environ), "CUDA_DEVICE_ORDER=PCI_BUS_ID")
	}
	if err := s.folder.WritePrivate(spec.ID, private); err != nil {
		return nil, err
	}
	if len(j.After) == 0 {
		return j, nil
	}
	return addDependencies(tx, spec.ID)
}

// addDependencies ties a new job to those that it runs after, some of which may have ended.
func addDependencies(tx *jobdb.Tx, id string) (*jobdb.JobRecord, error) {
	j, err := tx.Get(id)
	if err != nil {
		return nil, err
	}
	for _, otherID := range slices.Clone(j.After) {
		other, err := tx.Get(otherID)
		switch {
		case err != nil:
			return nil, err
		case other.RootID() == id:
			return nil, job.Errorf(job.ErrInvalid, "a job cannot run after itself")
		case other.State.Final():
			tx.ResolveDependency(j, other)
		default:
			tx.AddUse(id, jobdb.UsesSuccess, otherID)
		}
	}
	return j, nil
}

func (s *submission) useCheckpoints(tx *jobdb.Tx) error {
	spec := &s.req.Spec
	if spec.Resume == "" {
		return nil
	}
	source, err := tx.Get(spec.Resume)
	switch {
	case err != nil:
		return err
	case source.Sweep != nil:
		return job.Errorf(job.ErrInvalid, "%s is a sweep: resume from one of its trials, such as %s", source.ID, job.TrialID(source.ID, 0))
	}
	tx.AddUse(spec.ID, jobdb.UsesCheckpoints, source.RootID())
	return nil
}

// draftPrefix starts the name of a bundle that is being packed.
const draftPrefix = "draft-"

var errCollected = errors.New("the bundle was collected")

func (d *localDriver) hasBundle(digest string) bool {
	_, err := os.Stat(d.folder.Path(jobdir.Bundle(digest)))
	return err == nil
}

// LayersFrom implements [driver.LayerKeeper].
func (d *localDriver) LayersFrom() int64 { return lifecycle.LayersFrom }

// storeBundles packs the bundles that are not there.
func (s *submission) storeBundles(ctx context.Context) error {
	var missing []string
	for _, bundle := range s.req.Bundles {
		if bundle.Pack == nil && !s.hasBundle(bundle.Digest) {
			missing = append(missing, bundle.Digest)
		}
	}
	if len(missing) > 0 {
		return &driver.MissingBundles{Digests: missing}
	}
	for _, bundle := range s.req.Bundles {
		if bundle.Pack != nil && !s.hasBundle(bundle.Digest) {
			if err := s.storeBundle(ctx, bundle); err != nil {
				return err
			}
		}
	}
	return nil
}

// storeBundle packs a bundle. Unlike the upload in package lifecycle, it waits for the disk.
func (s *submission) storeBundle(ctx context.Context, bundle driver.Bundle) error {
	draft, err := os.CreateTemp(s.folder.Path(jobdir.BundlesDir), draftPrefix)
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	defer draft.Close()
	buffered := bufio.NewWriterSize(draft, 256<<10)
	if err := bundle.Pack(ctx, buffered); err != nil {
		return err
	}
	// Later jobs trust a bundle by its name, so a crash must not leave half of one.
	if err := errors.Join(buffered.Flush(), draft.Sync()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), s.folder.Path(jobdir.Bundle(bundle.Digest)))
}

// useBundles keeps the job's bundles from being collected.
func (s *submission) useBundles(tx *jobdb.Tx) error {
	for _, digest := range s.req.Code.Digests() {
		if !s.hasBundle(digest) {
			return errCollected
		}
		tx.AddUse(s.req.Spec.ID, jobdb.UsesBundle, digest)
	}
	return nil
}
