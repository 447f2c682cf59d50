package snapshot

import (
	"context"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// versionsByGit reports whether a Python project in the snapshot takes its version from setuptools_scm, with the usual `git describe`.
func (s *Snapshot) versionsByGit() bool {
	return slices.ContainsFunc(s.entries, func(e entry) bool {
		if name := path.Base(e.path); name != "pyproject.toml" && name != "setup.py" {
			return false
		}
		text, _ := readText(filepath.Join(s.root, e.path)) // the build will report a file that cannot be read
		text = strings.ReplaceAll(text, "-", "_")
		usesIt := strings.Contains(text, "setuptools_scm") || strings.Contains(text, "hatch_vcs")
		return usesIt && !strings.Contains(text, "describe_command")
	})
}

// archival returns the file that `git archive` would leave for setuptools_scm, which shows nine digits of a commit.
func (c *checkout) archival(ctx context.Context) ([]byte, error) {
	description, err := askGit(ctx, c.top, "describe", "--tags", "--long", "--abbrev=9", "--match", "*[0-9]*", c.commit)
	if err != nil {
		// With no tag, setuptools_scm counts the commits from version 0.0.
		count, err := askGit(ctx, c.top, "rev-list", "--count", c.commit, "--")
		if err != nil {
			return nil, err
		}
		description = fmt.Sprintf("0.0-%s-g%.9s", strings.TrimSpace(count), c.commit)
	}
	return fmt.Appendf(nil, "node: %s\ndescribe-name: %s\n", c.commit, strings.TrimSpace(description)), nil
}
