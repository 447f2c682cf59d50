package archive

import (
	"archive/tar"
	"context"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/stintml/stint/internal/storage"
)

// WriteTree writes an archive of all that is in dir, for [ExtractTree]. It keeps the files' modes and times,
// symbolic links, and hard links within dir. It leaves out sockets, pipes and devices.
func WriteTree(ctx context.Context, w io.Writer, dir string) error {
	archive, err := NewWriter(w)
	if err != nil {
		return err
	}
	tree := treeWriter{Writer: archive, firstNames: map[uint64]string{}}
	err = filepath.WalkDir(dir, func(file string, entry fs.DirEntry, err error) error {
		if err != nil || file == dir {
			return err
		}
		name, err := filepath.Rel(dir, file)
		if err != nil {
			return err
		}
		return tree.add(ctx, file, name, entry.Type())
	})
	if err != nil {
		return err
	}
	return archive.Close()
}

// ExtractTree unpacks what [WriteTree] wrote into an empty folder.
func ExtractTree(ctx context.Context, r io.Reader, dir string) error {
	x := newExtractor(dir)
	x.hardLinks = true
	defer x.close()
	return readArchive(ctx, r, func(tree *tar.Reader) error { return x.base(ctx, tree, nil) })
}

type treeWriter struct {
	*Writer
	// firstNames maps the inode of a file with several links to the name under which its content was written.
	firstNames map[uint64]string
}

func (t treeWriter) add(ctx context.Context, file, name string, kind fs.FileMode) error {
	switch {
	case kind.IsDir():
		return t.Dir(name)
	case kind.IsRegular():
		return t.addFile(ctx, file, name)
	case kind == fs.ModeSymlink:
		target, err := os.Readlink(file)
		if err != nil {
			return err
		}
		return t.Link(name, target)
	}
	return nil
}

func (t treeWriter) addFile(ctx context.Context, file, name string) error {
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && stat.Nlink > 1 {
		if first, seen := t.firstNames[stat.Ino]; seen {
			return t.tar.WriteHeader(&tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: first})
		}
		t.firstNames[stat.Ino] = name
	}
	return t.File(name, info.Mode(), info.ModTime(), info.Size(), storage.ContextReader(ctx, f))
}
