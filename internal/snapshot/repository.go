package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/stintml/stint/internal/base/textfile"
)

// repository is what a snapshot needs of git. Outside a repository it has only the user's global ignore rules.
type repository struct {
	top string
	// files is nil outside a repository.
	files      *gitFiles
	ignoreCase bool
	excludes   *ruleFile
	// tracked returns the sorted paths of the index. Listing a large one takes
	// a while, so git is asked only when the answer matters.
	tracked func() []string
	// trackedErr is set if git failed to list them.
	trackedErr error
}

// gitFiles holds the paths of a work tree's index and of its info/exclude.
type gitFiles struct{ index, exclude string }

func findRepository(ctx context.Context, dir string) (*repository, error) {
	for top := dir; ; top = filepath.Dir(top) {
		if files := findGitFiles(ctx, top); files != nil {
			return openRepository(ctx, top, files)
		}
		if top == filepath.Dir(top) {
			return openRepository(ctx, dir, nil)
		}
	}
}

// findGitFiles returns nil unless dir is the top of a work tree.
func findGitFiles(ctx context.Context, dir string) *gitFiles {
	dotGit := filepath.Join(dir, gitDirName)
	usual := &gitFiles{index: filepath.Join(dotGit, "index"), exclude: filepath.Join(dotGit, "info", "exclude")}
	if _, err := os.Lstat(filepath.Join(dotGit, "HEAD")); err == nil {
		return usual
	}
	if info, err := os.Stat(dotGit); err != nil || info.IsDir() {
		return nil
	}
	// In a submodule or a linked work tree, .git is a file that leads elsewhere.
	if out, err := askGit(ctx, dir, "rev-parse", "--git-path", "index", "--git-path", "info/exclude"); err == nil {
		index, exclude, _ := strings.Cut(strings.TrimSuffix(out, "\n"), "\n")
		return &gitFiles{index: resolve(dir, index), exclude: resolve(dir, exclude)}
	}
	// It is still a work tree if git is missing or does not trust its owner, but not if it was copied without its repository.
	if _, err := askGit(ctx, dir, "rev-parse", "--resolve-git-dir", gitDirName); err == nil || errors.Is(err, exec.ErrNotFound) {
		return usual
	}
	return nil
}

func openRepository(ctx context.Context, top string, files *gitFiles) (*repository, error) {
	r := &repository{top: top, files: files}
	r.tracked = sync.OnceValue(func() []string { return r.listTracked(ctx) })
	if files == nil && isEmpty(top) {
		return r, nil
	}
	ruleFiles := []string{r.askConfig(ctx)}
	if files != nil {
		ruleFiles = append(ruleFiles, files.exclude)
	}
	for _, file := range ruleFiles {
		if file == "" {
			continue
		}
		file = resolve(top, file)
		text, err := readText(file)
		if err != nil && !errors.Is(err, fs.ErrPermission) {
			return nil, err
		}
		r.excludes = parseRules(r.excludes, file, "", text, r.ignoreCase)
	}
	return r, nil
}

func isEmpty(dir string) bool {
	f, err := os.Open(dir)
	if err != nil {
		return false
	}
	defer f.Close()
	_, err = f.Readdirnames(1)
	return errors.Is(err, io.EOF)
}

// askConfig sets ignoreCase, and returns the file of the user's global ignore rules.
// Where neither is set, or there is no git to ask, git's defaults hold.
func (r *repository) askConfig(ctx context.Context) (excludesFile string) {
	get := func(kind, key string) string {
		value, _ := askGit(ctx, r.top, "config", "-z", kind, "--get", key)
		return strings.TrimSuffix(value, "\x00")
	}
	set, _ := askGit(ctx, r.top, "config", "--name-only", "--get-regexp", `^core\.(excludesfile|ignorecase)$`)
	r.ignoreCase = strings.Contains(set, "ignorecase") && get("--bool", "core.ignoreCase") == "true"
	if strings.Contains(set, "excludesfile") {
		return get("--path", "core.excludesFile")
	}
	return filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), textfile.ExpandHome("~/.config")), "git", "ignore")
}

func (r *repository) listTracked(ctx context.Context) []string {
	if r.files == nil {
		return nil
	}
	var out string
	out, r.trackedErr = askGit(ctx, r.top, "ls-files", "-z")
	return slices.DeleteFunc(strings.Split(out, "\x00"), func(path string) bool { return path == "" })
}

func (r *repository) tracks(path string) bool {
	_, found := slices.BinarySearch(r.tracked(), path)
	return found
}

func (r *repository) tracksBelow(dir string) bool {
	dir += "/"
	tracked := r.tracked()
	i, _ := slices.BinarySearch(tracked, dir)
	return i < len(tracked) && strings.HasPrefix(tracked[i], dir)
}

// indexStamp changes whenever the index does, since git replaces the file.
func (r *repository) indexStamp() string {
	var st unix.Stat_t
	_ = unix.Stat(r.files.index, &st) // a missing one has a stamp too
	return fmt.Sprint(fileEntry("", &st).stat)
}

func askGit(ctx context.Context, dir string, args ...string) (string, error) {
	return tellGit(ctx, dir, nil, args...)
}

// tellGit is askGit with a standard input.
func tellGit(ctx context.Context, dir string, input io.Reader, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "git", append([]string{"--no-optional-locks", "-C", dir}, args...)...)
	cmd.Stdin = input
	// Inside a git hook these name another repository.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains([]string{"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_CONFIG"}, name)
	})
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && len(exit.Stderr) > 0 {
		reason, _, _ := strings.Cut(string(exit.Stderr), "\n")
		return "", errors.New(reason)
	}
	return string(out), err
}

func resolve(dir, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}
