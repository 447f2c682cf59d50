package mirror

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
)

// transfers is how many files move at once.
const transfers = 8

// Fetch copies files from their keys in a store to their paths in dir, with their modes and times.
func Fetch(ctx context.Context, store storage.Store, files jobdir.Files, dir string) error {
	if len(files) == 0 {
		return nil
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	local := storage.NewDir(dir)
	return each(ctx, files, func(ctx context.Context, file jobdir.File) error {
		if err := fetch(ctx, store, file, local); err != nil {
			return fmt.Errorf("fetching %s: %w", file.Path, err)
		}
		return nil
	})
}

func fetch(ctx context.Context, store storage.Store, file jobdir.File, local *storage.Dir) error {
	// A folder may stand where the file belongs.
	if err := local.Remove(ctx, file.Path); err != nil {
		return err
	}
	if file.Link != "" {
		return symlink(local.Root(), file.Path, file.Link)
	}
	content, err := store.Open(ctx, file.Key, 0)
	if err != nil {
		return err
	}
	defer content.Close()
	if err := local.PutMode(ctx, file.Path, content, cmp.Or(file.Mode.Perm(), 0o666)|0o600); err != nil {
		return err
	}
	// Jobs find their latest checkpoint by its time. Where that cannot be set, the copy is still good.
	_ = os.Chtimes(filepath.Join(local.Root(), file.Path), time.Time{}, time.Unix(0, file.ModTime))
	return nil
}

func symlink(folder, name, target string) error {
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	root, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := root.MkdirAll(path.Dir(name), 0o777); err != nil {
		return err
	}
	_ = root.Remove(name) // if this fails, so does the next step
	return root.Symlink(target, name)
}

// each runs do for every item in parallel, and returns the first error. It continues after a failure,
// so that one bad file does not lose the rest.
func each[T any](ctx context.Context, items []T, do func(context.Context, T) error) error {
	const maxFailures = 2 * transfers
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	failures := make(chan struct{}, maxFailures)
	var group errgroup.Group
	group.SetLimit(transfers)
	for _, item := range items {
		group.Go(func() error {
			err := ctx.Err()
			if err == nil {
				err = do(ctx, item)
			}
			if err != nil {
				select {
				case failures <- struct{}{}:
				default:
					giveUp() // with this many failures, the store itself is broken
				}
			}
			return err
		})
	}
	return group.Wait()
}
