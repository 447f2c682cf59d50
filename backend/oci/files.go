package oci

import (
	"context"
	"io"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// tree returns the reader of a job's files. A run that stint did not start has none.
func (d *cloudDriver) tree(id string) (jobdir.Reader, error) {
	if d.bucket == nil || !job.ValidID(id) {
		return jobdir.Reader{}, job.Errorf(job.ErrUnsupported, "stint did not start %s, so it has no files or measurements of it", id)
	}
	return jobdir.Reader{Store: d.bucket, AwaitEnd: d.awaitEnd}, nil
}

func (d *cloudDriver) ListFiles(ctx context.Context, id string, set driver.FileSet) ([]job.File, error) {
	tree, err := d.tree(id)
	if err != nil {
		return nil, err
	}
	return tree.ListFiles(ctx, id, set)
}

func (d *cloudDriver) OpenFile(ctx context.Context, id string, file job.File, offset int64) (io.ReadCloser, error) {
	tree, err := d.tree(id)
	if err != nil {
		return nil, err
	}
	return tree.OpenFile(ctx, id, file, offset)
}

func (d *cloudDriver) PulledParts(ctx context.Context, id string) ([]job.Part, error) {
	tree, err := d.tree(id)
	if err != nil {
		return nil, err
	}
	return tree.PulledParts(ctx, id)
}

func (d *cloudDriver) MarkPulled(ctx context.Context, id string, parts []job.Part) error {
	tree, err := d.tree(id)
	if err != nil {
		return err
	}
	return tree.MarkPulled(ctx, id, parts)
}

func (d *cloudDriver) Telemetry(ctx context.Context, id string) ([]job.Telemetry, error) {
	tree, err := d.tree(id)
	if err != nil {
		return nil, err
	}
	return tree.Telemetry(ctx, id)
}
