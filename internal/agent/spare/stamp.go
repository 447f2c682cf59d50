package spare

import (
	"context"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/stintml/stint/internal/base/parallel"
)

// stamp tells whether a file, link or folder has been touched. The system sets its change time at each write, and at each
// change of its mode, its links or its attributes. No program can put that time back. The zero stamp is that of a missing file.
type stamp [5]int64

const (
	modeField = iota
	sizeField
	modifiedField
	changedField
	inodeField
)

func (s stamp) is(kind int64) bool { return s[modeField]&unix.S_IFMT == kind }

// shows reports whether any write would change the stamp. That is not sure of one made within the same tick of
// the clock, or on a file system that keeps no change times, unless the file had been given another time.
func (s stamp) shows() bool { return s[modifiedField] != s[changedField] || s.is(unix.S_IFLNK) }

// stampEach returns the stamps of some paths below dir.
func stampEach(ctx context.Context, dir string, paths []string) ([]stamp, error) {
	top, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer top.Close()
	fd := int(top.Fd())
	stamps := make([]stamp, len(paths))
	// On a network file system each call waits, so several are made at once.
	const batch = 256
	var starts []int
	for start := 0; start < len(paths); start += batch {
		starts = append(starts, start)
	}
	return stamps, parallel.Each(ctx, starts, func(_ context.Context, start int) error {
		for i := start; i < min(start+batch, len(paths)); i++ {
			var st unix.Stat_t
			if unix.Fstatat(fd, paths[i], &st, unix.AT_SYMLINK_NOFOLLOW) == nil {
				stamps[i] = stamp{int64(st.Mode), st.Size, st.Mtim.Nano(), st.Ctim.Nano(), int64(st.Ino)}
			}
		}
		return nil
	})
}

// stampAll returns the stamps of all that is below dir.
func stampAll(ctx context.Context, dir string) (map[string]stamp, error) {
	var paths []string
	var visit func(name string) error
	visit = func(name string) error {
		entries, err := os.ReadDir(path.Join(dir, name))
		for _, entry := range entries {
			child := path.Join(name, entry.Name())
			paths = append(paths, child)
			if entry.Type() == fs.ModeDir && err == nil {
				err = visit(child)
			}
		}
		return err
	}
	if err := visit("."); err != nil {
		return nil, err
	}
	l := list{stamps: make(map[string]stamp, len(paths))}
	return l.stamps, l.restamp(ctx, dir, paths)
}

// restamp brings the list up to date for some paths, and for the folders that hold them.
func (l *list) restamp(ctx context.Context, dir string, changed []string) error {
	unique := map[string]bool{}
	for _, name := range changed {
		for ; name != "." && !unique[name]; name = path.Dir(name) {
			unique[name] = true
		}
	}
	// In this order a folder comes before its content.
	paths := slices.Sorted(maps.Keys(unique))
	stamps, err := stampEach(ctx, dir, paths)
	if err != nil {
		return err
	}
	for i, name := range paths {
		// What was in a folder may seem to be there still, through a link that has taken the folder's place.
		if parent := path.Dir(name); stamps[i] == (stamp{}) || parent != "." && !l.stamps[parent].is(unix.S_IFDIR) {
			delete(l.stamps, name)
		} else {
			l.stamps[name] = stamps[i]
		}
	}
	return nil
}

// isIntact reports whether nothing has touched the copy since its list was made.
func (c *Copy) isIntact(ctx context.Context) bool {
	paths := slices.Collect(maps.Keys(c.stamps))
	stamps, err := stampEach(ctx, c.dir, paths)
	// The top has no stamp, since moving the copy changes it.
	top, topErr := os.ReadDir(c.dir)
	if err != nil || topErr != nil || slices.ContainsFunc(top, func(entry fs.DirEntry) bool { return c.stamps[entry.Name()] == stamp{} }) {
		return false
	}
	for i, name := range paths {
		if stamps[i] != c.stamps[name] {
			return false
		}
	}
	return true
}
