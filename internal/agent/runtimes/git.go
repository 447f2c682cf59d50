package runtimes

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/base/shell"
	"github.com/stintml/stint/job"
)

// credentialHelper answers git from the environment, with a shell built-in, so
// that the token is in no process's arguments.
const credentialHelper = `!f() { [ "$1" != get ] || printf 'username=%s\npassword=%s\n' "$STINT_GIT_USER" "$STINT_GIT_TOKEN"; }; f`

// versionTools matches the names of the build tools that derive a version from git's tags.
const versionTools = "setuptools[-_]scm|hatch[-_]vcs|versioneer|versioningit|dynamic[-_]versioning|git[-_]versioning|pdm-backend"

// Checkout fills the working directory from the job's git repository, if it names one, and records the commit in the plan.
func Checkout(ctx context.Context, replica *launch.Replica, env map[string]string) error {
	source := replica.Plan.Spec.Git
	if source == nil {
		return nil
	}
	if replica.LookPath(env, "git") == "" {
		return launch.NotFound("cannot fetch the job's repository: git is not installed here. Use an image that has it, or send a folder with --workdir")
	}
	env = maps.Clone(env)
	env["GIT_TERMINAL_PROMPT"] = "0"
	// A job submitted from a git hook inherits these.
	for _, name := range []string{"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"} {
		delete(env, name)
	}
	options, err := gitCredentials(replica, *source, env)
	if err != nil {
		return err
	}
	ref := cmp.Or(source.Ref, "HEAD")
	git := func(what string, args ...string) error {
		return step(ctx, replica, what, launch.Process{Argv: slices.Concat([]string{"git"}, options, args), Env: env})
	}
	for _, args := range checkoutSteps(source.URL, ref) {
		if err := git("fetching "+ref+" from the git repository", args...); err != nil {
			return err
		}
	}
	// A project that takes its version from git needs the tags and the way to them. The search fails if it finds nothing.
	_, err = os.Stat(replica.Abs(".git/shallow"))
	if err == nil && git("searching the repository", "grep", "--quiet", "--extended-regexp", versionTools, "--", "*pyproject.toml", "*setup.py") == nil {
		if err := git("fetching the repository's history", "fetch", "--quiet", "--unshallow", "--tags", "--", "origin", ref); err != nil {
			return err
		}
	}
	commit, err := output(ctx, replica, "naming the commit that was fetched", env, "git", "rev-parse", "HEAD")
	if err != nil {
		return err
	}
	replica.Plan.Code.Commit = strings.TrimSpace(string(commit))
	if _, err := os.Stat(replica.Abs(".gitmodules")); err == nil {
		return git("fetching the repository's submodules", "submodule", "--quiet", "update", "--init", "--recursive")
	}
	return nil
}

// checkoutSteps does not clone, since the folder may already hold inputs.
func checkoutSteps(remote, ref string) [][]string {
	steps := [][]string{{"init", "--quiet"}, {"remote", "add", "--", "origin", remote}}
	if strings.Trim(ref, "0123456789abcdefABCDEF") == "" {
		// Servers give out a commit only by its whole name, and some not even then.
		return append(steps, []string{"fetch", "--quiet", "--tags", "origin"},
			[]string{"-c", "advice.detachedHead=false", "checkout", "--quiet", ref, "--"})
	}
	return append(steps, []string{"fetch", "--quiet", "--depth=1", "--", "origin", ref},
		[]string{"checkout", "--quiet", "--detach", "FETCH_HEAD"})
}

// gitCredentials puts the repository's secret in env, and returns the options that have git use it.
func gitCredentials(replica *launch.Replica, source job.Git, env map[string]string) ([]string, error) {
	if source.Secret == "" {
		return nil, nil
	}
	secret := strings.TrimSpace(cmp.Or(replica.Secrets[source.Secret], env[source.Secret]))
	if secret == "" {
		return nil, fmt.Errorf("the git secret %s is empty: set it where you submit the job", source.Secret)
	}
	if strings.HasPrefix(secret, "-----BEGIN ") {
		key, err := replica.WriteTemp("git/key", []byte(strings.ReplaceAll(secret, "\r\n", "\n")+"\n"), 0o600)
		env["GIT_SSH_COMMAND"] = cmp.Or(env["GIT_SSH_COMMAND"], "ssh") + " -i " + shell.Quote(key) +
			" -o IdentitiesOnly=yes -o BatchMode=yes -o StrictHostKeyChecking=accept-new"
		return nil, err
	}
	remote, err := url.Parse(source.URL)
	if err != nil || !slices.Contains([]string{"http", "https"}, remote.Scheme) {
		return nil, fmt.Errorf("the git secret %s holds a token, which needs an https:// URL; for SSH it must hold a private key", source.Secret)
	}
	user, token, ok := strings.Cut(secret, ":")
	if !ok {
		user = cmp.Or(remote.User.Username(), "x-access-token")
		token = secret
	}
	env["STINT_GIT_USER"] = user
	env["STINT_GIT_TOKEN"] = token
	// No other helper may store the token, and no submodule's host may receive it.
	scope := "credential." + remote.Scheme + "://" + remote.Host + ".helper="
	return []string{"-c", "credential.helper=", "-c", scope + credentialHelper}, nil
}
