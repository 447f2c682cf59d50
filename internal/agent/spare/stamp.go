package spare

import (
	"context"
	"os"
	"path"
	"slices"
	"strings"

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

// stampAt returns the stamp of a name in an open folder.
func stampAt(folder int, name string) stamp {
	var st unix.Stat_t
	if unix.Fstatat(folder, name, &st, unix.AT_SYMLINK_NOFOLLOW) != nil {
		return stamp{}
	}
	return stamp{int64(st.Mode), st.Size, st.Mtim.Nano(), st.Ctim.Nano(), int64(st.Ino)}
}

func (s stamp) is(kind int64) bool { return s[modeField]&unix.S_IFMT == kind }

// shows reports whether any write would change the stamp. That is not sure of one made within the same tick of
// the clock, or on a file system that keeps no change times, unless the file had been given another time.
func (s stamp) shows() bool { return s[modifiedField] != s[changedField] || s.is(unix.S_IFLNK) }

// node is a file, link or folder of a copy, as it was when it was last listed.
type node struct {
	name  string
	stamp stamp
	// children are sorted by name.
	children []node

	// The rest is set by [node.check]. differs means that its stamp does, and replaced that a folder is not even the same one.
	differs, replaced bool
	// touched means that it or something below it differs, or has a stamp that might not show a write.
	touched bool
}

func (n *node) isFolder() bool { return n.stamp.is(unix.S_IFDIR) }

func (n *node) child(name string) *node {
	i, found := slices.BinarySearchFunc(n.children, name, func(child node, name string) int { return strings.Compare(child.name, name) })
	if !found {
		return nil
	}
	return &n.children[i]
}

// total returns the number and the size of the files and links at or below the node.
func (n *node) total() (count int, size int64) {
	if !n.isFolder() && n.name != "" {
		return 1, n.stamp[sizeField]
	}
	for i := range n.children {
		childCount, childSize := n.children[i].total()
		count += childCount
		size += childSize
	}
	return count, size
}

// each calls visit for all that is below a folder, each folder before its content. It skips the content if visit returns false.
// prefix is the folder's path with a final slash, or is empty.
func (n *node) each(prefix string, visit func(name string, child *node) bool) {
	for i := range n.children {
		child := &n.children[i]
		if name := prefix + child.name; visit(name, child) && len(child.children) > 0 {
			child.each(name+"/", visit)
		}
	}
}

// relist reads the folder at a path below top again. It takes the content of each folder in it as known, unless that is new or has changed.
func (n *node) relist(ctx context.Context, top, name string, changed map[string]bool) error {
	folder, err := os.Open(path.Join(top, name))
	if err != nil {
		return err
	}
	names, err := folder.Readdirnames(-1)
	slices.Sort(names)
	children := make([]node, len(names))
	for i, base := range names {
		children[i] = node{name: base, stamp: stampAt(int(folder.Fd()), base)}
	}
	folder.Close()
	for i := 0; i < len(children) && err == nil; i++ {
		child := &children[i]
		if !child.isFolder() {
			continue
		}
		known := n.child(child.name)
		if known != nil {
			child.children = known.children
		}
		if below := path.Join(name, child.name); known == nil || changed[below] {
			err = child.relist(ctx, top, below, changed)
		}
	}
	n.children = children
	if err != nil {
		return err
	}
	return ctx.Err()
}

// withFolders returns the paths, and the folders above them.
func withFolders(paths []string) map[string]bool {
	all := map[string]bool{}
	for _, name := range paths {
		for ; name != "." && !all[name]; name = path.Dir(name) {
			all[name] = true
		}
	}
	return all
}

// check compares all below the folder top with its stamp, or with filesToo false only the folders.
func (n *node) check(ctx context.Context, top string, filesToo bool) error {
	type place struct {
		path   string
		folder *node
	}
	opened, err := os.Open(top)
	if err != nil {
		return err
	}
	defer opened.Close()
	from := int(opened.Fd())
	places := []place{{".", n}}
	n.eachFolder(".", func(path string, folder *node) { places = append(places, place{path, folder}) })
	// On a network file system each call waits, so several are made at once.
	err = parallel.Each(ctx, places, func(_ context.Context, p place) error {
		p.folder.checkOwn(from, p.path, filesToo)
		return nil
	})
	// The top has no stamp, since moving a copy changes it.
	n.differs = false
	n.sumUp(false)
	return err
}

func (n *node) eachFolder(dir string, visit func(path string, folder *node)) {
	for i := range n.children {
		if child := &n.children[i]; child.isFolder() {
			below := dir + "/" + child.name
			visit(below, child)
			child.eachFolder(below, visit)
		}
	}
}

// checkOwn checks a folder and the files directly in it. Opening it makes NFS ask the server what other nodes have done there.
func (n *node) checkOwn(from int, dir string, filesToo bool) {
	folder, err := unix.Openat(from, dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	var now stamp
	if err == nil {
		defer unix.Close(folder)
		now = stampAt(folder, ".")
	}
	n.differs = now != n.stamp
	n.replaced = err != nil || n.stamp != stamp{} && now[inodeField] != n.stamp[inodeField]
	for i := range n.children {
		if child := &n.children[i]; !child.isFolder() {
			child.differs = filesToo && (n.replaced || stampAt(folder, child.name) != child.stamp)
		}
	}
}

// sumUp sets touched. What seems to be in a folder that was replaced, as by a link, may really be anywhere.
func (n *node) sumUp(isElsewhere bool) {
	n.differs = n.differs || isElsewhere
	n.touched = n.differs || !n.stamp.shows()
	for i := range n.children {
		child := &n.children[i]
		child.sumUp(isElsewhere || n.replaced)
		n.touched = n.touched || child.touched
	}
}

// anyDiffers reports whether the last check found a difference below the folder.
func (n *node) anyDiffers() bool {
	for i := range n.children {
		if child := &n.children[i]; child.differs || child.touched && child.anyDiffers() {
			return true
		}
	}
	return false
}
