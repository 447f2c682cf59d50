package checks

import (
	"context"
	"errors"
	"path"
	"strings"

	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// Versions finds out whether a bucket keeps old versions, and if it is to hold secrets, whether theirs could be deleted.
// It returns nothing for a bucket that keeps none, or that cannot be written to.
func Versions(ctx context.Context, store storage.Store, holdsSecrets bool) []job.Check {
	bucket, ok := store.(storage.Versioned)
	name := path.Join("doctor", naming.NewID())
	write := func() error { return bucket.Put(ctx, name, strings.NewReader(name)) }
	if !ok || write() != nil {
		return nil
	}
	// Trying it needs no right to read the bucket's settings.
	if kept, _ := bucket.DeleteVersion(ctx, storage.Version{Name: name}); !kept || write() != nil {
		return nil
	}
	const expire = "add a lifecycle rule that deletes previous versions under the target's storage after a day"
	err := storage.EraseFile(ctx, bucket, name)
	if holdsSecrets && errors.Is(err, storage.ErrVersionsKept) {
		return []job.Check{Warned("versions", "the bucket keeps old versions and you cannot delete them, so the values of --secret would stay readable in it",
			"give yourself and the jobs "+bucket.VersionRights()+", and "+expire)}
	}
	return []job.Check{Warned("versions", "the bucket keeps old versions: unless a rule expires them, every upload of a log or checkpoint stays and is billed, also after `stint rm`", expire)}
}
