package snapshot

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

const (
	// usualCommits travel whatever the tags are. Most projects have fewer, and so get their whole history.
	usualCommits = 1000
	// maxCommits is how far back the nearest version tag may be, or the first commit if there is no such tag.
	maxCommits = 10_000
)

// commit is a commit's ID, followed by those of its parents.
type commit []string

// chooseHistory adds the commits and tags that `git describe` needs, and HEAD.
func (c *checkout) chooseHistory(ctx context.Context, s *selection) error {
	commits, err := c.listCommits(ctx, usualCommits+1, c.commit)
	if err != nil {
		return err
	}
	describable := true
	if len(commits) > usualCommits {
		if commits, describable, err = c.backToVersionTag(ctx); err != nil {
			return err
		}
	}
	// Marking a commit as shallow hides all its parents. So the mark goes on the parents that were not chosen.
	chosen := map[string]bool{}
	for _, commit := range commits {
		chosen[commit[0]] = true
	}
	shallow := slices.DeleteFunc(strings.Fields(c.shallow), func(id string) bool { return !chosen[id] })
	for _, commit := range commits {
		s.objects = append(s.objects, commit[0])
		for _, parent := range commit[1:] {
			if !chosen[parent] {
				chosen[parent] = true
				shallow = append(shallow, parent)
				s.objects = append(s.objects, parent)
			}
		}
	}
	if len(shallow) > 0 {
		s.files["shallow"] = []byte(strings.Join(shallow, "\n") + "\n")
	}
	refs := map[string]string{}
	s.files["HEAD"] = []byte(c.commit + "\n")
	if c.branch != "HEAD" {
		s.files["HEAD"] = []byte("ref: " + c.branch + "\n")
		refs[c.branch] = c.commit
	}
	// With part of the way to a tag missing, git would give a wrong distance.
	if describable {
		if err := c.chooseTags(ctx, s, chosen, refs); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(refs)) {
		s.files["packed-refs"] = fmt.Appendf(s.files["packed-refs"], "%s %s\n", refs[name], name)
	}
	return nil
}

// listCommits returns the newest commits that the arguments of `git rev-list` select.
func (c *checkout) listCommits(ctx context.Context, limit int, args ...string) (commits []commit, err error) {
	out, err := askGit(ctx, c.top, slices.Concat([]string{"--no-replace-objects", "rev-list", "--parents", "--max-count=" + strconv.Itoa(limit)}, args, []string{"--"})...)
	for _, line := range records(out, '\n') {
		commits = append(commits, strings.Fields(line))
	}
	return commits, err
}

// backToVersionTag chooses from a long history. If the tag is too far back, it returns the usual commits and false.
func (c *checkout) backToVersionTag(ctx context.Context) (_ []commit, reached bool, err error) {
	all, err := c.listCommits(ctx, maxCommits+1, c.commit)
	if err != nil {
		return nil, false, err
	}
	since := all
	if tag := c.versionTag(ctx); tag != "" {
		if since, err = c.listCommits(ctx, maxCommits+1, c.commit, "^refs/tags/"+tag); err != nil {
			return nil, false, err
		}
	}
	// A branch that was merged since the tag may have begun before it. git must see that the tag leads to where it began.
	needed := map[string]bool{}
	for _, commit := range since {
		for _, id := range commit {
			needed[id] = true
		}
	}
	for i, commit := range all[:min(len(all), maxCommits)] {
		delete(needed, commit[0])
		if len(needed) == 0 && i+1 >= usualCommits {
			return all[:i+1], true, nil
		}
	}
	return all[:usualCommits], false, nil
}

// versionTag returns the nearest tag that is named like 1.2, or else the nearest with a digit, or "".
func (c *checkout) versionTag(ctx context.Context) string {
	for _, pattern := range []string{"*[0-9]*.*[0-9]*", "*[0-9]*"} {
		if tag, err := askGit(ctx, c.top, "describe", "--tags", "--abbrev=0", "--match", pattern, c.commit); err == nil {
			return strings.TrimSpace(tag)
		}
	}
	return ""
}

// chooseTags adds to refs the tags of the chosen commits.
func (c *checkout) chooseTags(ctx context.Context, s *selection, chosen map[string]bool, refs map[string]string) error {
	out, err := askGit(ctx, c.top, "for-each-ref", "--format=%(refname) %(objectname) %(object)", "refs/tags")
	for _, line := range records(out, '\n') {
		// Only an annotated tag has the third field.
		fields := strings.Split(line, " ")
		switch {
		case len(fields) != 3:
		case chosen[fields[1]]:
			refs[fields[0]] = fields[1]
		case chosen[fields[2]]:
			refs[fields[0]] = fields[1]
			s.objects = append(s.objects, fields[1])
		}
	}
	return err
}
