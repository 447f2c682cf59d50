package agent

import (
	"cmp"
	"context"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/stintml/stint/internal/agent/mirror"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// This file copies results and checkpoints to places outside the job tree.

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
	store, err := a.openJobStore(destination)
	if err == nil && !isS3(destination) {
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
