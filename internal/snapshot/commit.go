package snapshot

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// checkout is a folder's place in a repository that has a commit. It holds what is quick to ask of git.
type checkout struct {
	*repository
	commit string
	// branch is HEAD's whole reference name, or "HEAD" if it is detached.
	branch string
	// prefix is the folder's path from the top. It has a final slash unless it is empty.
	prefix string
	// shallow lists the commits whose parents the repository lacks.
	shallow string
	// tags changes whenever a tag does.
	tags string
	// settings is what `git config -z` prints of copiedSettings.
	settings string
}

// copiedSettings are those that the job's repository takes from the user's.
const copiedSettings = `^(remote\..*\.url|core\.(abbrev|autocrlf|filemode|symlinks))$`

// findCheckout returns nil if there is no commit yet, no git, or no repository that dir belongs to.
func findCheckout(ctx context.Context, repo *repository, dir string) *checkout {
	if repo.files == nil {
		return nil
	}
	c := &checkout{repository: repo}
	if dir != repo.top {
		c.prefix = strings.TrimPrefix(dir[len(repo.top):], "/") + "/"
	}
	if c.isInDotfiles() {
		return nil
	}
	var asking sync.WaitGroup
	defer asking.Wait()
	asking.Go(func() {
		c.settings, _ = askGit(ctx, repo.top, "config", "-z", "--get-regexp", copiedSettings) // it fails if none is set
	})
	// One process prints the commit, a path, the tags' IDs, the branch, and the tags' names.
	out, err := askGit(ctx, repo.top, "rev-parse", "HEAD", "--git-path", "shallow", "--tags", "--symbolic-full-name", "HEAD", "--symbolic", "--tags")
	lines := records(out, '\n')
	if err != nil || len(lines) < 3 {
		return nil
	}
	c.commit = lines[0]
	shallow, _ := os.ReadFile(resolve(repo.top, lines[1])) // most repositories have none
	c.shallow = string(shallow)
	c.branch = lines[2+(len(lines)-3)/2]
	c.tags = strings.Join(lines[2:], " ")
	return c
}

// isInDotfiles reports whether the repository is that of the home folder, and tracks nothing of the project below it.
func (c *checkout) isInDotfiles() bool {
	home, err := filepath.EvalSymlinks(os.Getenv("HOME"))
	return c.prefix != "" && err == nil && home == c.top && !c.tracksBelow(strings.TrimSuffix(c.prefix, "/"))
}

// changes returns the records of `git status --porcelain=v2` for the folder.
func (c *checkout) changes(ctx context.Context) ([]string, error) {
	out, err := askGit(ctx, filepath.Join(c.top, c.prefix), "status", "--porcelain=v2", "-z", "--no-renames", "--untracked-files=normal", "--", ".")
	// The user's settings may ask for headers.
	return slices.DeleteFunc(records(out, 0), func(record string) bool { return record[0] == '#' }), err
}

func records(text string, end rune) []string {
	return slices.DeleteFunc(strings.Split(text, string(end)), func(record string) bool { return record == "" })
}

// CommitOf returns the git commit of a folder, or "" if it has none, and whether the folder differs from it.
func CommitOf(ctx context.Context, dir string) (commit string, dirty bool) {
	dir, err := realPath(dir)
	if err != nil {
		return "", false
	}
	scope, err := openScope(ctx, dir)
	if err != nil {
		return "", false
	}
	c := findCheckout(ctx, scope.repo, dir)
	if c == nil {
		return "", false
	}
	changes, err := c.changes(ctx)
	return c.commit, len(changes) > 0 || err != nil
}

// gitAnswers is what takes git a while to work out, and so is cached.
type gitAnswers struct {
	// state identifies the content, index, commit, tags and settings that the rest is true of.
	state [sha256.Size]byte
	// repository is the digest of the repository's bundle.
	repository [sha256.Size]byte
	dirty      bool
}

// describeCommit sets Commit, Dirty and Repository. It asks git for more than the commit only if something has changed since known was saved.
func (s *Snapshot) describeCommit(ctx context.Context, top *folder, exclude map[string]bool, known gitAnswers) gitAnswers {
	if top.scope.repo == nil {
		return gitAnswers{}
	}
	c := findCheckout(ctx, top.scope.repo, s.root)
	if c == nil {
		return gitAnswers{}
	}
	s.Commit = c.commit
	repo := &Repository{Prefix: c.prefix, snapshot: s, checkout: c, tree: top, exclude: exclude}
	content := s.Digest
	if inner := s.opts.Inner; inner != nil && inner.Repository != nil && inner.Repository.checkout.top == c.top {
		repo.inner = inner.Repository
		content += inner.Digest
	}
	state := sha256.Sum256(fmt.Appendf(nil, "%q", []string{content, c.indexStamp(), c.commit, c.branch, c.prefix, c.shallow, c.tags, c.settings}))
	answers := known
	if state != known.state {
		var err error
		repo.selected, s.Dirty, err = repo.choose(ctx)
		if err != nil {
			s.Warnings = append(s.Warnings, fmt.Sprintf("git will not work in the job, though STINT_GIT_COMMIT is set: %v", err))
			return gitAnswers{}
		}
		answers = gitAnswers{state: state, repository: repo.selected.digest(), dirty: s.Dirty}
	}
	s.Dirty = answers.dirty
	repo.Digest = fmt.Sprintf("%x", answers.repository)
	s.Repository = repo
	return answers
}
