package slurm

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/internal/specfile/sbatch"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/ssh"
	"github.com/stintml/stint/job"
)

type submission struct {
	*cluster
	req    *driver.Request
	spec   *job.Spec
	script *script

	// Submit finds these out once it has connected.
	root        string
	agent       ssh.Agent
	submittedTo *slurmjob.Cluster
	activation  plan.Activation
	// exported holds the submitter's variables, for a user's script. They are kept as the secrets are.
	exported map[string]string
}

// Render implements [driver.Driver]. It needs no connection.
func (c *cluster) Render(_ context.Context, req *driver.Request) (driver.Submission, error) {
	s := &submission{cluster: c, req: req, spec: &req.Spec, script: newScript(&req.Spec, c.settings.Container)}
	s.script.Refuse(checkOwnCluster(s.spec, c.settings.Cluster))
	if err := s.script.Err(); err != nil {
		return nil, err
	}
	return s, nil
}

// Preview implements [driver.Submission].
func (s *submission) Preview() driver.Preview {
	text := s.script.String()
	if s.settings.Cluster != "" {
		text += "\n# sbatch is also given --clusters=" + s.settings.Cluster + "\n"
	}
	if len(s.spec.After) > 0 {
		text += "\n# sbatch is also given --dependency=afterok with Slurm's IDs for: " + strings.Join(s.spec.After, " ") + "\n"
	}
	return driver.Preview{Text: text, Value: map[string]any{"script": s.script.String(), "plan": s.plan(s.settings.Storage)}}
}

func (s *submission) plan(root string) *plan.Plan {
	single := s.spec.Sweep == nil
	site := plan.Site{Root: root, Platform: plan.Slurm, Notifies: single, Activation: s.activation}
	site.SharesFolder = s.settings.Host == ""
	if s.hasPrivate() {
		site.PrivateFile = path.Join(root, secretsFile(s.spec.ID))
		site.ErasePrivate = single
	}
	if s.settings.Container == apptainer {
		site.Container = apptainer
	}
	return &plan.Plan{Version: plan.Version, Spec: *s.spec, Code: s.req.Code, Links: s.req.Links, Target: s.target.Name, Site: site}
}

func (s *submission) hasPrivate() bool { return len(s.req.Secrets)+len(s.exported) > 0 }

// Submit implements [driver.Submission].
func (s *submission) Submit(ctx context.Context) (*job.Status, error) {
	login, err := s.store.Login(ctx)
	if err != nil {
		return nil, err
	}
	if err := login.CheckRunsPrograms(); err != nil {
		return nil, err
	}
	s.root = login.Root
	s.agent, err = s.store.FindAgent(cmp.Or(s.settings.Arch, login.Arch))
	if err != nil {
		return nil, err
	}
	s.submittedTo, err = s.identify(ctx)
	if err != nil {
		return nil, err
	}
	if s.settings.Host == "" {
		env := envvars.Parse(os.Environ())
		for name := range s.req.Secrets {
			delete(env, name)
		}
		s.activation = activationOf(env)
		s.exported = exportedBy(s.spec, s.req.Environ)
		inherited := slices.DeleteFunc(s.req.Code.Variables, func(name string) bool { return s.exported[name] == "" })
		s.req.Code.Variables = slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(inherited, maps.Keys(s.activation.Env)))))
	}
	return s.Jobs.Submit(ctx, lifecycle.Submission[record]{ID: s.spec.ID, Files: s, NewRecord: s.newRecord, Launch: s.launch})
}

func (s *submission) newRecord(createdAt time.Time) *record {
	spec := s.spec
	entry := slurmjob.Entry{
		Version: jobdir.Version, Token: rand.Text(), CreatedAt: createdAt, Cluster: s.submittedTo, Agent: s.agent.Name,
		Name: spec.Name, Labels: spec.Labels, Queue: spec.Queue, After: spec.After, GPUs: spec.TotalGPUs(), Held: spec.Hold, Trials: spec.Sweep.Len(),
		Share: requestOf(spec).account, Priority: *cmp.Or(spec.Priority, new(0)),
	}
	entry.Indexes = sbatch.TaskIndexes(spec)
	for _, bundle := range s.req.Bundles {
		entry.Bundles = append(entry.Bundles, jobdir.Bundle(bundle.Digest))
	}
	return &record{Entry: entry, plan: s.plan(s.root)}
}

// Upload implements [lifecycle.Deliverer].
func (s *submission) Upload(ctx context.Context, store storage.Store) error {
	if err := s.store.PutAgent(ctx, s.agent); err != nil {
		return err
	}
	return (&lifecycle.Delivery{Request: s.req}).Upload(ctx, store)
}

// Shared implements [lifecycle.Deliverer].
func (s *submission) Shared() []string {
	return append((&lifecycle.Delivery{Request: s.req}).Shared(), s.agent.Name)
}

// Stage implements [lifecycle.Deliverer]. The secrets and the script are left to launch, since a skipped job needs neither.
func (s *submission) Stage(ctx context.Context, store storage.Store) error {
	return jobdir.WriteJSON(ctx, store, lifecycle.PlanFile(s.spec.ID), s.plan(s.root))
}

func (s *submission) launch(ctx context.Context, j *slurmJob) ([]lifecycle.Report, error) {
	options, skipped, err := s.dependencies(ctx)
	if err != nil {
		return nil, err
	}
	folder := &slurmjob.Folder{Entry: &j.Record.Entry, Ending: skipped}
	if skipped != nil {
		err = jobdir.WriteJSON(ctx, s.store, slurmjob.File(j.ID, slurmjob.EndingFile), skipped)
	} else {
		folder.SlurmID, err = s.enqueue(ctx, options)
	}
	if err != nil {
		return nil, err
	}
	pending := row{slurmID: folder.SlurmID, state: "PENDING", held: s.spec.Hold}
	s.squeue.expect(j.ID, pending)
	j.Record.folder = folder
	for _, id := range j.RunIDs() {
		j.Record.runs = append(j.Record.runs, &run{Folder: folder, id: id, row: &pending})
	}
	return j.Record.reports(), nil
}

// enqueue stores the secrets and the script, builds the environment, and returns Slurm's number for the job.
func (s *submission) enqueue(ctx context.Context, options []string) (string, error) {
	if s.hasPrivate() {
		secrets, err := json.Marshal(plan.Private{Secrets: s.req.Secrets, Exported: s.exported})
		if err != nil {
			return "", err
		}
		if err := s.store.PutMode(ctx, secretsFile(s.spec.ID), bytes.NewReader(secrets), 0o600); err != nil {
			return "", err
		}
	}
	if err := s.buildAhead(ctx); err != nil {
		return "", err
	}
	options = append(options, s.fitTimeLimit(ctx)...)
	if err := s.store.Put(ctx, slurmjob.File(s.spec.ID, slurmjob.ScriptFile), strings.NewReader(s.script.String())); err != nil {
		return "", err
	}
	return s.sbatch(ctx, options)
}
