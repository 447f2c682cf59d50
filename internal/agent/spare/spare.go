// Package spare saves a job the work of unpacking code that an earlier job has unpacked.
//
// When a job ends, the files of its snapshot that it has not touched are moved to a shelf instead of being deleted.
// The next job on the same base takes them off the shelf, and unpacks only what differs. A copy has one owner at a time,
// and all that a job made or changed stays behind, so no job sees another's writes. It needs no mount, and no rights.
package spare

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/protocol/archive"
	"github.com/stintml/stint/internal/storage"
)

const (
	// A shelf holds at most maxCopies, and fewer of a copy so large that they would take more than maxBytes.
	maxCopies = 4
	maxBytes  = 1 << 30
	shelfLife = 7 * 24 * time.Hour
	// draftLife is how long a copy may take to be put on the shelf or to be deleted.
	draftLife = time.Hour

	// Each folder of a shelf is named KEY.TIME, and holds these two.
	filesName = "files"
	listName  = "list"
	// draftKey is the key of a folder that is being filled or deleted.
	draftKey = "draft"
)

// Shelf is the folder that holds the spare copies. It must be on the workspaces' file system.
type Shelf string

// Copy is a snapshot that was unpacked for a job.
type Copy struct {
	// Dir is where it was unpacked. dir is the same, with no link on the way.
	Dir, dir string
	// key is the same for the copies that can be made from each other.
	key string
	list
	// checked means that the copy has been checked since the job's processes ended.
	checked bool
}

// Unpack puts a snapshot in dir. It returns what [Shelf.Keep] needs, or nil if dir held something else too.
func (s Shelf) Unpack(ctx context.Context, stack archive.Stack, dir string) (*Copy, error) {
	update := func(c *Copy) error { return c.update(ctx, stack) }
	return s.fill(ctx, dir, stack.Digests[0], string(stack.Times), update, func(c *Copy) (err error) {
		c.layers, err = stack.Extract(ctx, dir)
		return err
	})
}

// Make is [Shelf.Unpack] for a folder that build makes from a bundle. variant must cover all else that decides what it holds.
func (s Shelf) Make(ctx context.Context, digest, variant, dir string, build func() error) (*Copy, error) {
	isWhole := func(c *Copy) error {
		if len(c.missing) > 0 {
			return errTouched
		}
		return nil
	}
	return s.fill(ctx, dir, digest, variant, isWhole, func(*Copy) error {
		if err := build(); err != nil {
			return err
		}
		// With a time of its own, each file shows a write. See [stamp.shows].
		earlier := time.Now().Add(-time.Second)
		return filepath.WalkDir(dir, func(name string, _ fs.DirEntry, err error) error {
			_ = os.Chtimes(name, time.Time{}, earlier) // or it is not reused
			return err
		})
	})
}

// fill takes a copy off the shelf and calls update, or else calls build with an empty folder.
func (s Shelf) fill(ctx context.Context, dir, digest, variant string, update, build func(*Copy) error) (*Copy, error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	// The modes of folders depend on the umask, which shows in that of a new one.
	info, err := os.Stat(dir)
	if err != nil || os.Remove(dir) != nil {
		return nil, build(&Copy{})
	}
	above, err := filepath.EvalSymlinks(filepath.Dir(dir))
	if err != nil {
		return nil, err
	}
	key := fmt.Sprintf("%s-%.8x", digest, sha256.Sum256(fmt.Appendln(nil, os.Geteuid(), os.Getegid(), info.Mode(), variant)))
	c := &Copy{Dir: dir, dir: filepath.Join(above, filepath.Base(dir)), key: key}
	if s.take(ctx, c) && update(c) == nil {
		return c, nil
	}
	// Whatever went wrong with a spare copy, the bundles are all that is needed.
	c.list = list{}
	if err := errors.Join(removeAll(ctx, dir), os.Mkdir(dir, 0o777)); err != nil {
		return nil, err
	}
	if err := build(c); err != nil {
		return nil, err
	}
	return c, c.top.relist(ctx, dir, ".", nil)
}

// take moves the newest copy with c's key to c's folder, and reports whether it is as it was put on the shelf.
func (s Shelf) take(ctx context.Context, c *Copy) bool {
	for _, folder := range s.folders() {
		if folder.key != c.key {
			continue
		}
		// Of the jobs that try at once, one succeeds.
		if os.Rename(filepath.Join(folder.path, filesName), c.dir) != nil {
			continue
		}
		data, _ := os.ReadFile(filepath.Join(folder.path, listName)) // an empty list is a damaged one
		_ = os.RemoveAll(folder.path)                                // or it expires
		var err error
		c.list, err = decodeList(data)
		return err == nil && c.isIntact(ctx)
	}
	return false
}

func (c *Copy) isIntact(ctx context.Context) bool {
	names, err := os.ReadDir(c.dir)
	return err == nil && len(names) == len(c.top.children) && c.check(ctx, true) == nil && !c.top.anyDiffers()
}

// update turns a copy that was taken from the shelf into the stack's snapshot.
func (c *Copy) update(ctx context.Context, stack archive.Stack) error {
	layers, err := stack.Update(ctx, c.dir, c.layers, c.missing)
	if err != nil {
		return err
	}
	changed := c.missing
	for _, layer := range slices.Concat(c.layers, layers) {
		for _, change := range layer.Changes {
			changed = append(changed, change.Path)
		}
	}
	c.layers = layers
	c.missing = nil
	return c.top.relist(ctx, c.dir, ".", withFolders(changed))
}

// Keep moves to the shelf what a job has left untouched of a copy. Its processes must have ended. kept holds
// paths in the copy that must stay where they are. Keep may fail, and the next job then unpacks the snapshot.
func (s Shelf) Keep(ctx context.Context, c *Copy, kept []string) {
	draft := s.newFolder(draftKey)
	err := errors.Join(os.MkdirAll(string(s), 0o777), os.Mkdir(draft, 0o700))
	if err == nil {
		err = c.moveUntouched(ctx, filepath.Join(draft, filesName), kept)
	}
	if err == nil {
		err = os.WriteFile(filepath.Join(draft, listName), c.encode(), 0o600)
	}
	if err != nil || os.Rename(draft, s.newFolder(c.key)) != nil {
		_ = removeAll(ctx, draft) // or it expires
		return
	}
	_, size := c.top.total()
	s.makeRoom(ctx, int(min(max(maxBytes/(size+1), 1), maxCopies)))
}

// makeRoom deletes all but the newest copies, and what killed agents have left.
func (s Shelf) makeRoom(ctx context.Context, room int) {
	for _, folder := range s.folders() {
		age := time.Since(folder.made)
		switch {
		case folder.key == draftKey && age < draftLife:
		case folder.key != draftKey && age < shelfLife && room > 0:
			room--
		default:
			// It is renamed first, so that no job takes it while it is being deleted.
			if draft := s.newFolder(draftKey); os.Rename(folder.path, draft) == nil {
				_ = removeAll(ctx, draft) // or it expires
			}
		}
	}
}

type folder struct {
	path, key string
	made      time.Time
}

func (s Shelf) newFolder(key string) string {
	return filepath.Join(string(s), fmt.Sprintf("%s.%d", key, time.Now().UnixNano()))
}

// folders lists the shelf, newest first.
func (s Shelf) folders() (folders []folder) {
	entries, _ := os.ReadDir(string(s)) // there is none before the first job ends
	for _, entry := range entries {
		key, suffix, _ := strings.Cut(entry.Name(), ".")
		if made, err := strconv.ParseInt(suffix, 10, 64); err == nil {
			folders = append(folders, folder{filepath.Join(string(s), entry.Name()), key, time.Unix(0, made)})
		}
	}
	slices.SortFunc(folders, func(a, b folder) int { return b.made.Compare(a.made) })
	return folders
}

func removeAll(ctx context.Context, dir string) error {
	return ignore.Missing(storage.NewOwnDir(filepath.Dir(dir)).Remove(context.WithoutCancel(ctx), filepath.Base(dir)))
}
