package platform

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

var oci = Platform{Identify: identifyOCINode, MountsBucket: true, LogFromMirror: true, StopsBeforeCancel: true}

func identifyOCINode(ctx context.Context, p *plan.Plan, id *Identity) error {
	id.Buckets = findBuckets(ctx, p.Site.ObjectStorage, filepath.Join(p.Site.Mirror, jobdir.Job(p.Spec.ID), jobdir.PlanFile))
	// The driver has turned the output's URI into the path at which it is mounted.
	if o := p.Spec.OCI; o != nil && o.OutputURI != "" {
		id.OnResults = func(record *jobdir.Record, workDir string, results []string) error {
			wanted := record.State == job.Succeeded || p.Spec.Notebook != nil
			if record.Rank != 0 || !wanted {
				return nil
			}
			dir := o.OutputURI
			if p.Spec.Sweep != nil {
				dir = filepath.Join(dir, record.Job)
			}
			return copyOutput(context.WithoutCancel(ctx), workDir, results, *o, cmp.Or[storage.Store](id.Buckets.Open(dir), storage.NewDir(dir)))
		}
	}
	return placeOCINode(ctx, p, id)
}

func copyOutput(ctx context.Context, workDir string, results []string, o job.OCI, to storage.Store) error {
	from := storage.NewDir(filepath.Join(workDir, o.OutputDir))
	if filepath.IsAbs(o.OutputDir) {
		from = storage.NewDir(o.OutputDir)
	}
	entries, err := from.List(ctx, ".")
	if !filepath.IsAbs(o.OutputDir) {
		slices.Sort(results)
		entries = slices.DeleteFunc(entries, func(e storage.Entry) bool {
			_, isResult := slices.BinarySearch(results, filepath.Join(o.OutputDir, e.Name))
			return !isResult
		})
	}
	if err == nil && len(entries) == 0 {
		err = fmt.Errorf("oci.outputDir %q holds no results, so nothing went to oci.outputUri", o.OutputDir)
	}
	for _, entry := range entries {
		if entry.Mode&fs.ModeSymlink != 0 {
			continue
		}
		content, err := from.Open(ctx, entry.Name, 0)
		if err == nil {
			err = errors.Join(to.Put(ctx, entry.Name, content), content.Close())
		}
		if err != nil {
			return fmt.Errorf("copying to oci.outputUri: %w", err)
		}
	}
	return err
}
