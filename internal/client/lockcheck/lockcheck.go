// Package lockcheck asks the submitter's own uv or pixi whether a lock can be used, so that a job
// that could only fail is refused before it waits for a node.
package lockcheck

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stintml/stint/internal/process/isolate"
	"github.com/stintml/stint/internal/specfile/depsfile"
	"github.com/stintml/stint/job"
)

// patience is how long a tool may take. Only a lock that is out of date makes it use the network.
const patience = 30 * time.Second

// tool is how to ask one program.
type tool struct {
	name string
	// check fails, saying one of stale, if the lock does not match its project.
	check, stale []string
	// relock is the command that brings the lock up to date.
	relock string
	// tryOn returns the arguments that fail, saying one of unfit, if the lock cannot be installed on one of the platforms.
	tryOn            func(platform string) []string
	platforms, unfit []string
}

var tools = map[job.DepsKind]tool{
	job.UVLock: {
		name: "uv", check: []string{"lock", "--check", "--no-build"}, stale: []string{"needs to be updated", "No solution found when resolving dependencies"}, relock: "uv lock",
		tryOn: func(platform string) []string {
			return []string{"sync", "--frozen", "--dry-run", "--no-install-local", "--python-platform=" + platform}
		},
		platforms: []string{"x86_64-manylinux_2_40", "aarch64-manylinux_2_40"},
		unfit:     []string{"only has wheels for the following platform", "lockfile's supported environments", "is not defined in", "are incompatible with the"},
	},
	job.PixiLock: {
		name: "pixi", check: []string{"list", "--locked", "--no-install"}, stale: []string{"not up-to-date"}, relock: "pixi lock",
		tryOn: func(platform string) []string {
			return []string{"list", "--frozen", "--no-install", "--platform=" + platform}
		},
		platforms: []string{"linux-64", "linux-aarch64"},
		unfit:     []string{"No packages found", "does not support", "unknown environment"},
	},
}

// Lock is a lock file and the project around it.
type Lock struct {
	Deps *job.Dependencies
	// Folder holds the Files that Deps.Digest covers.
	Folder string
	Files  []string
	// ForLinux also checks that it can be installed there.
	ForLinux bool
	// Environ is the submitter's environment.
	Environ []string
	// CacheDir remembers the locks that have passed.
	CacheDir string
}

// Check refuses a lock in the tool's own words. It reports whether the lock is known to be up to date.
// That is left for the node to find out if the tool is not here, or cannot tell without the project's code.
func (l Lock) Check(ctx context.Context) (upToDate bool, err error) {
	t, isLock := tools[l.Deps.Kind]
	if !isLock {
		return false, nil
	}
	passed := filepath.Join(l.CacheDir, l.key())
	if _, err := os.Stat(passed); err == nil {
		return true, nil
	}
	if _, err := exec.LookPath(t.name); err != nil {
		return l.Deps.Checked, nil //nolint:nilerr // the node checks it
	}
	// The tools may write beside the lock, so they get a copy.
	dir, err := os.MkdirTemp("", "stint-lock-")
	if err != nil {
		return false, err
	}
	defer os.RemoveAll(dir)
	if err := l.copyTo(ctx, dir); err != nil {
		return false, err
	}
	checked := false
	if !l.Deps.Checked {
		var words string
		if words, checked = l.ask(ctx, dir, t.name, t.check); mentions(words, t.stale) {
			return false, job.Errorf(job.ErrInvalid, "%s is out of date, so run `%s`; %s says: %s", depsfile.Name(l.Deps), t.relock, t.name, words)
		}
	}
	if words := l.whyUnfit(ctx, dir, t); words != "" {
		return false, job.Errorf(job.ErrInvalid, "%s cannot be installed for this job on Linux; %s says: %s", depsfile.Name(l.Deps), t.name, words)
	}
	if checked && os.MkdirAll(l.CacheDir, 0o700) == nil {
		_ = os.WriteFile(passed, nil, 0o600) // without it, the next submit asks again
	}
	return checked || l.Deps.Checked, ctx.Err()
}

func (l Lock) key() string {
	forLinux := strconv.FormatBool(l.ForLinux)
	return fmt.Sprintf("%x", sha256.Sum256([]byte(l.Deps.Digest+forLinux+strings.Join(l.Deps.Selection, " "))))
}

// whyUnfit returns the tool's words for the first platform, if the lock suits none. The node's is not known here.
func (l Lock) whyUnfit(ctx context.Context, dir string, t tool) (first string) {
	if !l.ForLinux {
		return ""
	}
	for _, platform := range t.platforms {
		words, _ := l.ask(ctx, dir, t.name, append(t.tryOn(platform), l.Deps.Selection...))
		if !mentions(words, t.unfit) {
			return ""
		}
		first = cmp.Or(first, words)
	}
	return first
}

// copyTo leaves out setup.py, which would give wrong answers apart from the code that it reads.
func (l Lock) copyTo(ctx context.Context, dir string) error {
	for _, name := range l.Files {
		if filepath.Base(name) == "setup.py" {
			continue
		}
		dest := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(dest), 0o700), isolate.Copy(ctx, filepath.Join(l.Folder, name), dest)); err != nil {
			return err
		}
	}
	return nil
}

// ask runs a tool in the copy, and returns the error that it reported.
func (l Lock) ask(ctx context.Context, dir, program string, args []string) (words string, succeeded bool) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = filepath.Join(dir, depsfile.Dir(l.Deps))
	cmd.WaitDelay = time.Second
	// These would lead the tool to the user's own project, or conflict with its flags.
	cmd.Env = slices.DeleteFunc(slices.Clone(l.Environ), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains([]string{"UV_PROJECT", "UV_WORKING_DIR", "UV_FROZEN", "UV_LOCKED", "PIXI_PROJECT_MANIFEST", "PIXI_FROZEN", "PIXI_LOCKED"}, name)
	})
	cmd.Env = append(cmd.Env, "NO_COLOR=1", "UV_PYTHON_DOWNLOADS=never", "UV_PROJECT_ENVIRONMENT="+filepath.Join(dir, ".venv"))
	var stderr strings.Builder
	cmd.Stderr = &stderr
	err := cmd.Run()
	return strings.ReplaceAll(depsfile.Condense(stderr.String()), dir, l.Folder), err == nil
}

func mentions(words string, phrases []string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(words, phrase) })
}
