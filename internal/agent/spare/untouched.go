package spare

import (
	"context"
	"errors"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

var errMostlyTouched = errors.New("too little of the copy is left to be worth keeping")

// moveUntouched moves what is as it was unpacked to a new folder, and makes the list describe that. A folder in which
// nothing has changed goes in one step. Any other is made anew, so its new files, its mode and its attributes stay behind.
func (c *Copy) moveUntouched(ctx context.Context, to string, kept map[string]bool) error {
	// In this order a folder comes before its content.
	paths := slices.Sorted(maps.Keys(c.stamps))
	touched, err := c.findTouched(ctx, paths, kept)
	if err != nil {
		return err
	}
	if len(touched) > max(len(paths)/4*3, 1) {
		return errMostlyTouched
	}
	if err := os.Mkdir(to, 0o777); err != nil {
		return err
	}
	var changed, made []string
	for _, name := range paths {
		switch {
		case !touched[path.Dir(name)]:
			continue
		case !touched[name]:
			err = os.Rename(path.Join(c.dir, name), path.Join(to, name))
		case c.stamps[name].is(unix.S_IFDIR):
			err = os.Mkdir(path.Join(to, name), 0o755)
			made = append(made, name)
		default:
			c.missing = append(c.missing, name)
		}
		if err != nil {
			return err
		}
		changed = append(changed, name)
	}
	for _, name := range made {
		modified := time.Unix(0, c.stamps[name][modifiedField])
		if err := os.Chtimes(path.Join(to, name), modified, modified); err != nil {
			return err
		}
	}
	return c.restamp(ctx, to, changed)
}

// findTouched returns the paths that may have changed, each folder above them, and always the top.
func (c *Copy) findTouched(ctx context.Context, paths []string, kept map[string]bool) (map[string]bool, error) {
	// The job may have put a link in the place of its working directory, or of a folder above that.
	if resolved, err := filepath.EvalSymlinks(c.dir); err != nil || resolved != c.dir {
		return nil, errMostlyTouched
	}
	now, err := stampEach(ctx, c.dir, paths)
	if err != nil {
		return nil, err
	}
	touched := map[string]bool{".": true}
	// replaced holds the folders that are not the ones that were unpacked. What seems to be in them may be anywhere.
	replaced := map[string]bool{}
	for i, name := range paths {
		before := c.stamps[name]
		isElsewhere := replaced[path.Dir(name)]
		if before.is(unix.S_IFDIR) && (isElsewhere || !now[i].is(unix.S_IFDIR) || now[i][inodeField] != before[inodeField]) {
			replaced[name] = true
		}
		if isElsewhere || now[i] != before || !before.shows() || kept[name] {
			for ; !touched[name]; name = path.Dir(name) {
				touched[name] = true
			}
		}
	}
	return touched, nil
}
