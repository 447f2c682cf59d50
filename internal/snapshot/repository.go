package snapshot

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/textfile"
)

// repository is what a snapshot needs of git, read from git's own files.
// Outside a repository it has only the user's global ignore rules.
type repository struct {
	top string
	// gitDir and commonDir differ in a linked work tree.
	gitDir, commonDir string
	ignoreCase        bool
	excludes          *ruleFile
	// tracked is sorted.
	tracked []string
	// indexSum changes whenever the index does.
	indexSum string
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
	if gitDir != "" {
		r.commonDir = resolve(gitDir, readLine(filepath.Join(gitDir, "commondir")))
	}
	config := loadConfig(r.gitDir, r.commonDir)
	r.ignoreCase = config.isTrue("core.ignorecase")
	global, set := config["core.excludesfile"]
	if !set {
		global = userConfigPath("ignore")
	}
	files := []string{global}
	if gitDir != "" {
		files = append(files, filepath.Join(r.commonDir, "info", "exclude"))
	}
	for _, file := range files {
		if file == "" {
			continue
		}
		file = textfile.Resolve(top, file)
		text, err := readText(file)
		if err != nil && !errors.Is(err, fs.ErrPermission) {
			return nil, err
		}
		r.excludes = parseRules(r.excludes, file, "", text, r.ignoreCase)
	}
	if gitDir == "" {
		return r, nil
	}
	return r, r.readIndex(ctx, config["extensions.objectformat"] == "sha256")
}

func (r *repository) readIndex(ctx context.Context, sha256 bool) error {
	data, err := os.ReadFile(filepath.Join(r.gitDir, "index"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		hashSize := 20
		if sha256 {
			hashSize = 32
		}
		r.indexSum = fmt.Sprint(len(data), checksum(data))
		if r.tracked, err = parseIndex(data, hashSize); err == nil {
			return nil
		}
	}
	out, gitErr := r.git(ctx, r.top, "ls-files", "-z")
	if gitErr != nil {
		return fmt.Errorf("cannot tell which files git tracks in %s: %w, and `git ls-files` failed: %w", r.top, err, gitErr)
	}
	r.tracked = strings.Split(strings.TrimSuffix(out, "\x00"), "\x00")
	return nil
}

func (r *repository) tracks(path string) bool {
	_, found := slices.BinarySearch(r.tracked, path)
	return found
}

func (r *repository) tracksBelow(dir string) bool {
	dir += "/"
	i, _ := slices.BinarySearch(r.tracked, dir)
	return i < len(r.tracked) && strings.HasPrefix(r.tracked[i], dir)
}

// commit returns what HEAD names, or "" if there is no commit yet.
func (r *repository) commit(ctx context.Context) string {
	if r.gitDir == "" {
		return ""
	}
	head := readLine(filepath.Join(r.gitDir, "HEAD"))
	if ref, ok := strings.CutPrefix(head, "ref: "); ok {
		head = cmp.Or(readLine(filepath.Join(r.commonDir, ref)), r.packedRef(ref))
	}
	if _, err := hex.DecodeString(head); err == nil && head != "" {
		return head
	}
	// References may also be symbolic, or kept in a reftable.
	out, _ := r.git(ctx, r.top, "rev-parse", "--quiet", "--verify", "HEAD")
	return strings.TrimSpace(out)
}

func (r *repository) packedRef(ref string) string {
	data, _ := os.ReadFile(filepath.Join(r.commonDir, "packed-refs"))
	before, _, found := bytes.Cut(data, []byte(" "+ref+"\n"))
	if !found {
		return ""
	}
	return string(before[bytes.LastIndexByte(before, '\n')+1:])
}

// dirty asks git, which alone knows its filters, whether dir differs from HEAD.
func (r *repository) dirty(ctx context.Context, dir string) (bool, error) {
	out, err := r.git(ctx, dir, "status", "--porcelain", "--untracked-files=normal", "--", ".")
	return out != "", err
}

func (r *repository) git(ctx context.Context, dir string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "git", append([]string{"--no-optional-locks", "-C", dir}, args...)...)
	// Inside a git hook these name another repository.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return name == "GIT_DIR" || name == "GIT_WORK_TREE" || name == "GIT_INDEX_FILE" || name == "GIT_COMMON_DIR"
	})
	out, err := cmd.Output()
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
