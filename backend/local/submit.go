package local

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"slices"
	"sync"

	"github.com/stintml/stint/backend/local/internal/ledger"
	"github.com/stintml/stint/backend/local/internal/policy"
	"github.com/stintml/stint/internal/process/limits"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

func (s *submission) Submit(ctx context.Context) (*job.Status, error) {
	status, err := s.submit(ctx)
	if ledger.IsDiskFull(err) {
		return nil, fmt.Errorf("the disk that holds %s is full, so the job was not submitted: make room, as with `stint prune` (%w)", s.folder, err)
	}
	return status, err
}

func (s *submission) submit(ctx context.Context) (*job.Status, error) {
	// Reading them starts a shell, which need not hold up the rest.
	inherited := sync.OnceValue(limits.Own)
	go inherited()
	agent, err := s.target.Programs.Agent(runtime.GOOS, runtime.GOARCH)
	if err != nil {
		return nil, err
	}
	if _, err := s.target.Programs.Stint(); err != nil {
		return nil, err
	}
	if err := ledger.Create(ctx, s.folder); err != nil {
		return nil, err
	}
	l, err := s.ledger(ctx)
	if err != nil {
		return nil, err
	}
	// Opening the record may just have given it up.
	if err := s.folder.Reserve(); err != nil {
		return nil, err
	}
	if s.gpus == 0 {
		s.mentionGPUs(ctx, l)
	}

	var e *ledger.Entry
	// A bundle that was there may be collected before the job is recorded.
	for err = errCollected; errors.Is(err, errCollected); {
		if err = s.storeBundles(ctx); err == nil {
			s.plan.Site.Limits = new(inherited())
			err = l.Add(ctx, func(tx *ledger.Tx) (err error) {
				e, err = s.record(ctx, tx, ledger.Launch{Agent: agent, Umask: inherited().Umask})
				return err
			})
		}
	}
	if err != nil {
		_ = s.collect(context.WithoutCancel(ctx), l, s.req.Code.Digests(), []string{s.req.Spec.ID}) // the first failure is the one to report
		return nil, err
	}
	if e.State != job.Held {
		s.wake(ctx, l)
	}
	status := s.status(ctx, e)
	status.Spec = &s.plan.Spec
	status.Code = &s.plan.Code
	return status, nil
}

// mentionGPUs says so if the job could have had GPUs. It asks nvidia-smi only once, since that is slow.
func (s *submission) mentionGPUs(ctx context.Context, l *ledger.Ledger) {
	m := s.machine
	if smi, err := exec.LookPath("nvidia-smi"); err == nil && m.Settings.GPUs == nil {
		_ = l.View(ctx, func(tx *ledger.Tx) error { // without it, nvidia-smi is asked
			stored, err := tx.Machine()
			m.SMI = stored.SMI
			m.Found = stored.Found
			return err
		})
		if m.SMI == "" {
			m.SMI = smi
			_ = s.findGPUs(ctx, &m) // a job without GPUs can do without the answer
			s.machine = m
		}
	}
	usable := policy.FirstDevices(m.GPUCount())
	if list, set := s.visible(); set {
		usable &= m.Visible(list)
	}
	if usable != 0 {
		s.target.Notify(fmt.Sprintf("this machine has %s, and the job will see none: ask with --gpus N", count(usable.Len(), "GPU")))
	}
}

// record adds the job, and its trials if it is a sweep.
func (s *submission) record(ctx context.Context, tx *ledger.Tx, launch ledger.Launch) (*ledger.Entry, error) {
	spec := &s.req.Spec
	if _, err := tx.Get(spec.ID); err == nil {
		return nil, job.Errorf(job.ErrExists, "a job with the ID %q exists: choose another, or `stint rm` it", spec.ID)
	} else if !errors.Is(err, job.ErrNotFound) {
		return nil, err
	}
	if err := errors.Join(s.useBundles(tx), s.useCheckpoints(tx), shareGPUs(tx, &s.machine), tx.SetPlan(&s.plan)); err != nil {
		return nil, err
	}

	e := &ledger.Entry{Demand: s.demand, Launch: launch, Notifies: spec.Notify != nil, Status: job.Status{
		ID: spec.ID, Name: spec.Name, Target: s.target.Name, Kind: "job", State: job.Queued, Queue: spec.Queue, Share: spec.Share,
		Labels: spec.Labels, CreatedAt: tx.Now, GPUs: s.gpus,
	}}
	if spec.Priority != nil {
		e.Priority = *spec.Priority
	}
	if spec.Hold {
		e.State = job.Held
	}
	trial := *e
	e.After = slices.Compact(slices.Sorted(slices.Values(spec.After)))
	e.Note(tx.Now, "Submitted", "")
	trials := 0
	if spec.Sweep != nil {
		trials = spec.Sweep.Len()
		e.Sweep = &job.SweepStatus{Total: trials, Counts: map[job.State]int{e.State: trials}}
	}
	if err := tx.Insert(e); err != nil {
		return nil, err
	}
	for i := range trials {
		trial.ID = job.TrialID(spec.ID, i)
		trial.Params = spec.Sweep.Params(i)
		if err := tx.Insert(&trial); err != nil {
			return nil, err
		}
	}

	// What a deletion that was cut short left behind must not pass for this job's.
	if err := s.tree.Remove(ctx, jobdir.Job(spec.ID)); err != nil {
		return nil, err
	}
	if err := s.folder.WritePrivate(spec.ID, s.private()); err != nil {
		return nil, err
	}
	if len(e.After) == 0 {
		return e, nil
	}
	return awaitOthers(tx, spec.ID)
}

func (s *submission) private() plan.Private {
	environ := s.req.Environ
	// CUDA counts devices by speed unless it is told to count as nvidia-smi does.
	if s.gpus > 0 {
		environ = append(slices.Clip(environ), "CUDA_DEVICE_ORDER=PCI_BUS_ID")
	}
	return plan.Private{Environ: environ, Secrets: s.req.Secrets}
}

// awaitOthers ties a new job to those that it runs after, some of which may have ended.
func awaitOthers(tx *ledger.Tx, id string) (*ledger.Entry, error) {
	e, err := tx.Get(id)
	if err != nil {
		return nil, err
	}
	for _, otherID := range slices.Clone(e.After) {
		other, err := tx.Get(otherID)
		switch {
		case err != nil:
		case other.Root() == id:
			err = job.Errorf(job.ErrInvalid, "a job cannot run after itself")
		case other.State.Final():
			err = tx.Resolve(e, other)
		default:
			err = tx.AddUse(id, ledger.UsesSuccess, otherID)
		}
		if err != nil {
			return nil, err
		}
	}
	return e, nil
}

func (s *submission) useCheckpoints(tx *ledger.Tx) error {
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
	return tx.AddUse(spec.ID, ledger.UsesCheckpoints, source.Root())
}
