package local

import (
	"bufio"
	"context"
	"errors"
	"os"
	"slices"

	"github.com/stintml/stint/backend/local/internal/jobdb"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// draftPrefix starts the name of a bundle that is being packed.
const draftPrefix = "draft-"

var errCollected = errors.New("the bundle was collected")

func (d *localDriver) hasBundle(digest string) bool {
	_, err := os.Stat(d.folder.Path(jobdir.Bundle(digest)))
	return err == nil
}

// storeBundle packs a bundle, unless it is there. Unlike the upload in package lifecycle, it waits for the disk.
func (s *submission) storeBundle(ctx context.Context, digest string) error {
	if s.hasBundle(digest) {
		return nil
	}
	i := slices.IndexFunc(s.req.Bundles, func(b driver.Bundle) bool { return b.Digest == digest && b.Pack != nil })
	if i < 0 {
		return job.Errorf(job.ErrNotFound, "the snapshot of job %s is gone: submit it again from its folder", s.req.RetryOf)
	}
	draft, err := os.CreateTemp(s.folder.Path(jobdir.BundlesDir), draftPrefix)
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	defer draft.Close()
	buffered := bufio.NewWriterSize(draft, 256<<10)
	if err := s.req.Bundles[i].Pack(ctx, buffered); err != nil {
		return err
	}
	// Later jobs trust a bundle by its name, so a crash must not leave half of one.
	if err := errors.Join(buffered.Flush(), draft.Sync()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), s.folder.Path(jobdir.Bundle(digest)))
}

// useBundles keeps the job's bundles from being collected.
func (s *submission) useBundles(tx *jobdb.Tx) error {
	for _, digest := range s.req.Code.Digests() {
		if !s.hasBundle(digest) {
			return errCollected
		}
		tx.AddUse(s.req.Spec.ID, jobdb.UsesBundle, digest)
	}
	return nil
}
