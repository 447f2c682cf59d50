package snapshot

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/stintml/stint/internal/protocol/gitdir"
)

const (
	// maxTracked bounds the names that travel when the folder is a small part of a huge repository.
	maxTracked = 200_000
	// maxEarlierVersions bounds the committed and staged content of the files that have changed.
	maxEarlierVersions = 16 << 20
)

// The modes that git prints for no file, a folder and a submodule.
const (
	modeNone      = "000000"
	modeTree      = "040000"
	modeSubmodule = "160000"
)

// chooseCommitted adds HEAD's trees, and its files as the index.
func (c *checkout) chooseCommitted(ctx context.Context, s *selection) error {
	out, err := askGit(ctx, c.top, "--no-replace-objects", "ls-tree", "-r", "-t", "-z", c.commit)
	if err != nil {
		return err
	}
	s.objects = append(s.objects, c.commit+"^{tree}")
	for _, record := range records(out, 0) {
		e, ok := parseTreeEntry(record)
		switch {
		case !ok:
			return fmt.Errorf("git ls-tree printed %q", record)
		case e.Mode == modeTree:
			s.objects = append(s.objects, e.ID)
		default:
			s.index = append(s.index, e)
		}
	}
	if len(s.index) > maxTracked {
		return fmt.Errorf("the repository tracks more than %d files", maxTracked)
	}
	slices.SortFunc(s.index, byEntryPath)
	return nil
}

func byEntryPath(a, b gitdir.Entry) int { return strings.Compare(a.Path, b.Path) }

// chooseChanged turns HEAD's files into the user's index, and adds the blobs that `git diff` needs.
// A file that the snapshot leaves out counts as unchanged, so no version of it travels.
func (r *Repository) chooseChanged(ctx context.Context, s *selection, changes []string) error {
	var blobs []string
	changed := map[string]bool{}
	for _, record := range changes {
		if c, ok := parseChange(record); ok {
			changed[c.staged.Path] = true
		}
	}
	// Only the entries that may change are taken out of the sorted list.
	affected := map[string]gitdir.Entry{}
	s.index = slices.DeleteFunc(s.index, func(e gitdir.Entry) bool {
		if r.checkout.ignoresFromAbove(e.Path) {
			blobs = append(blobs, e.ID)
		}
		if changed[e.Path] {
			affected[e.Path] = e
		}
		return changed[e.Path]
	})
	committed := maps.Clone(affected)
	blobs = append(blobs, r.applyChanges(affected, changes)...)
	s.index = slices.AppendSeq(s.index, maps.Values(affected))
	slices.SortStableFunc(s.index, byEntryPath)
	blobs, err := r.checkout.smallestBlobs(ctx, blobs)
	s.objects = append(s.objects, blobs...)
	s.patched = map[string]editedFile{}
	for _, file := range r.findLarge(changed) {
		if id := committed[file.path].ID; slices.Contains(blobs, id) {
			s.patched[id] = file
		}
	}
	return err
}

// ignoresFromAbove reports whether a path is the .gitignore of a folder above the snapshot's. git reads such a file from the index if it is missing.
func (c *checkout) ignoresFromAbove(file string) bool {
	dir, name := path.Split(file)
	return name == gitIgnoreName && dir != c.prefix && strings.HasPrefix(c.prefix, dir)
}

// parseTreeEntry reads "MODE TYPE ID\tPATH".
func parseTreeEntry(record string) (e gitdir.Entry, ok bool) {
	about, name, _ := strings.Cut(record, "\t")
	fields := strings.Fields(about)
	if len(fields) != 3 {
		return e, false
	}
	return gitdir.Entry{Path: name, Mode: fields[0], ID: fields[2], State: gitdir.Unchanged}, true
}

// change is a tracked file that differs from HEAD.
type change struct {
	// staged is its entry in the user's index.
	staged gitdir.Entry
	// unmerged means that it has a conflict, and so no single entry.
	unmerged bool
}

// parseChange reads a record of `git status --porcelain=v2`. It returns false for an untracked file.
func parseChange(record string) (c change, ok bool) {
	if fields := strings.SplitN(record, " ", 11); len(fields) == 11 && fields[0] == "u" {
		return change{staged: gitdir.Entry{Path: fields[10]}, unmerged: true}, true
	}
	fields := strings.SplitN(record, " ", 9)
	if len(fields) < 9 || fields[0] != "1" {
		return c, false
	}
	c.staged = gitdir.Entry{Path: fields[8], Mode: fields[4], ID: fields[7], State: gitdir.Changed}
	status := fields[1]
	submodule := fields[2]
	switch {
	case strings.ContainsAny(submodule, "CM"):
		// The job's copy has no repository in which git could see this change. Dropping the entry at least makes it show.
		c.staged.Mode = modeNone
	case strings.HasSuffix(status, "A"):
		c.staged.Mode = fields[5]
		c.staged.ID = emptyBlob[len(c.staged.ID)]
		c.staged.State = gitdir.Intended
	case strings.HasSuffix(status, "."):
		c.staged.State = gitdir.Unchanged
	}
	return c, true
}

// emptyBlob holds the ID of an empty file, by the length of IDs.
var emptyBlob = map[int]string{
	40: "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391",
	64: "473a0f4c3be8a93681a267e3b1e9a7dcda1185436fe141f7749120a303721813",
}

// applyChanges turns HEAD's entries into the user's index, and returns the blobs of the versions that the snapshot lacks.
func (r *Repository) applyChanges(index map[string]gitdir.Entry, changes []string) (blobs []string) {
	if len(changes) == 0 {
		return nil
	}
	reachesJob := r.changeFilter()
	keep := func(e gitdir.Entry) {
		if e.ID != "" && e.Mode != modeSubmodule {
			blobs = append(blobs, e.ID)
		}
	}
	for _, record := range changes {
		c, ok := parseChange(record)
		if !ok || !reachesJob(c.staged.Path) {
			continue
		}
		committed, isCommitted := index[c.staged.Path]
		keep(committed)
		switch {
		case c.unmerged && isCommitted:
			committed.State = gitdir.Changed
			index[committed.Path] = committed
		case c.unmerged || c.staged.Mode == modeNone:
			delete(index, c.staged.Path)
		default:
			index[c.staged.Path] = c.staged
			if c.staged.State != gitdir.Unchanged {
				keep(c.staged)
			}
		}
	}
	return blobs
}

// changeFilter returns a test of whether the job sees the change to a file, given by its path from the top.
func (r *Repository) changeFilter() func(file string) bool {
	shipped := map[string]bool{}
	for i := range r.snapshot.entries {
		shipped[r.snapshot.entries[i].path] = true
	}
	scopes := map[string]scope{}
	r.tree.each(func(f *folder) { scopes[f.path] = f.scope })
	own := func(file string) bool {
		name, inside := strings.CutPrefix(file, r.Prefix)
		return inside && (shipped[name] || r.wasDeleted(name, shipped, scopes))
	}
	if r.inner == nil {
		return own
	}
	inner := r.inner.changeFilter()
	return func(file string) bool { return own(file) || inner(file) }
}

// wasDeleted reports whether a file is missing from the snapshot only because it no longer exists.
func (r *Repository) wasDeleted(name string, shipped map[string]bool, scopes map[string]scope) bool {
	var rules scope
	dir := ""
	below := ""
	for part := range strings.SplitSeq(name, "/") {
		if inner, walked := scopes[dir]; walked {
			rules = inner
			below = ""
		}
		at := dir + part
		own := rules.stint.decide(rules.dir+below+part, at != name)
		if r.exclude[at] || neverShipped(part) || own != nil && !own.negated {
			return false
		}
		if _, err := os.Lstat(filepath.Join(r.snapshot.root, at)); err == nil && !shipped[at] {
			return false
		}
		dir = at + "/"
		below += part + "/"
	}
	return !namedLikeCredential(path.Base(name))
}

// smallestBlobs returns as many of the blobs as fit in maxEarlierVersions.
func (c *checkout) smallestBlobs(ctx context.Context, ids []string) ([]string, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	out, err := c.readObjects(ctx, "--batch-check=%(objectname) %(objectsize)", ids)
	sizes := map[string]int{}
	for _, line := range records(out, '\n') {
		id, text, _ := strings.Cut(line, " ")
		// A partial clone may lack one.
		if size, err := strconv.Atoi(text); err == nil {
			sizes[id] = size
		}
	}
	ids = slices.Sorted(maps.Keys(sizes))
	slices.SortStableFunc(ids, func(a, b string) int { return sizes[a] - sizes[b] })
	total := 0
	for i, id := range ids {
		total += sizes[id]
		if total > maxEarlierVersions {
			return ids[:i], err
		}
	}
	return ids, err
}
