package jobdir

import (
	"context"
	"path"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

func pulledFile(part job.Part) string { return PulledFile + "." + string(part) }

// PulledParts is [driver.FileKeeper.PulledParts].
func (r Reader) PulledParts(ctx context.Context, id string) ([]job.Part, error) {
	names, err := r.Store.Children(ctx, Job(id))
	var parts []job.Part
	for _, part := range job.Parts() {
		// Version 1 of the tree had one mark, which was for the results alone.
		hasOldMark := part == job.PartResults && slices.Contains(names, PulledFile)
		if hasOldMark || slices.Contains(names, pulledFile(part)) {
			parts = append(parts, part)
		}
	}
	return parts, err
}

// MarkPulled is [driver.FileKeeper.MarkPulled].
func (r Reader) MarkPulled(ctx context.Context, id string, parts []job.Part) error {
	if len(parts) == 0 {
		return r.Store.Put(ctx, path.Join(Job(id), PulledFile), strings.NewReader(""))
	}
	for _, part := range parts {
		if err := r.Store.Put(ctx, path.Join(Job(id), pulledFile(part)), strings.NewReader("")); err != nil {
			return err
		}
	}
	return nil
}

// Pulled reports whether the job is marked as having nothing left to pull.
func (r Reader) Pulled(ctx context.Context, id string) (bool, error) {
	return storage.Exists(ctx, r.Store, path.Join(Job(id), PulledFile))
}

// HoldsFiles reports whether a job has any results or checkpoints. It is needed when an agent was
// killed before it counted them.
func (r Reader) HoldsFiles(ctx context.Context, id string) (bool, error) {
	if files, err := r.Results(ctx, id); len(files) > 0 || err != nil {
		return len(files) > 0, err
	}
	files, err := r.CheckpointFiles(ctx, id)
	return len(files) > 0, err
}
