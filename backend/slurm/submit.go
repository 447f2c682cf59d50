package slurm

import (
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
	// timeOptions holds the option for sbatch that fits the job's time to the site's limit, if it needs one.
	timeOptions []string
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

// Preconnect implements [driver.Preconnector].
func (c *cluster) Preconnect(ctx context.Context) error {
	connected, err := c.store.ConnectAhead(ctx)
	if connected {
		_, err = c.readConfig(ctx)
	}
	return err
}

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
	return s.Jobs.Submit(ctx, lifecycle.Submission[record]{ID: s.spec.ID, Files: s, Prepare: s.prepare, NewRecord: s.newRecord, Launch: s.launch})
}

// prepare asks the controller what the record and the script need to know.
func (s *submission) prepare(ctx context.Context) (err error) {
	s.submittedTo, err = s.identify(ctx)
	if err == nil {
		s.timeOptions = s.fitTimeLimit(ctx)
	}
	return err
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

// Shared implements [lifecycle.Deliverer].
func (s *submission) Shared() []lifecycle.SharedFile {
	agent := lifecycle.SharedFile{Name: s.agent.Name, Upload: func(ctx context.Context) error { return s.store.PutAgent(ctx, s.agent) }}
	return append((&lifecycle.Delivery{Request: s.req}).Shared(), agent)
}

// Own implements [lifecycle.Deliverer].
func (s *submission) Own() ([]storage.Step, error) {
	encoded, err := json.Marshal(s.plan(s.root))
	if err != nil {
		return nil, err
	}
	steps := []storage.Step{
		{Op: storage.StepPut, Name: lifecycle.PlanFile(s.spec.ID), Data: encoded},
		{Op: storage.StepPut, Name: slurmjob.File(s.spec.ID, slurmjob.ScriptFile), Data: []byte(s.script.String())},
	}
	if !s.hasPrivate() {
		return steps, nil
	}
	secrets, err := json.Marshal(plan.Private{Secrets: s.req.Secrets, Exported: s.exported})
	return append(steps, storage.Step{Op: storage.StepPut, Name: secretsFile(s.spec.ID), Data: secrets, Private: true}), err
}

func (s *submission) launch(ctx context.Context, j *slurmJob) ([]lifecycle.Report, error) {
	options, skipped, err := s.dependencies(ctx)
	if err != nil {
		return nil, err
	}
	folder := &slurmjob.Folder{Entry: &j.Record.Entry, Ending: skipped}
	if skipped != nil {
		err = s.skip(ctx, skipped)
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

// skip ends a job that Slurm is never given, and so has no agent to erase its secrets.
func (s *submission) skip(ctx context.Context, ending *slurmjob.Ending) error {
	if err := s.store.Remove(ctx, secretsFile(s.spec.ID)); err != nil {
		return err
	}
	return jobdir.WriteJSON(ctx, s.store, slurmjob.File(s.spec.ID, slurmjob.EndingFile), ending)
}

// enqueue builds the environment, and returns Slurm's number for the job.
func (s *submission) enqueue(ctx context.Context, options []string) (string, error) {
	if err := s.buildAhead(ctx); err != nil {
		return "", err
	}
	return s.sbatch(ctx, append(options, s.timeOptions...))
}
