//go:build e2e

package projects

import (
	"os"
	"testing"
)

// The tests here are of the layers above an environment's third-party packages.

func TestAJobFromInsideAWorkspaceOnSlurm(t *testing.T) {
	t.Parallel()
	b := bareOnSlurm(t, "workspace")
	b.online("uv lock")
	b.Write(".gitignore", "uv.lock\n")
	b.builds("../../uv.lock", append([]string{"--workdir", "packages/wordsplit"}, listsPackages...)...).Prints("installed: inflection wordsplit.")

	b.Write("scripts/notes.txt", "")
	b.builds("../uv.lock", "--workdir", "scripts", "--", "uv", "run", "wordstats", "cats").Prints("one words: cat", "1 file")
	b.edit("src/wordstats/cli.py", " words: ", " in all: ")
	b.reuses("--workdir", "scripts", "--", "wordstats", "cats").Prints("one in all: cat")
}

func TestWhatAJobInstallsReachesNoOtherLocally(t *testing.T) {
	t.Parallel()
	b := bareLocally(t, "script")
	versions := []string{"--deps", "count.py", "--", "python", "-c", "import humanize; print('humanize', humanize.__version__)"}
	b.builds("count.py", append([]string{"--setup", "pip install humanize==4.0.0 setuptools==75.1.0"}, versions...)...).Prints("humanize 4.0.0")
	b.reuses(versions...).Omits("humanize 4.0.0")

	// A module of the site's brings a Python of its own.
	b.reuses(append([]string{"--setup", "export PATH=/usr/bin:$PATH"}, versions...)...).Prints("humanize 4.")
}

func TestCompiledCodeAndVersionsFollowTheSnapshotLocally(t *testing.T) {
	t.Parallel()
	b := bareLocally(t, "extension")
	moved := b.Project + " isn't plain"
	b.Check(os.Rename(b.Project, moved))
	b.Project = moved
	const commit = "git add -A && git -c user.name=test -c user.email=test@example.org commit --quiet -m change"
	b.Shell(commit + " && git tag v1.2")
	wantUnchanged := b.watchFolder()
	b.builds("pyproject.toml", "--", "kernels").Prints("tiles of 16 in version 1.2\n")
	b.Equal(b.pulled(b.lastJob(), "*"), "[]")
	wantUnchanged()

	b.edit("kernels/__init__.py", "tiles of", "blocks of")
	b.Shell(commit)
	b.try("--", "kernels").Exits(0).Omits(building).Prints("blocks of 16 in version 1.3.dev1")
	b.try("--", "sh", "-c", `test -z "$(git status --porcelain)"`).Exits(0)
	b.edit("kernels/tiles.c", "16", "32")
	b.try("--", "kernels").Exits(0).Omits(building).Prints("blocks of 32")
}

func TestALockGoesOnTopOfAnEnvironmentWithPyTorchLocally(t *testing.T) {
	t.Parallel()
	b := bareLocally(t, "pyproject")
	b.edit("pyproject.toml", `"humanize>=4.9"`, `"humanize>=4.9", "torch"`)
	b.online("uv lock")
	// accelerate is a command of the conda environment, and must find the project's packages.
	b.builds("uv.lock", "--conda", prefix, "--", "sh", "-c", `python -m epochs && head -2 "$(command -v accelerate)" | grep "$VIRTUAL_ENV"`).Prints("the 3rd epoch")
	b.Equal(b.mirror.Requests(`/(torch|triton|nvidia|cuda|sympy)[-_][^/]*$`), "[]")
}

func TestARetryKeepsTheVersionsOfItsSubmitLocally(t *testing.T) {
	t.Parallel()
	b := bareLocally(t, "requirements")
	const script = `python report.py; sed -i s/4.9.0/4.10.0/ constraints.txt; [ "$STINT_ATTEMPT" = 2 ]`
	b.builds("requirements.txt", "--retries", "1", "--set", "retry.backoff=1ms", "--", "sh", "-c", script).Omits("4.10.0")
}

func TestCallsThatStintCouldNotReadGetWhatTheyAskForLocally(t *testing.T) {
	t.Parallel()
	b := bareLocally(t, "pyproject")
	b.Write("pyproject.toml", b.Read("pyproject.toml")+`
[project.optional-dependencies]
old = ["humanize==4.9.0"]
new = ["humanize==4.10.0"]

[tool.uv]
conflicts = [[{ extra = "old" }, { extra = "new" }]]
`)
	b.Write("other/pyproject.toml", "[project]\nname = \"other\"\nversion = \"1\"\ndependencies = [\"humanize==4.8.0\"]\n")
	b.Write("show.py", "import humanize; print('humanize', humanize.__version__)\n")
	b.Write("all.sh", `set -e
rm -rf .venv
uv venv
uv sync --extra old
. .venv/bin/activate
pip freeze
pip install --offline humanize
pip install humanize==4.7.0
uv run --quiet --extra old show.py | sed s/^/restored:/
for extra in old new old; do uv run --quiet --extra $extra show.py; done
cd other
uv run --quiet python ../show.py
`)
	b.online("uv lock")
	b.flags = nil
	b.builds("uv.lock", "--", "bash", "all.sh").Prints("humanize==4.9.0", "restored:humanize 4.9.0", "built without --extra=new", "humanize 4.10.0\nhumanize 4.9.0\nhumanize 4.8.0\n")
}

func TestAJobCannotPatchASharedPackageOnSlurm(t *testing.T) {
	t.Parallel()
	b := bareOnSlurm(t, "script")
	b.try("--deps", "count.py", "--", "python", "-c", "import humanize; open(humanize.__file__, 'a')").Exits(1).Prints("Permission denied")
}

func TestASetupScriptComesFromTheSnapshotLocally(t *testing.T) {
	t.Parallel()
	b := bareLocally(t, "requirements")
	b.Write("requirements.txt", "-e .\n")
	b.Write("setup.py", "from setuptools import setup\nsetup(name='tools', packages=[], scripts=['tools/go'])\n")
	b.Write("tools/go", "#!/usr/bin/env python\nprint('first')\n")
	b.builds("requirements.txt", "--", "go").Prints("first")
	b.edit("tools/go", "first", "second")
	b.reuses("--", "go").Prints("second")
}

func TestAnotherPixiEnvironmentIsInstalledByPixiLocally(t *testing.T) {
	t.Parallel()
	b := bareLocally(t, "script")
	b.Write("pixi.toml", `[workspace]
channels = ["conda-forge"]
platforms = ["linux-64"]

[dependencies]
tzdata = "*"

[feature.zip.dependencies]
libzlib = "*"

[environments]
zip = ["zip"]
`)
	b.Write("both.sh", "set -e\npixi run true\neval \"$(pixi shell-hook -e zip)\"\nls \"$CONDA_PREFIX/lib\"\ntest -L .pixi/envs/default\n")
	b.online("pixi lock")
	b.flags = nil
	b.builds("pixi.lock", "--", "bash", "both.sh").Prints("built without --environment=zip", "libz.so")
}
