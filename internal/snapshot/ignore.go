package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/stintml/stint/internal/base/textfile"
	"github.com/stintml/stint/job"
)

const (
	gitDirName      = ".git"
	gitIgnoreName   = ".gitignore"
	stintIgnoreName = ".stintignore"
	resultsName     = "stint-out"

	maxTextFile = 1 << 20
)

// scope holds the ignore rules that apply in one folder. Paths are relative to the
// top of the outermost repository, or to the scanned folder where there is none.
type scope struct {
	// dir is the folder, with a final slash unless it is the top.
	dir  string
	repo *repository
	// repoDir is where repo is checked out, in the form of dir.
	repoDir    string
	git, stint *ruleFile
	// ignoredBy is the git rule that covers this whole folder, which is visited
	// only for what is tracked or what .stintignore names.
	ignoredBy *rule
	// reincluded marks a folder that git ignores and .stintignore names with a !.
	reincluded bool
}

// openScope returns the scope of a folder, before its own ignore files are read.
func openScope(ctx context.Context, dir string) (scope, error) {
	repo, err := findRepository(ctx, dir)
	if err != nil {
		return scope{}, err
	}
	s := scope{repo: repo, git: repo.excludes}
	if repo.top == dir {
		return s, nil
	}
	at := repo.top
	for name := range strings.SplitSeq(strings.TrimPrefix(dir[len(repo.top):], "/"), "/") {
		if err := s.load(ctx, at, func(name string) bool { return name != gitDirName }); err != nil {
			return scope{}, err
		}
		inner, ignoredBy := s.applyRules(name, true)
		if ignoredBy != nil {
			// A user who runs in an ignored folder means to ship it, so the repository's rules do not apply.
			repo, err := openRepository(ctx, dir, nil)
			if err != nil {
				return scope{}, err
			}
			return scope{repo: repo, git: repo.excludes}, nil
		}
		s = inner
		at = filepath.Join(at, name)
	}
	return s, nil
}

// load reads the ignore files of the scope's folder, which is at abs. It looks only for those that mayExist.
func (s *scope) load(ctx context.Context, abs string, mayExist func(name string) bool) error {
	if s.dir != s.repoDir && mayExist(gitDirName) {
		if files := findGitFiles(ctx, abs); files != nil {
			// A submodule or a clone inside the folder is shipped by its own rules.
			repo, err := openRepository(ctx, abs, files)
			if err != nil {
				return err
			}
			if s.ignoredBy != nil && s.isSubmodule() {
				s.ignoredBy = nil
			}
			s.repo = repo
			s.repoDir = s.dir
			s.git = repo.excludes.rebased(s.dir)
		}
	}
	for name, rules := range map[string]**ruleFile{gitIgnoreName: &s.git, stintIgnoreName: &s.stint} {
		if !mayExist(name) {
			continue
		}
		text, err := readText(filepath.Join(abs, name))
		if err != nil {
			return err
		}
		// To git a lone \r is part of a name. In stint's own file it ends a line, as in the others.
		if name == stintIgnoreName {
			text = strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n")
		}
		*rules = parseRules(*rules, s.dir+name, s.dir, text, s.repo.ignoreCase)
	}
	return nil
}

// isSubmodule reports whether git tracks the scope's folder itself.
func (s scope) isSubmodule() bool {
	return s.repo.tracks(strings.TrimSuffix(s.dir[len(s.repoDir):], "/"))
}

// asksFor reports whether git tracks a file of the scope's folder, or .stintignore names it with a !.
func (s scope) asksFor(name string) bool {
	path := s.dir + name
	own := s.stint.decide(path, false)
	named := own != nil && own.negated
	return named || s.repo.tracks(path[len(s.repoDir):])
}

func (f *ruleFile) rebased(base string) *ruleFile {
	if f == nil {
		return nil
	}
	return &ruleFile{base: base, rules: f.rules, outer: f.outer.rebased(base)}
}

// applyRules returns the rule that leaves an entry out, or else the scope of what is in it.
func (s scope) applyRules(name string, isDir bool) (inner scope, ignoredBy *rule) {
	path := s.dir + name
	own := s.stint.decide(path, isDir)
	if own != nil && !own.negated {
		return s, own
	}
	inRepo := path[len(s.repoDir):]
	// Looking a file up in the index is quicker than matching it, but with no rules git need not be asked.
	noGitRules := s.git == nil && s.ignoredBy == nil
	skipsGitRules := own != nil || s.reincluded || noGitRules
	if !isDir && (skipsGitRules || s.repo.tracks(inRepo)) {
		return s, nil
	}
	by := s.ignoredBy
	if by == nil && !s.reincluded {
		if r := s.git.decide(path, isDir); r != nil && !r.negated {
			by = r
		}
	}
	if !isDir {
		return s, by
	}
	s.dir = path + "/"
	s.ignoredBy = by
	switch {
	case by == nil:
	case own != nil:
		s.ignoredBy = nil
		s.reincluded = true
	case !s.repo.tracks(inRepo) && !s.repo.tracksBelow(inRepo) && !s.stint.reachesInto(path):
		return s, by
	}
	return s, nil
}

// IgnoredBy returns the rule, as FILE:LINE: PATTERN, that keeps the path rel out of dir's snapshot.
func IgnoredBy(dir, rel string) (rule string, ignored bool) {
	ctx := context.Background()
	at, err := realPath(dir)
	if err != nil || !filepath.IsLocal(rel) {
		return "", false
	}
	s, err := openScope(ctx, at)
	if err != nil {
		return "", false
	}
	for name := range strings.SplitSeq(filepath.Clean(rel), "/") {
		if neverShipped(name) {
			return name + " is never shipped", true
		}
		if name == "." || s.load(ctx, at, func(string) bool { return true }) != nil {
			break
		}
		at = filepath.Join(at, name)
		info, err := os.Lstat(at)
		inner, by := s.applyRules(name, err == nil && info.IsDir())
		if by != nil {
			return by.String(), true
		}
		if err != nil || !info.IsDir() {
			break
		}
		s = inner
	}
	return "", false
}

func neverShipped(name string) bool { return name == gitDirName || name == resultsName }

// readText reads a small text file as editors save it. What is missing or not a file is empty.
func readText(path string) (string, error) {
	f, err := openForReading(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ELOOP) {
		return "", nil
	}
	if err != nil {
		return "", fmt.Errorf("reading the ignore rules: %w", err)
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return "", err
	}
	if info.Size() > maxTextFile {
		return "", job.Errorf(job.ErrInvalid, "%s is over the limit of %s: shorten it", path, formatSize(maxTextFile))
	}
	text, err := io.ReadAll(textfile.Decode(f))
	return string(text), err
}

// openForReading does not wait for a writer if the file has become a pipe.
func openForReading(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

func realPath(path string) (string, error) {
	abs, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(abs)
}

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
