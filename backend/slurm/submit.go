package slurm

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

type submission struct {
	*cluster
	req    *driver.Request
	spec   *job.Spec
	script *script
}

// Render implements [driver.Driver]. It needs no connection.
func (c *cluster) Render(_ context.Context, req *driver.Request) (driver.Submission, error) {
	s := &submission{cluster: c, req: req, spec: &req.Spec, script: newScript(&req.Spec, c.settings.Container)}
	if !job.ValidID(req.Spec.ID) {
		s.script.refuse("%q is not an ID", req.Spec.ID)
	}
	if err := errors.Join(s.script.problems...); err != nil {
		return nil, err
	}
	return s, nil
}

// Preview implements [driver.Submission].
func (s *submission) Preview() driver.Preview {
	text := s.script.String()
	if len(s.spec.After) > 0 {
		text += "\n# sbatch is also given --dependency=afterok with Slurm's IDs for: " + strings.Join(s.spec.After, " ") + "\n"
	}
	return driver.Preview{Text: text, Value: map[string]any{"script": s.script.String(), "plan": s.plan(s.settings.Storage)}}
}

func (s *submission) plan(root string) *plan.Plan {
	single := s.spec.Sweep == nil
	site := plan.Site{Root: root, Platform: plan.Slurm, Notifies: single}
	if len(s.req.Secrets) > 0 {
		site.PrivateFile = path.Join(root, slurmjob.File(s.spec.ID, slurmjob.PrivateFile))
		site.ErasePrivate = single
	}
	if s.settings.Container == apptainer {
		site.Container = apptainer
	}
	return &plan.Plan{Version: plan.Version, Spec: *s.spec, Code: s.req.Code, Target: s.target.Name, Site: site}
}

// Submit implements [driver.Submission].
func (s *submission) Submit(ctx context.Context) (*job.Status, error) {
	id := s.spec.ID
	taken, err := fetch(ctx, s.cluster, func(at *login) (bool, error) {
		return storage.Exists(ctx, at, slurmjob.File(id, slurmjob.EntryFile))
	})
	if err != nil {
		return nil, err
	} else if taken {
		return nil, s.exists()
	}
	entry := s.entry()
	entry.Cluster, err = s.identify(ctx)
	if err != nil {
		return nil, err
	}
	entry.Agent, err = s.uploadAll(ctx)
	if err != nil {
		return nil, err
	}
	entry.CreatedAt = time.Now()
	if err = s.link.persist(ctx, func(at *login) error { return s.reserve(ctx, at, entry) }); errors.Is(err, job.ErrExists) {
		return nil, err
	}
	if err == nil {
		err = s.start(ctx, entry)
	}
	if err != nil {
		return nil, s.undo(ctx, entry, err)
	}
	// The job exists now, so failing to look at it must not pass for a failed submit.
	status, err := s.Get(ctx, id)
	if err != nil {
		status = new(entry.Status(id))
		status.Spec = s.spec
		status.Code = &s.req.Code
	}
	return status, nil
}

func (s *submission) exists() error {
	return job.Errorf(job.ErrExists, "job %s exists already on %s: choose another --id, or `stint rm` it", s.spec.ID, s.target.Name)
}

func (s *submission) entry() *slurmjob.Entry {
	spec := s.spec
	entry := &slurmjob.Entry{
		Version: jobdir.Version, Token: rand.Text(), Name: spec.Name, Labels: spec.Labels, Queue: spec.Queue, After: spec.After, GPUs: spec.TotalGPUs(),
		Share: cmp.Or(spec.Share, cmp.Or(spec.Slurm, &job.Slurm{}).Account), Priority: *cmp.Or(spec.Priority, new(0)), Held: spec.Hold,
	}
	if spec.Sweep != nil {
		entry.Trials = spec.Sweep.Len()
	}
	for _, bundle := range s.req.Bundles {
		entry.Bundles = append(entry.Bundles, jobdir.Bundle(bundle.Digest))
	}
	return entry
}

// reserve takes the ID.
func (s *submission) reserve(ctx context.Context, at *login, entry *slurmjob.Entry) error {
	data, err := json.Marshal(entry)
	if err != nil {
		return err
	}
	if err = at.Create(ctx, slurmjob.File(s.spec.ID, slurmjob.EntryFile), data); !errors.Is(err, fs.ErrExist) {
		return err
	}
	if mine, err := s.owns(ctx, at, entry); mine || err != nil {
		return err
	}
	return s.exists()
}

func (s *submission) owns(ctx context.Context, at *login, entry *slurmjob.Entry) (bool, error) {
	data, err := storage.ReadFile(ctx, at, slurmjob.File(s.spec.ID, slurmjob.EntryFile))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return bytes.Contains(data, []byte(entry.Token)), err
}

func (s *submission) start(ctx context.Context, entry *slurmjob.Entry) error {
	// From here on a prune spares them, but one may have run since they were looked for.
	if _, err := s.uploadAll(ctx); err != nil {
		return err
	}
	options, skipped, err := s.dependencies(ctx)
	if err != nil {
		return err
	}
	if err := s.link.persist(ctx, func(at *login) error { return s.writeFiles(ctx, at, skipped) }); err != nil || skipped != nil {
		return err
	}
	options = append(options, s.fitTimeLimit(ctx)...)
	return s.sbatch(ctx, options, entry.Agent)
}

func (s *submission) writeFiles(ctx context.Context, at *login, skipped *slurmjob.Ending) error {
	file := func(name string) string { return slurmjob.File(s.spec.ID, name) }
	if err := slurmjob.Write(ctx, at, file(jobdir.PlanFile), s.plan(at.root)); err != nil {
		return err
	}
	if skipped != nil {
		return slurmjob.Write(ctx, at, file(slurmjob.EndingFile), skipped)
	}
	if len(s.req.Secrets) > 0 {
		private, err := json.Marshal(plan.Private{Secrets: s.req.Secrets})
		if err == nil {
			err = at.PutMode(ctx, file(slurmjob.PrivateFile), bytes.NewReader(private), 0o600)
		}
		if err != nil {
			return err
		}
	}
	return at.Put(ctx, file(slurmjob.ScriptFile), strings.NewReader(s.script.String()))
}

// undo removes what a failed submit made, and returns its error.
func (s *submission) undo(ctx context.Context, entry *slurmjob.Entry, failure error) error {
	uncertain := errors.Is(failure, job.ErrUnavailable) || ctx.Err() != nil
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 15*time.Second)
	defer cancel()
	err := s.link.persist(ctx, func(at *login) error {
		if mine, err := s.owns(ctx, at, entry); !mine {
			return err
		}
		return at.Remove(ctx, jobdir.Job(s.spec.ID))
	})
	if err != nil {
		return fmt.Errorf("%w; the job may exist all the same, so look for %s with `stint ls`", failure, s.spec.ID)
	}
	if uncertain {
		_ = s.cancelCopies(ctx, s.spec.ID, "") // without its folder, one that is left fails as it starts
	}
	return failure
}
