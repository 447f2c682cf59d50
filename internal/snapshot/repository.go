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
	top, gitDir string
	ignoreCase  bool
	excludes    *ruleFile
	// tracked returns the sorted paths of the index. Listing a large one takes
	// a while, so git is asked only when the answer matters.
	tracked func() []string
	// trackedErr is set if git was asked that and could not say.
	trackedErr error
}

func findRepository(ctx context.Context, dir string) (*repository, error) {
	for top := dir; ; top = filepath.Dir(top) {
		if gitDir := gitDirOf(top); gitDir != "" {
			return openRepository(ctx, top, gitDir)
		}
		if top == filepath.Dir(top) {
			return openRepository(ctx, dir, "")
		}
	}
}

// gitDirOf returns the git folder of the work tree whose top is dir, or "".
func gitDirOf(dir string) string {
	gitDir := filepath.Join(dir, gitDirName)
	if target, ok := strings.CutPrefix(readLine(gitDir), "gitdir: "); ok {
		gitDir = resolve(dir, target)
	}
	if _, err := os.Lstat(filepath.Join(gitDir, "HEAD")); err != nil {
		return ""
	}
	return gitDir
}

func openRepository(ctx context.Context, top, gitDir string) (*repository, error) {
	r := &repository{top: top, gitDir: gitDir}
	r.tracked = sync.OnceValue(func() []string { return r.listTracked(ctx) })
	if gitDir == "" && isEmpty(top) {
		return r, nil
	}
	files := []string{r.readConfig(ctx)}
	if gitDir != "" {
		// A linked work tree shares this file with the main one.
		commonDir := resolve(gitDir, readLine(filepath.Join(gitDir, "commondir")))
		files = append(files, filepath.Join(commonDir, "info", "exclude"))
	}
	for _, file := range files {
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

// readConfig sets ignoreCase, and returns the file of the user's global ignore rules.
// Where neither is set, or there is no git to ask, git's defaults hold.
func (r *repository) readConfig(ctx context.Context) (excludesFile string) {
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
	if r.gitDir == "" {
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

// commit returns what HEAD names, or "" if there is no commit yet or no git.
func (r *repository) commit(ctx context.Context) string {
	if r.gitDir == "" {
		return ""
	}
	out, _ := askGit(ctx, r.top, "rev-parse", "--quiet", "--verify", "HEAD")
	return strings.TrimSpace(out)
}

// indexStamp changes whenever the index does, since git replaces the file.
func (r *repository) indexStamp() string {
	var st unix.Stat_t
	_ = unix.Stat(filepath.Join(r.gitDir, "index"), &st) // a missing one has a stamp too
	return fmt.Sprint(fileEntry("", &st).stat)
}

// dirty reports whether dir differs from HEAD.
func dirty(ctx context.Context, dir string) (bool, error) {
	out, err := askGit(ctx, dir, "status", "--porcelain", "--untracked-files=normal", "--", ".")
	return out != "", err
}

func askGit(ctx context.Context, dir string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "git", append([]string{"--no-optional-locks", "-C", dir}, args...)...)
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

// readLine returns the text of a one-line file, or "" if it cannot be read.
func readLine(path string) string {
	text, _ := readText(path)
	return strings.TrimSpace(text)
}

func resolve(dir, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}
