//go:build e2e

package observe

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stintml/stint"
	"github.com/stintml/stint/backend/local"
	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
)

// newAuthor has a repository that is one commit and one edit past its tag, and the conda environment "vcs" on PATH.
// The home folder is a repository too, and holds stint's state.
func newAuthor(t *testing.T, files map[string]string) (u *harness.User, commit string) {
	u = newUser(t)
	u.StintHome = filepath.Join(u.Home, "state")
	u.OnPath(filepath.Join(harness.Conda("vcs"), "bin"))
	u.Export("STINT_HOME="+u.StintHome, "GIT_AUTHOR_NAME=a", "GIT_AUTHOR_EMAIL=a@example.org", "GIT_COMMITTER_NAME=a", "GIT_COMMITTER_EMAIL=a@example.org")
	t.Cleanup(u.StopLocalJobs)
	for name, text := range files {
		u.Write(name, text)
	}
	u.Write("net/__init__.py", "")
	commit = u.Shell(`git init -q ~ 2>/dev/null; git -C ~ commit -q --allow-empty -m dotfiles
git init -q 2>/dev/null; git add -A; git commit -qm first; git tag -am release v1.2; git commit -q --allow-empty -m second
git remote add origin https://me:private-token@example.org/net.git; echo "EDITED = 1" > net/__init__.py; git rev-parse HEAD`)
	return u, strings.TrimSpace(commit)
}

func TestWandbRecordsTheCommitAndThePatch(t *testing.T) {
	u, commit := newAuthor(t, map[string]string{"train.py": `import wandb
with wandb.init(save_code=True) as run:
    print("recorded", run.settings.git_commit, run.settings.git_remote_url)
`})
	u.Export("WANDB_MODE=offline", "WANDB_ERROR_REPORTING=false")
	u.Contains(u.Stint("run", "--id", "w", "--", "train.py"), "recorded "+commit+" https://example.org/net.git")
	u.Contains(u.Shell("cat stint-out/w/wandb/offline-run-*/files/diff.patch"), "+EDITED = 1")
	u.WantNotStored("private-token")
}

func TestMLflowRecordsTheProjectsCommitOrNone(t *testing.T) {
	u, commit := newAuthor(t, map[string]string{"train.py": `from mlflow.tracking.context.registry import resolve_tags
print("recorded", resolve_tags().get("mlflow.source.git.commit"))
`})
	python := filepath.Join(harness.Conda("observe"), "bin", "python")
	u.Contains(u.Stint("run", "--", python, "train.py"), "recorded "+commit)
	u.Shell("rm -rf .git")
	u.Contains(u.Stint("run", "--", python, "train.py"), "recorded None")
}

var versionedProjects = map[string]string{
	"setuptools_scm": `build-system = {requires = ["setuptools", "setuptools_scm"], build-backend = "setuptools.build_meta"}
project = {name = "net", dynamic = ["version"]}
tool = {setuptools_scm = {}, setuptools = {packages = ["net"]}}
`,
	"hatch-vcs": `build-system = {requires = ["hatchling", "hatch-vcs"], build-backend = "hatchling.build"}
project = {name = "net", dynamic = ["version"]}
tool.hatch.version.source = "vcs"
`,
}

// The job also shows that pip and uv leave an active conda environment alone.
func TestTheVersionIsThatOfTheUsersFolder(t *testing.T) {
	for backend, install := range map[string]string{"setuptools_scm": "uv pip install --offline", "hatch-vcs": "pip install --no-index"} {
		t.Run(backend, func(t *testing.T) {
			u, _ := newAuthor(t, map[string]string{"pyproject.toml": versionedProjects[backend]})
			u.Export("CONDA_PREFIX=" + harness.Conda("vcs"))
			want := u.Shell(`python -c 'import setuptools_scm; print(setuptools_scm.get_version())'`)
			u.Contains(want, "1.3.dev1+g")
			const version = "import importlib.metadata as m; print('installed', m.version('net'))"
			u.Contains(u.Stint("run", "--setup", install+" --no-build-isolation -e .", "--", "python", "-c", version), "installed "+want)
			u.Exec("python", "-I", "-c", version).Exits(1).Prints("PackageNotFoundError")
		})
	}
}

func TestTheVersionOfACheckoutCountsFromItsTag(t *testing.T) {
	u, _ := newAuthor(t, map[string]string{"pyproject.toml": versionedProjects["setuptools_scm"]})
	const version = "import setuptools_scm; print(setuptools_scm.get_version())"
	want := u.Shell(`git commit -qam edit; python -c "$1"`, version)
	u.Contains(u.Stint("run", "--git", "file://"+u.Project, "--", "python", "-c", version), want)
}

func TestTheVersionNeedsNoGitInTheJob(t *testing.T) {
	for name, script := range map[string]string{"tagged": "", "untagged": "git tag -d v1.2"} {
		t.Run(name, func(t *testing.T) {
			u, _ := newAuthor(t, map[string]string{"pyproject.toml": versionedProjects["setuptools_scm"]})
			u.Shell("git commit -qam edit; " + script)
			python := filepath.Join(harness.Conda("vcs"), "bin", "python")
			const version = "import setuptools_scm; print(setuptools_scm.get_version(root='..'))"
			want := u.Shell(`cd net; "$1" -c "$2"`, python, version)
			// stint finds git, and the job's agent does not.
			client := u.Client(local.Backend())
			spec := job.Spec{Workdir: u.Project, Command: job.Args("/bin/sh", "-c", `cd net; "$0" -Bc "$1"`, python, version)}
			submitted, err := client.Submit(t.Context(), spec, stint.SubmitOptions{Environ: []string{"PATH=" + u.Bin, "HOME=" + u.Home}})
			u.Check(err)
			u.AwaitState(submitted.ID(), job.Succeeded)
			u.Contains(u.Stint("logs", submitted.ID()), want)
		})
	}
}
