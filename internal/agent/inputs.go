package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/agent/mirror"
	"github.com/stintml/stint/internal/base/merge"
	"github.com/stintml/stint/internal/storage"
)

// placeInputs puts in the working directory all that is not in the snapshot.
func (at *attempt) placeInputs(ctx context.Context) error {
	a := at.agent
	links := merge.Maps(a.plan.Links)
	steps := map[string]func(dest string) error{}
	for name, digest := range a.plan.Code.Inputs {
		steps[name] = func(dest string) error { return a.unpackInput(ctx, name, digest, dest) }
	}
	for _, input := range a.plan.Spec.Inputs {
		name := input.Destination()
		_, linked := links[name]
		switch {
		case linked || steps[name] != nil:
		case input.Scheme() == "remote":
			links[name] = strings.TrimPrefix(input.Source, "remote:")
		case input.Scheme() == "s3":
			steps[name] = func(dest string) error { return a.download(ctx, input.Source, dest) }
		default:
			return fmt.Errorf("the input %s cannot be reached from this target", input.Source)
		}
	}
	for name, source := range links {
		steps[name] = func(dest string) error { return at.link(source, dest) }
		if slices.Contains(a.plan.Code.Linked, name) {
			steps[name] = func(dest string) error { return at.placeIgnored(ctx, name, source, dest) }
		}
	}
	// In this order a folder comes before what is placed inside it.
	for _, name := range slices.Sorted(maps.Keys(steps)) {
		dest, err := at.makeRoomFor(name)
		if err == nil {
			err = steps[name](dest)
		}
		if err != nil {
			return fmt.Errorf("input %s: %w", name, err)
		}
	}
	return at.prepareLarge(ctx)
}

// makeRoomFor makes the folders that lead to name. They must not lead out through a link, into the user's own data.
func (at *attempt) makeRoomFor(name string) (string, error) {
	if !filepath.IsLocal(name) || filepath.Clean(name) == "." {
		return "", errors.New("its place must be inside the working directory")
	}
	dest := filepath.Join(at.replica.WorkDir, name)
	if _, err := os.Lstat(dest); err == nil && at.agent.plan.Spec.InPlace {
		return dest, nil
	}
	root, err := os.OpenRoot(at.replica.WorkDir)
	if err != nil {
		return "", err
	}
	defer root.Close()
	return dest, root.MkdirAll(filepath.Dir(name), 0o777)
}

func (at *attempt) link(source, dest string) error {
	target, err := os.Stat(source)
	if err != nil {
		return err
	}
	if !at.agent.plan.Spec.InPlace {
		return errors.Join(os.RemoveAll(dest), os.Symlink(source, dest))
	}
	// The user's folder may be in use by other replicas and jobs, so a link that is made there stays.
	err = os.Symlink(source, dest)
	if there, statErr := os.Stat(dest); errors.Is(err, fs.ErrExist) && statErr == nil && os.SameFile(there, target) {
		return nil
	}
	return err
}

func (a *agent) download(ctx context.Context, uri, dest string) error {
	store, err := a.openJobStore(uri)
	if err != nil {
		return err
	}
	// Try it as a folder first, since some stores serve a folder's name as an empty object.
	files, listErr := mirror.List(ctx, store)
	if listErr == nil && len(files) > 0 {
		return mirror.Fetch(ctx, store, files, dest)
	}
	// The credentials may allow reading an object but not listing the bucket.
	object, err := store.Open(ctx, ".", 0)
	if errors.Is(err, fs.ErrNotExist) {
		return cmp.Or(listErr, fmt.Errorf("there is nothing at %s", uri))
	} else if err != nil {
		return err
	}
	defer object.Close()
	return storage.NewDir(filepath.Dir(dest)).Put(ctx, filepath.Base(dest), object)
}
