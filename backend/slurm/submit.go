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
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/jobdir"
	"github.com/stintml/stint/internal/plan"
	"github.com/stintml/stint/internal/slurmjob"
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
		site.PrivateFile, site.ErasePrivate = path.Join(root, slurmjob.File(s.spec.ID, slurmjob.PrivateFile)), single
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
	if entry.Agent, err = s.uploadAll(ctx); err != nil {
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
		status.Spec, status.Code = s.spec, &s.req.Code
	}
	return status, nil
}

func (s *submission) exists() error {
	return job.Errorf(job.ErrExists, "job %s exists already on %s: choose another --id, or `stint rm` it", s.spec.ID, s.target.Name)
}

func (s *submission) entry() *slurmjob.Entry {
	spec := s.spec
	entry := &slurmjob.Entry{
		Version: jobdir.Version, Token: rand.Text(), Name: spec.Name, Labels: spec.Labels, Queue: spec.Queue, After: spec.After,
		Share: cmp.Or(spec.Share, cmp.Or(spec.Slurm, &job.Slurm{}).Account), Priority: *cmp.Or(spec.Priority, new(0)),
	}
	for _, role := range spec.ResolvedRoles() {
		entry.GPUs += role.Count * role.Resources.GPUs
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

// dependencies names the jobs that are still to be waited for. Slurm may have forgotten the others.
func (s *submission) dependencies(ctx context.Context) (options []string, skipped *slurmjob.Ending, err error) {
	var waitFor []string
	for _, id := range s.spec.After {
		switch other, err := s.Get(ctx, id); {
		case err != nil:
			return nil, nil, err
		case other.State == job.Succeeded:
		case other.State.Final():
			return nil, skippedAfter(other), nil
		case other.BackendID == "":
			return nil, nil, job.Errorf(job.ErrState, "%s is still being submitted: try again in a moment", id)
		default:
			waitFor = append(waitFor, other.BackendID)
		}
	}
	if len(waitFor) > 0 {
		options = []string{"--dependency=afterok:" + strings.Join(waitFor, ":")}
	}
	return options, nil, nil
}

// fitTimeLimit keeps the margin that stint adds to a timeout from taking a job over its partition's limit.
func (s *submission) fitTimeLimit(ctx context.Context) []string {
	if s.spec.Timeout == 0 || s.spec.Slurm != nil && s.spec.Slurm.Time > 0 {
		return nil
	}
	partitions, _ := s.partitions(ctx) // sbatch will tell what is wrong
	for _, p := range partitions {
		fits := p.maxTime > 0 && s.spec.Timeout.Std() <= p.maxTime
		if p.isFor(s.spec.Queue) && fits && time.Duration(paddedMinutes(s.spec))*time.Minute > p.maxTime {
			return []string{fmt.Sprintf("--time=%d", minutes(p.maxTime))}
		}
	}
	return nil
}

// sbatch leaves exactly one job in Slurm, whatever replies are lost.
func (s *submission) sbatch(ctx context.Context, options []string, agent string) error {
	id, tries := s.spec.ID, 0
	var made, bound string
	err := s.link.persist(ctx, func(at *login) (err error) {
		if tries++; made == "" && tries > 1 {
			if made, err = s.findSubmitted(ctx, at); err != nil {
				return err
			}
		}
		if made == "" {
			if made, err = s.sbatchOnce(ctx, at, options, agent); err != nil {
				return err
			}
		}
		bound, err = slurmjob.Claim(ctx, at, id, made)
		return err
	})
	if err != nil {
		return err
	}
	if tries > 1 {
		_ = s.cancelCopies(ctx, id, bound) // one that is left exits as it starts
	}
	s.queue.expect(id, row{slurmID: bound, state: "PENDING", held: s.spec.Hold})
	return nil
}

func (s *submission) sbatchOnce(ctx context.Context, at *login, options []string, agent string) (string, error) {
	argv := slices.Concat([]string{"sbatch", "--parsable"}, options, []string{slurmjob.File(s.spec.ID, slurmjob.ScriptFile), path.Join(at.root, agent)})
	if s.settings.Container == pyxis && s.spec.ResolvedRoles()[0].Image != "" {
		mounts, err := s.mounts(at.root)
		if err != nil {
			return "", err
		}
		argv = append(argv, mounts)
	}
	out, err := s.runOnce(ctx, at, argv, s.script.siteDefaults()...)
	if err != nil {
		return "", advise(err, s.spec)
	}
	// A site's wrapper may print more.
	for _, line := range slices.Backward(strings.Split(out, "\n")) {
		if number, _, _ := strings.Cut(strings.TrimPrefix(line, "Submitted batch job "), ";"); isNumber(number) {
			return number, nil
		}
	}
	return "", job.Errorf(job.ErrUnavailable, "sbatch printed no job number: %q", out)
}

// mounts lists what the agent needs to see inside a Pyxis container.
func (s *submission) mounts(root string) (string, error) {
	paths := []string{root}
	if s.spec.InPlace {
		paths = append(paths, s.spec.Workdir)
	}
	if path.IsAbs(s.spec.Output) {
		paths = append(paths, s.spec.Output)
	}
	for _, input := range s.spec.Inputs {
		if input.Scheme() == "remote" {
			paths = append(paths, strings.TrimPrefix(input.Source, "remote:"))
		}
	}
	for i, p := range paths {
		if strings.ContainsAny(p, ",:") {
			return "", job.Errorf(job.ErrInvalid, "Pyxis cannot mount %q: choose a path with no comma or colon", p)
		}
		paths[i] = p + ":" + p
	}
	return strings.Join(paths, ","), nil
}

// findSubmitted looks for the job of an sbatch whose reply was lost.
func (s *submission) findSubmitted(ctx context.Context, at *login) (string, error) {
	rows, err := s.listOwnJobsOnce(ctx, at)
	if err != nil {
		return "", err
	}
	// Read second: a job that has left the queue by now has bound itself.
	if bound, err := storage.ReadFile(ctx, at, slurmjob.File(s.spec.ID, slurmjob.IDFile)); !errors.Is(err, fs.ErrNotExist) {
		return strings.TrimSpace(string(bound)), err
	}
	for _, r := range rows {
		if r.top == s.spec.ID && r.active() {
			return r.slurmID, nil
		}
	}
	return "", nil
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

// advise adds the next step to sbatch's commonest refusals.
func advise(err error, spec *job.Spec) error {
	words, advice := strings.ToLower(err.Error()), ""
	switch {
	case errors.Is(err, job.ErrUnavailable):
	case spec.Priority != nil && *spec.Priority > 0 && (errors.Is(err, job.ErrForbidden) || strings.Contains(words, "nice")):
		advice = priorityAdvice
	case strings.Contains(words, "partition") && !strings.Contains(words, "account"):
		advice = "`stint queues` lists the partitions for --queue"
	case strings.Contains(words, "account"):
		advice = "set slurm.account or --share to one of yours"
	case strings.Contains(words, "array"):
		advice = "the sweep is over the cluster's MaxArraySize, so split it"
	case strings.Contains(words, "node configuration") || strings.Contains(words, "generic resource") || strings.Contains(words, "node count"):
		advice = "the job can never fit: `stint top nodes` shows what the nodes have"
	}
	if advice == "" {
		return err
	}
	return fmt.Errorf("%w (%s)", err, advice)
}

const priorityAdvice = "Slurm lets only its operators go above priority 0, so give the jobs that can wait a negative one"
