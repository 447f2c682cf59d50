package lifecycle

import (
	"context"
	"crypto/rand"
	"io/fs"
	"path"
	"regexp"
	"strings"

	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
)

// RemoveCopies deletes the spare copies of the snapshot with this base. With no digest, it deletes all. A bucket has none.
func RemoveCopies(ctx context.Context, store storage.Store, digest string) error {
	folder, ok := store.(folderStore)
	if !ok || isLinked(ctx, store) {
		return nil
	}
	names, err := store.Children(ctx, jobdir.CopiesDir)
	if err != nil {
		return err
	}
	return parallel.Each(ctx, names, func(ctx context.Context, name string) error {
		if !strings.HasPrefix(name, digest) || !isCopy(name) {
			return nil
		}
		aside := path.Join(jobdir.CopiesDir, removedPrefix+rand.Text())
		if err := folder.Rename(ctx, path.Join(jobdir.CopiesDir, name), aside); err != nil {
			return ignore.Missing(err)
		}
		// On a volume that several people use, the copy may be another's.
		return ignore.Errors(store.Remove(ctx, aside), fs.ErrPermission)
	})
}

const removedPrefix = "removed-"

// isCopy leaves out what a user keeps in a folder that happens to have the same name as stint's.
func isCopy(name string) bool {
	matched, _ := regexp.MatchString(`^(([0-9a-f]{64}-[0-9a-f]{16}|draft)\.\d+|`+removedPrefix+`[A-Z2-7]{26})$`, name) // the pattern is valid
	return matched
}
