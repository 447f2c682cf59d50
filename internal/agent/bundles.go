package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime/debug"

	"github.com/stintml/stint/internal/protocol/archive"
	"github.com/stintml/stint/internal/protocol/jobdir"
)

// largeBundle is the packed size above which it is worth returning the memory of unpacking to the system.
const largeBundle = 256 << 10

// extractor is [archive.Extract] or [archive.ExtractInput].
type extractor func(ctx context.Context, r io.Reader, dest string, times archive.Times) error

// unpack extracts a bundle into dest. name is its path in the working directory, by which its files' times are looked up.
func (a *agent) unpack(ctx context.Context, name, digest, dest string, extract extractor) error {
	times, err := a.readTimes(ctx, name)
	if err != nil {
		return err
	}
	bundle, err := a.openBundle(ctx, digest)
	if err != nil {
		return err
	}
	defer bundle.Close()
	const unlimited = 1 << 62
	counted := &io.LimitedReader{R: bundle, N: unlimited}
	err = extract(ctx, counted, dest, times)
	if unlimited-counted.N >= largeBundle {
		debug.FreeOSMemory()
	}
	return err
}

func (a *agent) readTimes(ctx context.Context, name string) (archive.Times, error) {
	if a.plan.Code.Times == "" {
		return nil, nil
	}
	bundle, err := a.openBundle(ctx, a.plan.Code.Times)
	if err != nil {
		return nil, err
	}
	defer bundle.Close()
	return archive.ReadTimes(ctx, bundle, name)
}

func (a *agent) openBundle(ctx context.Context, digest string) (io.ReadCloser, error) {
	if names := a.plan.Site.Bundles[digest]; len(names) > 0 {
		return openJoined(names)
	}
	for _, store := range a.stores() {
		if bundle, err := store.Open(ctx, jobdir.Bundle(digest), 0); !errors.Is(err, fs.ErrNotExist) {
			return bundle, err
		}
	}
	return nil, fmt.Errorf("%s is no longer in the target's storage: submit the job again", jobdir.Bundle(digest))
}

// joined reads several files as one.
type joined struct {
	io.Reader
	files []*os.File
}

func openJoined(names []string) (io.ReadCloser, error) {
	j := &joined{}
	var readers []io.Reader
	for _, name := range names {
		file, err := os.Open(name)
		if err != nil {
			return nil, errors.Join(err, j.Close())
		}
		j.files = append(j.files, file)
		readers = append(readers, file)
	}
	j.Reader = io.MultiReader(readers...)
	return j, nil
}

func (j *joined) Close() (err error) {
	for _, file := range j.files {
		err = errors.Join(err, file.Close())
	}
	return err
}
