package depsfile

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stintml/stint/job"
)

type files = map[string]string

const (
	block     = "# /// script\n# requires-python = \">=3.11\"\n# dependencies = [\"six\"]\n# ///\nimport six\n"
	project   = "[project]\nname = \"net\"\nrequires-python = \">=3.10\"\ndependencies = [\"six\"]\n"
	workspace = project + "[tool.uv.workspace]\nmembers = [\"packages/*\"]\n"
	member    = "[project]\nname = \"lib\"\n"
	tasks     = `[tasks]
train = "python train.py"
all = { depends-on = ["train", "all", { task = "evaluate", environment = "test" }] }
[feature.scores.tasks]
evaluate = { cmd = "python evaluate.py" }
[environments]
test = { features = ["scores"] }
`
	lock = "[[package]]\nname = \"net\"\nsource = { editable = \".\" }\n"
)

// write makes a repository, so that nothing above it is found.
func write(t *testing.T, contents files) string {
	dir := t.TempDir()
	contents = maps.Clone(contents)
	contents[".git/HEAD"] = ""
	for name, text := range contents {
		name = filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o777), os.WriteFile(name, []byte(text), 0o666)); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func running(command string) job.Spec { return job.Spec{Command: job.Args(strings.Fields(command)...)} }

func TestDefault(t *testing.T) {
	uvProject := files{"pyproject.toml": workspace, "uv.lock": lock, "packages/lib/pyproject.toml": member, "scripts/a.py": "", "other/pyproject.toml": member}
	both := files{"uv.lock": "", "pixi.lock": "", "a.py": block, "go.sh": "# pixi run x\nuv run --extra gpu \\\n --no-dev python b.py --group 3\n"}
	for name, c := range map[string]struct {
		files   files
		from    string
		command string
		want    *job.Dependencies
	}{
		"a lock":                   {uvProject, "", "python x.py", &job.Dependencies{Kind: job.UVLock, File: "uv.lock"}},
		"no lock":                  {files{"pyproject.toml": project, "requirements.txt": "six"}, "", "python x.py", nil},
		"uv run needs no lock":     {files{"pyproject.toml": project}, "", "uv run x.py", &job.Dependencies{Kind: job.PyProject, File: "pyproject.toml", CallsTool: true}},
		"a block wins":             {both, "", "python -u ./a.py", &job.Dependencies{Kind: job.InlineScript, File: "a.py"}},
		"a block with BOM, CRLF":   {files{"a.py": "\ufeff" + strings.ReplaceAll(block, "\n", "\r\n")}, "", "a.py:fit", &job.Dependencies{Kind: job.InlineScript, File: "a.py"}},
		"a block that never ends":  {files{"a.py": "# /// script\n# dependencies = []\nx = 1\n# ///\n"}, "", "a.py", nil},
		"pixi run":                 {both, "", "pixi run -e gpu python a.py", &job.Dependencies{Kind: job.PixiLock, File: "pixi.lock", CallsTool: true, Selection: []string{"--environment=gpu"}}},
		"uv run in a shell script": {both, "", "bash go.sh", &job.Dependencies{Kind: job.UVLock, File: "uv.lock", CallsTool: true, Selection: []string{"--extra=gpu", "--no-dev"}}},
		"uv run --frozen":          {both, "", "uv run --with rich --frozen --group=a x", &job.Dependencies{Kind: job.UVLock, File: "uv.lock", CallsTool: true, Checked: true, Selection: []string{"--group=a"}}},
		"uv run elsewhere":         {files{"sub/uv.lock": ""}, "", "uv run --project sub x", &job.Dependencies{Kind: job.UVLock, File: "sub/uv.lock", CallsTool: true}},
		"uv run --no-project":      {both, "", "uv run --no-project x", &job.Dependencies{Kind: job.UVLock, File: "uv.lock"}},
		"an extra from a sweep":    {both, "", "uv run --extra {{kind}} x", &job.Dependencies{Kind: job.UVLock, File: "uv.lock", CallsTool: true}},
		"calls that can share": {files{"uv.lock": "", "go": "#!/bin/bash\nuv -q sync --no-dev --group a\n./b.sh", "b.sh": "uv run --group b x; uv run --only-group c x; ./b.sh"}, "", "./go",
			&job.Dependencies{Kind: job.UVLock, File: "uv.lock", CallsTool: true, Selection: []string{"--group=a", "--group=b"}}},
		"calls that may conflict": {files{"uv.lock": "", "pyproject.toml": "[tool.uv]\nconflicts = [[]]", "a.sh": "uv run --extra a x; uv run --extra b x"}, "", "sh a.sh",
			&job.Dependencies{Kind: job.UVLock, File: "uv.lock", CallsTool: true, Selection: []string{"--extra=a"}}},
		"pixi's activation": {files{"pixi.lock": "", "a.sh": `eval "$(pixi shell-hook -e viz)"`}, "", "sh a.sh",
			&job.Dependencies{Kind: job.PixiLock, File: "pixi.lock", CallsTool: true, Selection: []string{"--environment=viz"}}},
		"a task of one environment": {files{"pixi.lock": "", "pixi.toml": tasks}, "", "pixi run evaluate",
			&job.Dependencies{Kind: job.PixiLock, File: "pixi.lock", CallsTool: true, Selection: []string{"--environment=test"}}},
		"from a subfolder":     {uvProject, "scripts", "python a.py", &job.Dependencies{Kind: job.UVLock, Root: "..", File: "uv.lock"}},
		"from a member":        {uvProject, "packages/lib", "python a.py", &job.Dependencies{Kind: job.UVLock, Root: "../..", File: "uv.lock", Selection: []string{"--package=lib"}}},
		"from another project": {uvProject, "other", "python a.py", nil},
	} {
		spec := running(c.command)
		if c.want != nil {
			c.want.Implied = true
		}
		if diff := cmp.Diff(c.want, Default(filepath.Join(write(t, c.files), c.from), &spec)); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestWhatACallLacks(t *testing.T) {
	dir := write(t, files{"pyproject.toml": workspace, "packages/lib/pyproject.toml": member, "other/pyproject.toml": member, "pixi.toml": tasks})
	for _, c := range []struct{ built, from, call, want string }{
		{"", "", "uv run x --extra a", ""},
		{"--extra=a --group=b", "scripts", "uv run --no-dev --extra a x", ""},
		{"--all-extras", "", "uv run --extra=a x", ""},
		{"--extra=a", "", "uv run --extra b --group c x", "--extra=b --group=c"},
		{"--no-dev", "", "uv sync", "the default groups"},
		{"", "packages/lib", "uv run x", "--package=lib"},
		{"--all-packages", "packages/lib", "uv run x", ""},
		{"", "other", "uv run x", "another project"},
		{"", "", "uv --directory other run x", "another project"},
		{"", "..", "uv run x", "another project"},
		{"", "", "pixi run train", ""},
		{"--environment=test", "", "pixi run evaluate", ""},
		{"--environment=test", "", "pixi run python", "--environment=default"},
		{"", "", "pixi run all", "--environment=test"},
	} {
		words := strings.Fields(c.call)
		lacking, inProject := ReadCall(words[0], words[1:]).Lacks(filepath.Join(dir, c.from), dir, &job.Dependencies{Selection: strings.Fields(c.built)})
		if !inProject {
			lacking = []string{"another project"}
		}
		if got := strings.Join(lacking, " "); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestChoose(t *testing.T) {
	locked := files{"pyproject.toml": project, "uv.lock": lock, "env.yml": "", "poetry.lock": "", "a.py": "", "pixi.toml": "", "req/gpu.in": ""}
	for name, c := range map[string]struct {
		files files
		spec  job.Spec
		// want is the file and the selection, or a part of the error.
		want string
	}{
		"auto takes a lock first":      {locked, job.Spec{Deps: "auto"}, "uv.lock"},
		"auto takes a project":         {files{"pyproject.toml": project, "requirements.txt": ""}, job.Spec{Deps: "auto"}, "pyproject.toml"},
		"auto skips a tool's settings": {files{"pyproject.toml": "[tool.ruff]\n", "requirements.txt": ""}, job.Spec{Deps: "auto"}, "requirements.txt"},
		"auto leaves bad TOML to uv":   {files{"pyproject.toml": "```toml\n" + project}, job.Spec{Deps: "auto"}, "pyproject.toml"},
		"a project keeps to its lock":  {locked, job.Spec{Deps: "./pyproject.toml"}, "uv.lock"},
		"any name for requirements":    {locked, job.Spec{Deps: "req/gpu.in"}, "req/gpu.in"},
		"a selection":                  {locked, job.Spec{DepsGroups: []string{"b", "a", "b"}, DepsExtras: []string{"x"}}, "uv.lock --extra=x --group=a --group=b"},
		"a missing file":               {locked, job.Spec{Deps: "nope.txt"}, "no such file"},
		"a file outside":               {locked, job.Spec{Deps: "../r.txt"}, "outside the job's folder"},
		"a conda file":                 {locked, job.Spec{Deps: "env.yml"}, "--conda"},
		"another tool's lock":          {locked, job.Spec{Deps: "poetry.lock"}, "not a file that uv or pixi installs from"},
		"a script with no block":       {locked, job.Spec{Deps: "a.py"}, "uv add --script a.py"},
		"pixi with no lock":            {locked, job.Spec{Deps: "pixi.toml"}, "pixi lock"},
		"a group of requirements":      {locked, job.Spec{Deps: "req/gpu.in", DepsGroups: []string{"a"}}, "select from a uv project"},
		"a pixi environment of uv's":   {locked, job.Spec{DepsEnv: "gpu"}, "the job uses uv.lock"},
	} {
		deps, err := Choose(write(t, c.files), &c.spec)
		switch {
		case err != nil:
			if !errors.Is(err, job.ErrInvalid) || !strings.Contains(err.Error(), c.want) || !strings.Contains(c.want, " ") && c.want != "--conda" {
				t.Errorf("%s: %v", name, err)
			}
		case strings.Join(append([]string{deps.File}, deps.Selection...), " ") != c.want:
			t.Errorf("%s: got %+v, want %s", name, deps, c.want)
		}
	}
}

func describe(t *testing.T, contents files, file string, code job.Code) (*job.Dependencies, error) {
	dir := write(t, contents)
	deps, err := Choose(dir, &job.Spec{Deps: file})
	if err != nil {
		t.Fatal(err)
	}
	_, err = Folder{Path: dir, Code: code, Ships: func(name string) bool { return !strings.Contains(name, "ignored") }}.Describe(deps)
	return deps, err
}

func TestWhatAChangeRebuilds(t *testing.T) {
	const nothing, own, all = "nothing", "the project's own packages", "everything"
	plain := files{"pyproject.toml": workspace, "uv.lock": lock, "net/__init__.py": "", "net/a.c": ""}
	compiled := files{"pyproject.toml": project + "[tool.setuptools]\next-modules = []\n", "uv.lock": lock, "net/a.c": ""}
	tagged := files{"pyproject.toml": project + "[tool.setuptools_scm]\n", "uv.lock": lock}
	required := files{"r.txt": "-r req/a.txt # base\n-e .[gpu]\n./x.whl\n", "req/a.txt": "--constraint=c.txt\n-r ../r.txt", "req/c.txt": "", "x.whl": "", "setup.py": ""}
	for name, c := range map[string]struct {
		files  files
		file   string
		change files
		want   string
	}{
		"code":                  {plain, "uv.lock", files{"net/__init__.py": "x", "new.py": "", "net/a.c": "x"}, nothing},
		"the lock":              {plain, "uv.lock", files{"uv.lock": lock + "\n"}, all},
		"the Python":            {plain, "uv.lock", files{".python-version": "3.12"}, all},
		"a new member":          {plain, "uv.lock", files{"packages/lib/pyproject.toml": member}, all},
		"a new package":         {plain, "uv.lock", files{"more/__init__.py": ""}, own},
		"compiled code":         {compiled, "uv.lock", files{"net/a.c": "x"}, own},
		"what is not shipped":   {compiled, "uv.lock", files{"ignored/a.c": "x", ".venv/a.h": ""}, nothing},
		"a version from git":    {tagged, "uv.lock", files{}, own},
		"an included source":    {compiled, "uv.lock", files{"net/a.inl": "x"}, own},
		"a version in the code": {required, "r.txt", files{"net/version.py": "__version__ = '2'"}, own},
		"a constraint":          {required, "r.txt", files{"req/c.txt": "six<2"}, all},
		"a wheel":               {required, "r.txt", files{"x.whl": "x"}, all},
		"what setup.py reads":   {required, "r.txt", files{"requirements-gpu.txt": "x"}, all},
		"a script's code":       {files{"a.py": block}, "a.py", files{"a.py": "#!/bin/python\n" + block + "print()"}, nothing},
		"a script's block":      {files{"a.py": block}, "a.py", files{"a.py": strings.Replace(block, "six", "rich", 1)}, all},
		"a local source":        {files{"pyproject.toml": project + "[tool.uv.sources]\nx = [{path = \"x\"}]", "x/pyproject.toml": ""}, "pyproject.toml", files{"x/pyproject.toml": member}, all},
		"pixi's manifest":       {files{"pixi.lock": "- pypi: ./\n", "pixi.toml": ""}, "pixi.lock", files{"pixi.toml": "x"}, all},
	} {
		changed := maps.Clone(c.files)
		maps.Copy(changed, c.change)
		before, firstErr := describe(t, c.files, c.file, job.Code{Commit: "a"})
		after, secondErr := describe(t, changed, c.file, job.Code{Commit: "b"})
		got := nothing
		if before.Digest != after.Digest {
			got = all
		} else if before.ProjectDigest != after.ProjectDigest {
			got = own
		}
		if err := errors.Join(firstErr, secondErr); got != c.want || err != nil {
			t.Errorf("a change to %s rebuilds %s, not %s: %v", name, got, c.want, err)
		}
	}
}

func TestPathsThatTheJobLacksAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"-e ../lib":      "r.txt needs ../lib, which is outside the job's folder",
		"-r gone.txt":    "r.txt needs gone.txt, which does not exist",
		"-r ignored.txt": "add the line !ignored.txt to .stintignore",
	} {
		if _, err := describe(t, files{"r.txt": text, "ignored.txt": ""}, "r.txt", job.Code{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestABlockThatUVWouldMissIsRefused(t *testing.T) {
	_, err := describe(t, files{"a.py": strings.ReplaceAll(block, "\n", " \n")}, "a.py", job.Code{})
	if err == nil || !strings.Contains(err.Error(), "remove the spaces") {
		t.Error(err)
	}
}

const sampleRequirements = `# -r commented.txt
-rbase.txt
--requirement="two words.txt"
-c https://example.org/constraints.txt
--index-url https://${TOKEN}@example.org/simple
--extra-index-url=https://example.org/more
torch>=2 ; sys_platform == "linux" \
    --hash=sha256:00
a @ git+https://example.org/a.git@v1#egg=a
git+ssh://git@example.org/b.git
-e .[dev]  # the project
c @ ./vendor/c ; python_version > "3"
d @ file://${PROJECT_ROOT}/vendor/d
wheels/e-1.whl
-f wheels
`

func TestParseRequirements(t *testing.T) {
	want := references{includes: []string{"base.txt", "two words.txt"}, packages: []string{".", "./vendor/c", "./vendor/d", "wheels/e-1.whl", "wheels"}}
	if diff := cmp.Diff(want, parseRequirements(sampleRequirements), cmp.AllowUnexported(references{})); diff != "" {
		t.Error(diff)
	}
}

func TestCondense(t *testing.T) {
	for output, want := range map[string]string{
		"Resolved 2 packages\nerror: It is old.\n  cause: added: a\n\nhint: Run `uv lock`.\n": "It is old. cause: added: a; hint: Run `uv lock`",
		"Error:   × failed to fetch\n  │ a long\n  ╰─▶ dns error\n":                           "failed to fetch a long; dns error",
		"all is well\n": "",
	} {
		if got := Condense(output); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func FuzzParsers(f *testing.F) {
	for _, seed := range []string{block, workspace, lock, sampleRequirements, "- pypi: ./\n", "uv run --extra"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		refs := parseRequirements(text)
		for _, name := range append(refs.includes, refs.packages...) {
			if name == "" || strings.Contains(name, "://") {
				t.Errorf("%q is taken for a local path", name)
			}
		}
		if content, _ := scriptBlock(text); len(content) > len(text) {
			t.Errorf("the block %q is longer than its script", content)
		}
		if condensed := Condense(text); strings.Contains(condensed, "\n") {
			t.Errorf("%q has several lines", condensed)
		}
		parseManifest(text).localSources()
		localSources(text, uvLocalSource())
		localSources(text, pixiLocalSource())
		findCall(os.DevNull, &job.Spec{Command: job.Script(text)})
	})
}
