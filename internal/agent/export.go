package agent

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/stintml/stint/internal/agent/mirror"
	"github.com/stintml/stint/internal/agent/mlflow"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/s3"
	"github.com/stintml/stint/job"
)

// This file copies results and checkpoints to places outside the job tree, such as the output and a model registry.

// passResultsToPlatform gives the results to a platform that has its own use for them.
func (a *agent) passResultsToPlatform(record *jobdir.Record, work *replicaWork) {
	if a.id.OnResults == nil || work == nil {
		return
	}
	names := make([]string, len(work.results))
	for i, result := range work.results {
		names[i] = work.workspace.FromWorkDir(result.Path)
	}
	record.Warn(a.id.OnResults(record, a.workDirOf(work.workspace), names))
}

func (a *agent) copyToOutput(ctx context.Context, work *replicaWork) error {
	output := a.plan.Spec.Output
	if output == "" || len(work.results) == 0 {
		return nil
	}
	if (job.Input{Source: output}).Scheme() == "" && !filepath.IsAbs(output) && a.private.Environ != nil {
		output = filepath.Join(cmp.Or(a.plan.Code.Folder, a.plan.Spec.Workdir), output)
	}
	return describe("the results could not be copied to "+output, a.export(ctx, a.disk().Root(), work.workspace.Public(work.results, ""), output))
}

// export copies files from their Key in dir to their Path in a folder or at a URI.
func (a *agent) export(ctx context.Context, dir string, files []job.File, destination string) error {
	return a.exportWith(ctx, withEnv(s3.Options{}, a.jobEnv()), dir, files, destination)
}

func (a *agent) exportWith(ctx context.Context, options s3.Options, dir string, files []job.File, destination string) error {
	store, err := a.openStore(destination, options)
	if err == nil && !a.inBucket(destination) {
		// The store would create the folder readable only by its owner.
		err = os.MkdirAll(destination, 0o777)
	}
	if err != nil {
		return err
	}
	return mirror.New(dir, store, ".").Send(ctx, files)
}

// copyCheckpointsToOutput saves the checkpoints beside the results, where nothing else would keep them.
func (a *agent) copyCheckpointsToOutput(ctx context.Context) error {
	output := a.plan.Spec.Output
	if !a.plan.Site.Ephemeral || output == "" {
		return nil
	}
	files, err := jobdir.Reader{Store: a.root}.Checkpoints(ctx, a.jobID)
	if err != nil || len(files) == 0 {
		return describe("the checkpoints could not be listed", err)
	}
	if a.slot.Rank != 0 {
		output = joinURI(output, jobdir.OtherReplicas, a.slot.Name())
	}
	output = joinURI(output, jobdir.CheckpointsDir)
	return describe("the checkpoints could not be copied to "+output, a.export(ctx, a.root.Root(), files, output))
}

// joinURI is [path.Join] for a base that may be a URI.
func joinURI(base string, elements ...string) string {
	return strings.TrimSuffix(base, "/") + "/" + path.Join(elements...)
}

// modelRegistry returns nil if this replica registers no model. It is also called before the command
// starts, so that a missing address fails the job before it trains.
func (at *attempt) modelRegistry() (*mlflow.Client, error) {
	model := at.agent.plan.Spec.Model
	if model == nil || at.agent.slot.Rank != 0 {
		return nil, nil
	}
	return mlflow.New(model.TrackingURI, at.env)
}

func (at *attempt) registerModel(ctx context.Context, record *jobdir.Record, work *replicaWork) error {
	a := at.agent
	if record.Verdict.State != job.Succeeded {
		return nil
	}
	registry, err := at.modelRegistry()
	if registry == nil || err != nil {
		return err
	}
	model := a.plan.Spec.Model
	dir, files, err := at.modelFiles(ctx, path.Clean(model.Path), work)
	if err != nil {
		return err
	}
	record.Model, err = registry.Register(ctx, mlflow.Version{
		Model: model.Name, Dir: dir, Files: files, WorkDir: at.replica.WorkDir, Job: a.status(record),
		Copy: func(ctx context.Context, destination string) error {
			return a.exportWith(ctx, withEnv(registry.S3, at.env), dir, mirror.Named(files...), destination)
		},
	})
	return err
}

// modelFiles returns the results at or below a path, and the folder that they are named from.
func (at *attempt) modelFiles(ctx context.Context, within string, work *replicaWork) (dir string, files []string, err error) {
	dir = filepath.Join(at.replica.WorkDir, within)
	if info, err := os.Stat(dir); err == nil && info.Mode().IsRegular() {
		return filepath.Dir(dir), []string{filepath.Base(dir)}, nil
	}
	var results []job.File
	if work != nil {
		for _, result := range work.results {
			results = append(results, job.File{Path: work.workspace.FromWorkDir(result.Path), Link: result.Link})
		}
	} else if within != "." {
		// A job that ran in place has no list of results.
		entries, _ := storage.NewDir(at.replica.WorkDir).List(ctx, within)
		for _, entry := range entries {
			results = append(results, job.File{Path: entry.Name, Link: entry.Link})
		}
	}
	for _, result := range results {
		name, inside := strings.CutPrefix(result.Path, within+"/")
		inside = inside || within == "."
		if inside && filepath.IsLocal(name) && result.Link == "" {
			files = append(files, name)
		}
	}
	if len(files) == 0 {
		return "", nil, fmt.Errorf("the job has no results in %q: set model.path to the file or folder that it writes", within)
	}
	return dir, files, nil
}
