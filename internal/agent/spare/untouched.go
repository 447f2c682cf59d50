package spare

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stintml/stint/internal/protocol/jobdir"
)

var errTouched = errors.New("too little of the copy is as it was")

// Untouched adds to found the folders of the copy in which nothing has changed since it was unpacked, by their paths from
// workspace. Until the job's command has run, files need not be checked, since stint changes none where it lies.
func (c *Copy) Untouched(ctx context.Context, workspace string, hasRun bool, found jobdir.Untouched) {
	c.checked = false
	prefix, err := filepath.Rel(workspace, c.Dir)
	if err != nil || !filepath.IsLocal(prefix) || c.check(ctx, hasRun) != nil {
		return
	}
	c.checked = hasRun
	c.top.each("", func(name string, n *node) bool {
		if name = path.Join(prefix, name); n.isFolder() && !n.touched {
			count, _ := n.total()
			found[name] = &jobdir.KnownFolder{Count: count, Each: func(visit func(jobdir.File) bool) {
				n.each(name+"/", func(name string, n *node) bool { return visit(n.file(workspace, name)) })
			}}
		}
		return n.touched
	})
}

func (c *Copy) check(ctx context.Context, filesToo bool) error {
	// The job may have put a link in the place of its working directory, or of a folder above that.
	if resolved, err := filepath.EvalSymlinks(c.Dir); err != nil || resolved != c.dir {
		return errTouched
	}
	return c.top.check(ctx, c.dir, filesToo)
}

// file describes the node as a scan of the workspace would.
func (n *node) file(workspace, name string) jobdir.File {
	f := jobdir.File{
		Path: name, Size: n.stamp[sizeField], Mode: fs.FileMode(n.stamp[modeField]).Perm(),
		ModTime: n.stamp[modifiedField], Changed: n.stamp[changedField], Inode: uint64(n.stamp[inodeField]),
	}
	if n.isFolder() {
		f.Mode |= fs.ModeDir
	} else if n.stamp.is(unix.S_IFLNK) {
		f.Mode |= fs.ModeSymlink
		f.Size = 0
		f.Link, _ = os.Readlink(filepath.Join(workspace, name)) // it was there a moment ago
	}
	return f
}

// moveUntouched moves what is as it was unpacked to a new folder, and makes the list describe that. A folder in which
// nothing has changed goes in one step. Any other is made anew, so its new files, its mode and its attributes stay behind.
func (c *Copy) moveUntouched(ctx context.Context, to string, kept []string) (err error) {
	if !c.checked {
		if err := c.check(ctx, true); err != nil {
			return err
		}
	}
	staying := withFolders(kept)
	made := map[string]bool{}
	times := map[string]time.Time{}
	moved := false
	err = os.Mkdir(to, 0o777)
	c.top.each("", func(name string, n *node) bool {
		from := path.Join(c.dir, name)
		switch {
		case err != nil:
			return false
		case !n.touched && !staying[name] && stampAt(unix.AT_FDCWD, from) == n.stamp:
			// Moving it gives it a new stamp, so the old one is checked at the last moment.
			err = os.Rename(from, path.Join(to, name))
			moved = true
		case n.isFolder():
			err = os.Mkdir(path.Join(to, name), 0o755)
			made[name] = true
			times[name] = time.Unix(0, n.stamp[modifiedField])
		default:
			c.missing = append(c.missing, name)
		}
		return made[name]
	})
	for name, modified := range times {
		if err == nil {
			err = os.Chtimes(path.Join(to, name), modified, modified)
		}
	}
	if err == nil && !moved {
		return errTouched
	} else if err != nil {
		return err
	}
	return c.top.relist(ctx, to, ".", made)
}
