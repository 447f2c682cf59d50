//go:build e2e

package projects

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/cluster"
	"github.com/stintml/stint/test/harness/mirror"
)

// everywhere holds what must work on every remote target, and the project that each needs.
var everywhere = []struct {
	name, project string
	test          func(*bare)
}{
	{"uv", "workspace", uvWorkspace},
	{"pixi", "pixi", pixiProject},
	{"requirements", "requirements", requirementsFile},
	{"pyproject", "pyproject", pyprojectAlone},
	{"script", "script", scriptWithABlock},
	{"private", "pyproject", privateIndex},
}

func TestEnvironmentsOnSlurm(t *testing.T) { testEnvironments(t, bareOnSlurm) }

func TestEnvironmentsOnKubernetes(t *testing.T) { testEnvironments(t, bareOnKubernetes) }

func testEnvironments(t *testing.T, newTarget func(*testing.T, string) *bare) {
	t.Parallel()
	for _, kind := range everywhere {
		t.Run(kind.name, func(t *testing.T) {
			t.Parallel()
			kind.test(newTarget(t, kind.project))
		})
	}
}

// The other Slurm tests prove nothing unless this holds.
func TestTheSiteIsBareOnSlurm(t *testing.T) {
	t.Parallel()
	b := bareOnSlurm(t, "script")
	login := func(script string) harness.Result {
		return b.Exec("ssh", "-F", filepath.Join(slurmDir(t), "ssh", "config"), "login", script)
	}
	b.Equal(login("bash -lc 'command -v uv pixi; ls .local/bin .pixi/bin'").Stdout, "")
	login("python3 -c 'import humanize'").Exits(1).Prints("No module named 'humanize'")
	login("srun ip route show default").Exits(0).Omits("default")
	b.Try("run", "--deps", "none", "--", "python3", "count.py").Exits(1).Prints("No module named 'humanize'", "--deps")
}

// listsPackages prints the names of the installed packages.
var listsPackages = []string{"--", "python", "-c", `
import importlib.metadata
print("installed:", *sorted({d.name.lower() for d in importlib.metadata.distributions()} - {"pip", "setuptools", "wheel", "packaging"}), end=".\n")`}

func uvWorkspace(b *bare) {
	b.online("uv lock")
	wantUnchanged := b.watchFolder()
	b.builds("uv.lock", "--", "wordstats", "cats", "&", "dogs").Prints("three words: cat & dog", "fetching uv")
	id := b.lastJob()
	b.Equal(b.pulled(id, "*"), []string{b.Path("stint-out", id, "summary.html")})
	b.wantRecorded(id, "humanize", "markupsafe", "inflection")
	b.reuses("--", "uv", "run", "wordstats", "mice").Prints("one words: mouse")
	wantUnchanged()

	b.edit("src/wordstats/cli.py", " words: ", " in all: ")
	b.edit("packages/wordsplit/src/wordsplit/__init__.py", "singularize", "pluralize")
	b.reuses("--", "wordstats", "mouse").Prints("one in all: mice")

	b.builds("uv.lock", append([]string{"--deps-group", "report", "--deps-extra", "color"}, listsPackages...)...).
		Prints("installed: humanize inflection markupsafe tabulate termcolor wordsplit wordstats.")
	b.builds("uv.lock", append([]string{"--deps-package", "wordsplit"}, listsPackages...)...).
		Prints("installed: inflection wordsplit.")
	b.reuses(listsPackages...).Prints("installed: humanize inflection markupsafe wordsplit wordstats.")
}

// wantRecorded checks that `stint get` knows the versions of Python and of some packages.
func (b *bare) wantRecorded(id string, packages ...string) {
	b.Helper()
	var status struct {
		Environment struct {
			Python   string
			Packages map[string]string
		}
	}
	b.Decode(&status, "get", id)
	b.Contains(status.Environment.Python, "3.")
	for _, name := range packages {
		if status.Environment.Packages[name] == "" {
			b.Errorf("%s is not among the recorded packages: %v", name, status.Environment.Packages)
		}
	}
}

func pixiProject(b *bare) {
	b.online("pixi lock")
	wantUnchanged := b.watchFolder()
	b.builds("pixi.lock", "--", "python", "-m", "disksizes", "2000").Prints("size  2.0 kB", "on Python 3.12", "fetching pixi")
	b.wantRecorded(b.lastJob(), "humanize", "tabulate")
	wantUnchanged()

	b.edit("src/disksizes/__main__.py", `"size"`, `"disk"`)
	b.reuses("--", "pixi", "run", "report").Prints("disk  3.0 MB")
	b.Equal(b.pulled(b.lastJob(), "*"), "[]")
}

func requirementsFile(b *bare) {
	command := []string{"--deps", "requirements.txt", "--", "python", "report.py"}
	b.builds("requirements.txt", command...).Prints("60,000 samples by humanize 4.9.0")
	b.edit("report.py", "60000", "70000")
	b.reuses(command...).Prints("70,000 samples")
	b.edit("constraints.txt", "4.9.0", "4.10.0")
	b.builds("requirements.txt", command...).Prints("by humanize 4.10.0")
}

func pyprojectAlone(b *bare) {
	command := []string{"--deps", "auto", "--", "python", "-m", "epochs"}
	b.builds("pyproject.toml", command...).Prints("the 3rd epoch")
	b.Equal(b.pulled(b.lastJob(), "*"), "[]")
	b.edit("src/epochs/__main__.py", "(3)", "(2)")
	b.reuses(command...).Prints("the 2nd epoch")
}

func scriptWithABlock(b *bare) {
	b.builds("count.py", "--", "python", "count.py").Prints("7.0 billion parameters")
	b.edit("count.py", "7_000", "8_000")
	b.reuses("--", "uv", "run", "count.py").Prints("8.0 billion parameters")
}

func privateIndex(b *bare) {
	const password = "c0rrect-h0rse"
	private := mirror.Start(b, harness.Need(b, "STINT_TEST_HOST"), password)
	b.Write("pyproject.toml", b.Read("pyproject.toml")+fmt.Sprintf(`
[[tool.uv.index]]
name = "team"
url = %q
explicit = true

[tool.uv.sources]
humanize = { index = "team" }
`, private.Index))
	b.Export("UV_INDEX_TEAM_USERNAME=me", "UV_INDEX_TEAM_PASSWORD="+password)
	b.Shell("uv lock")
	whileLocking := len(private.Requests(`\.whl$`))

	command := []string{"--", "python", "-m", "epochs"}
	if refused := b.try(command...).Prints("401"); refused.Code == 0 {
		b.Errorf("a job with no password succeeded: %s", refused)
	}
	secrets := []string{"--secret", "UV_INDEX_TEAM_USERNAME", "--secret", "UV_INDEX_TEAM_PASSWORD"}
	b.builds("uv.lock", append(secrets, command...)...).Prints("the 3rd epoch").Omits(password)
	if len(private.Requests(`\.whl$`)) == whileLocking {
		b.Error("the job took nothing from the private index")
	}

	// A requirements file names no index, so here the whole address is the secret.
	b.Export("UV_INDEX=" + mirror.WithPassword(private.Index, "me", password))
	b.Write("requirements.txt", "inflection\n")
	b.builds("requirements.txt", "--deps", "requirements.txt", "--secret", "UV_INDEX", "--", "python", "-c", "import inflection").Omits(password)
	if len(private.Requests(`inflection.*\.whl$`)) == 0 {
		b.Error("the job did not use the index that its secret names")
	}

	for _, status := range b.List() {
		b.Try("get", status.ID, "-o", "json").Omits(password)
		b.Try("logs", status.ID).Omits(password)
	}
	b.WantNotStored(password)
	b.Equal(b.Exec("grep", "-rlF", password, b.storage, b.Project).Stdout, "")
}

func TestPackagesGoOnTopOfAnImageOnKubernetes(t *testing.T) {
	t.Parallel()
	b := bareOnKubernetes(t, "warmup")
	b.flags = []string{"--image", cluster.Image("projects"), "-e", "OMP_NUM_THREADS=1"}
	b.try("--", "python", "-c", "import pytorch_warmup").Exits(1).Prints("No module named 'pytorch_warmup'").Omits(building)
	b.builds("requirements.txt", "--deps", "auto", "--", "python", "train.py").Prints("slope=3.0 by " + prefix)

	// This lock has an older PyTorch than the image. uv is given its metadata, so that locking downloads none of it.
	b.Write("pyproject.toml", `[project]
name = "warmup"
version = "0.1.0"
requires-python = ">=3.11"
dependencies = ["einops", "pytorch-warmup", "torch==2.9.1"]

[[tool.uv.dependency-metadata]]
name = "torch"
version = "2.9.1"
requires-dist = ["humanize"]
`)
	b.online("uv lock")
	b.builds("uv.lock", "--deps", "uv.lock", "--", "python", "train.py").Prints("slope=3.0 by "+prefix, "asks for 2.9.1")
	b.Equal(b.mirror.Requests(`/(torch|triton|nvidia|cuda|humanize)[-_/]`), "[]")
}

func TestABucketKeepsAnEnvironmentOnKubernetes(t *testing.T) {
	t.Parallel()
	b := newBare(t, testdata("workspace"))
	ns := cluster.Restricted(t)
	b.AllowBucket()
	b.useNamespace(ns, ns.Bucket(t)...)
	b.online("uv lock")
	b.builds("uv.lock", "--", "wordstats", "cats").Prints("one words: cat")
	b.reuses("--", "wordstats", "dogs").Prints("one words: dog")
}

func TestTwoNodesShareAnEnvironmentOnSlurm(t *testing.T) {
	t.Parallel()
	b := bareOnSlurm(t, "workspace")
	b.online("uv lock")
	b.builds("uv.lock", "--nodes", "2", "--", "sh", "-c", "wordstats ranks $STINT_RANK").Prints("two words: rank 0", "two words: rank 1")
}

func TestTwentyTrialsBuildOnceLocally(t *testing.T) {
	t.Parallel()
	twentyTrials(bareLocally(t, "workspace"))
}

func TestTwentyTrialsBuildOnceOnSlurm(t *testing.T) {
	t.Parallel()
	b := bareOnSlurm(t, "workspace")
	b.buildOnComputeNodes()
	twentyTrials(b)
	b.Equal(len(b.mirror.Requests(`GET .*/uv-[^/]*\.whl$`)), 1)
}

func twentyTrials(b *bare) {
	b.online("uv lock")
	wantUnchanged := b.watchFolder()
	var values []string
	for n := range 20 {
		values = append(values, fmt.Sprint("trial", n))
	}
	id := b.Submit(slices.Concat(b.flags, []string{"--sweep", "word=" + strings.Join(values, ","), "--", "wordstats", "{{word}}"})...)
	b.Stint("wait", id)
	var logs strings.Builder
	for n, value := range values {
		log := b.Stint("logs", fmt.Sprint(id, ".", n))
		b.Contains(log, "one words: "+value)
		logs.WriteString(log)
	}
	b.Equal(strings.Count(logs.String(), building), 1)
	b.Equal(len(b.mirror.Requests(`GET .*/humanize-[^/]*\.whl$`)), 1)
	wantUnchanged()
}

func TestAHeldJobGetsTheVersionsOfItsSubmitOnSlurm(t *testing.T) {
	t.Parallel()
	heldJob(bareOnSlurm(t, "pyproject"))
}

func TestAHeldJobGetsTheVersionsOfItsSubmitOnKubernetes(t *testing.T) {
	t.Parallel()
	heldJob(bareOnKubernetes(t, "pyproject"))
}

func heldJob(b *bare) {
	command := []string{"--", "python", "-c", "import humanize; print('humanize', humanize.__version__)"}
	b.online("uv lock --upgrade-package humanize==4.9.0")
	id := b.Submit(slices.Concat(b.flags, []string{"--hold"}, command)...)
	b.online("uv lock --upgrade-package humanize==4.10.0")
	b.builds("uv.lock", command...).Prints("humanize 4.10.0")
	b.Stint("release", id)
	b.AwaitState(id, job.Succeeded)
	b.Contains(b.Stint("logs", id), "humanize 4.9.0")
}

// wantRefused checks that a submit fails with a tool's own words, and that Slurm was never asked to run it.
// The user's own uv or pixi finds the fault. For a user who has neither, the login node does.
func (b *bare) wantRefused(words ...string) {
	b.Helper()
	withoutTools := *b
	withoutTools.user = &user{b.With("PATH=/usr/bin:/bin")}
	for _, submitter := range []*bare{b, &withoutTools} {
		refused := submitter.try("-d", "--name", "refused", "--", "python", "-c", "pass").Prints(words...)
		if refused.Code == 0 {
			b.Errorf("the job was submitted: %s", refused)
		}
	}
	b.Equal(len(b.List()), 0)
	b.With("SLURM_CONF="+harness.Need(b, "SLURM_CONF")).Exec("squeue", "--states=all", "--format=%j").Exits(0).Omits("refused")
}

func TestABadUVLockIsRefusedOnSlurm(t *testing.T) {
	t.Parallel()
	b := bareOnSlurm(t, "pyproject")
	b.online("uv lock")
	b.edit("pyproject.toml", `"humanize>=4.9"`, `"humanize>=4.9", "inflection"`)
	b.wantRefused("uv.lock", "needs to be updated")

	b.Write("pyproject.toml", b.Read("pyproject.toml")+"\n[tool.uv]\nenvironments = [\"sys_platform == 'darwin'\"]\n")
	b.online("uv lock")
	b.wantRefused("not compatible with the lockfile's supported environments")
}

func TestABadPixiLockIsRefusedOnSlurm(t *testing.T) {
	t.Parallel()
	b := bareOnSlurm(t, "script")
	const manifest = "[workspace]\nchannels = [\"conda-forge\"]\nplatforms = [%q]\n\n[dependencies]\ntzdata = \"*\"\n"
	b.Write("pixi.toml", fmt.Sprintf(manifest, "linux-64"))
	b.online("pixi lock")
	b.Write("pixi.toml", b.Read("pixi.toml")+"libzlib = \"*\"\n")
	b.wantRefused("not up-to-date")

	b.Write("pixi.toml", fmt.Sprintf(manifest, "osx-arm64"))
	b.online("pixi lock")
	b.wantRefused("pixi.lock", "'linux-64'")
}

func TestANodeWithNoNetworkNamesTheWaysOutOnSlurm(t *testing.T) {
	t.Parallel()
	b := bareOnSlurm(t, "script")
	b.configureSlurm("buildDeps: compute")
	if failed := b.try("--", "python", "count.py").Prints("no network", "--package-index"); failed.Code == 0 {
		b.Errorf("a job with no network succeeded: %s", failed)
	}
}

func TestPruneRemovesUnusedEnvironmentsLocally(t *testing.T) {
	t.Parallel()
	prunes(bareLocally(t, "script"))
}

func TestPruneRemovesUnusedEnvironmentsOnSlurm(t *testing.T) {
	t.Parallel()
	prunes(bareOnSlurm(t, "script"))
}

func TestPruneRemovesUnusedEnvironmentsOnKubernetes(t *testing.T) {
	t.Parallel()
	prunes(bareOnKubernetes(t, "script"))
}

func prunes(b *bare) {
	command := []string{"--", "python", "count.py"}
	b.builds("count.py", command...)
	held := b.Submit(slices.Concat(b.flags, []string{"--hold"}, command)...)
	b.Stint("prune", "--older-than", "0s")
	b.Stint("release", held)
	b.AwaitState(held, job.Succeeded)
	b.Try("logs", held).Prints("7.0 billion").Omits(building)

	b.Stint("prune", "--older-than", "0s")
	b.Equal(b.Exec("find", b.storage, "-iname", "humanize*").Stdout, "")
	b.builds("count.py", command...).Prints("7.0 billion")
}
