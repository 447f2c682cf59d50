package snapshot

import (
	"path"
	"slices"
	"strings"
)

// maxLinks is the most paths that are named for one partly ignored folder. With more, the folder itself is.
const maxLinks = 1000

// mayBeLinked reports whether an ignored path is one that a project needs in order to run.
func mayBeLinked(name string) bool {
	top, _, _ := strings.Cut(name, "/")
	switch top {
	case ".venv", "venv", ".env", "data":
		base := path.Base(name)
		return base != "__pycache__" && base != ".DS_Store" && path.Ext(base) != ".pyc"
	}
	return false
}

// takeLinkable returns what could be linked in. A folder that is ignored from
// within, as by data/* or a virtual environment's own .gitignore, is taken out
// of the tree and linked whole, unless some file in it is shipped.
func takeLinkable(top *folder) []string {
	linkable := top.ignored
	top.children = slices.DeleteFunc(top.children, func(child *folder) bool {
		name := strings.TrimSuffix(child.path, "/")
		if !mayBeLinked(name) {
			return false
		}
		var ignored []string
		shipped := 0
		child.each(func(f *folder) {
			ignored = append(ignored, f.ignored...)
			shipped += len(f.entries)
		})
		switch {
		case len(ignored) > 0 && shipped == 0:
			linkable = append(linkable, name)
			return true
		case len(ignored) > maxLinks:
			linkable = append(linkable, name)
		default:
			linkable = append(linkable, ignored...)
		}
		return false
	})
	slices.Sort(linkable)
	return linkable
}
