package snapshot

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint/internal/specfile/jobfile"
)

func gitLists(t failer, dir string) []string {
	t.Helper()
	files := strings.FieldsFunc(git(t, dir, "ls-files", "-co", "--exclude-standard", "-z"), func(r rune) bool { return r == 0 })
	slices.Sort(files)
	return files
}

// withoutGit scans where no git can be found.
func withoutGit(t *testing.T, dir string, opts Options) *Snapshot {
	t.Helper()
	defer os.Setenv("PATH", os.Getenv("PATH"))
	check(t, os.Setenv("PATH", ""))
	return mustScan(t, dir, opts)
}

type generator struct{ *rand.Rand }

func (g generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g generator) folder() string {
	dir := ""
	for range g.IntN(4) {
		dir = path.Join(dir, g.pick("a", "b", "ab", "d.x"))
	}
	return dir
}

func (g generator) rules() string {
	var text strings.Builder
	for range 1 + g.IntN(6) {
		var elements []string
		for range 1 + g.IntN(5)/2 {
			elements = append(elements, g.pick("a", "b", "ab", "d.x", "*", "*", "**", "**", "***", "a*", "*b", "*a*", "?", "??", "*.x", "f*.?", "f", "f.x", "F",
				"[a-b]", "[!a]", "[^f]*", "[]a]", "[a-]", "[[:upper:]]", "[[:alpha:][:digit:]].x", "[[:wrong:]]", "[a", `[\]f]`, `\#c`, "#c", `\!n`, `s\ `, "s ", `\*`, `f\`, "*é"))
		}
		fmt.Fprint(&text, g.pick("", "", "!"), g.pick("", "", "/"), strings.Join(elements, "/"), g.pick("", "", "", "/", "  "), g.pick("\n", "\n", "\r\n", "\n\n"))
	}
	return text.String()
}

func TestShipsWhatGitLists(t *testing.T) {
	top := project(t)
	git(t, top, "init", "-q")
	git(t, top, "config", "core.excludesFile", "~/global rules")
	for seed := range uint64(60) {
		g := generator{rand.New(rand.NewPCG(seed, 0))}
		entries, _ := os.ReadDir(top)
		for _, entry := range entries {
			if entry.Name() != ".git" {
				check(t, os.RemoveAll(filepath.Join(top, entry.Name())))
			}
		}
		check(t, os.RemoveAll(filepath.Join(top, ".git/index")))
		files := []string{"a/tracked"}
		for range 40 {
			files = append(files, path.Join(g.folder(), g.pick("f", "f.x", "fa.y", "F", "1.x", "#c", "!n", "s ", "s", "*", "]", "-", "café")))
		}
		rules := []string{".gitignore=" + g.rules(), ".git/info/exclude=" + g.rules()}
		for range 3 {
			rules = append(rules, path.Join(g.folder(), ".gitignore")+"="+g.rules())
		}
		write(t, top, slices.Concat(files, rules)...)
		write(t, os.Getenv("HOME"), "global rules="+g.rules())
		git(t, top, append([]string{"update-index", "--add", "--index-version", g.pick("2", "4"), "--"}, files[:4]...)...)
		for _, dir := range []string{top, filepath.Join(top, "a")} {
			same(t, fmt.Sprintf("seed %d in %s with %q", seed, dir, rules), mustScan(t, dir, Options{}).files(), gitLists(t, dir))
		}
	}
}

func TestKindsOfRepository(t *testing.T) {
	for name, prepare := range map[string]func(t *testing.T, dir string) string{
		"packed references": func(t *testing.T, dir string) string {
			git(t, dir, "pack-refs", "--all")
			return dir
		},
		"a detached head": func(t *testing.T, dir string) string {
			git(t, dir, "checkout", "-q", "--detach")
			return dir
		},
		"extended entries": func(t *testing.T, dir string) string {
			git(t, dir, "add", "-fN", "other.log")
			return dir
		},
		"a linked work tree": func(t *testing.T, dir string) string {
			linked := filepath.Join(t.TempDir(), "linked")
			git(t, dir, "worktree", "add", "-q", linked)
			write(t, linked, "other.log", "private")
			return linked
		},
		"SHA-256": func(t *testing.T, dir string) string {
			check(t, os.RemoveAll(filepath.Join(dir, ".git")))
			git(t, dir, "init", "-q", "--object-format=sha256")
			git(t, dir, "add", "-f", "kept.log")
			commitAll(t, dir)
			return dir
		},
		"no case": func(t *testing.T, dir string) string {
			git(t, dir, "config", "core.ignoreCase", "yes")
			write(t, dir, "LOUD.LOG")
			return dir
		},
		"an included configuration": func(t *testing.T, dir string) string {
			write(t, os.Getenv("HOME"), fmt.Sprintf(".gitconfig=[includeIf \"gitdir:%s/\"]\npath = work\n[includeIf \"gitdir:elsewhere/\"]\npath = play", dir),
				"work=[Core] ; comment\n\tExcludesFile = \"~/my \"rules # comment\n", "my rules=*.tmp", "play=[core]\nexcludesfile=none")
			write(t, dir, "a.tmp")
			return dir
		},
		"a configuration for one remote": func(t *testing.T, dir string) string {
			git(t, dir, "remote", "add", "origin", "https://example.org/lab/project")
			write(t, os.Getenv("HOME"), ".gitconfig=[includeIf \"hasconfig:remote.*.url:https://example.org/**\"]\npath = lab",
				"lab=[core]\nexcludesFile = ~/rules", "rules=*.tmp")
			write(t, dir, "a.tmp")
			return dir
		},
		"the default global rules": func(t *testing.T, dir string) string {
			write(t, os.Getenv("HOME"), ".config/git/ignore=*.tmp")
			write(t, dir, "a.tmp")
			return dir
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := project(t)
			write(t, dir, "kept.log", "m.py")
			commitAll(t, dir)
			write(t, dir, ".gitignore=*.log", "other.log", "private", ".git/info/exclude=private")
			git(t, dir, "add", ".gitignore")
			git(t, dir, "commit", "-qm", "ignore")
			dir = prepare(t, dir)
			s := mustScan(t, dir, Options{})
			same(t, "files", s.files(), gitLists(t, dir))
			same(t, "commit", s.Commit, git(t, dir, "rev-parse", "HEAD"))
		})
	}
}

func TestAWorkTreeCopiedWithoutItsRepositoryIsAPlainFolder(t *testing.T) {
	dir := project(t)
	write(t, dir, ".git=gitdir: ../gone", ".gitignore=*.log", "a.log", "m.py")
	s := mustScan(t, dir, Options{})
	same(t, "files", s.files(), []string{".gitignore", "m.py"})
	warns(t, s)
}

func TestSplitIndex(t *testing.T) {
	dir := project(t)
	write(t, dir, "kept.log", ".env")
	commitAll(t, dir)
	git(t, dir, "update-index", "--split-index")
	git(t, dir, "rm", "-q", "--cached", ".env")
	write(t, dir, ".gitignore=*")
	same(t, "files", mustScan(t, dir, Options{}).files(), []string{"kept.log"})
}

func TestRepositoriesWithinRepositories(t *testing.T) {
	dir := project(t)
	write(t, dir, "lib/config.json", "lib/.gitignore=*.o", "lib/a.o", "scratch/try/m.py", "scratch/try/b.json")
	commitAll(t, filepath.Join(dir, "lib"))
	write(t, dir, ".gitignore=*.json\nscratch/\n", "a.json")
	commitAll(t, dir)
	same(t, "with a submodule", mustScan(t, dir, Options{}).files(), []string{".gitignore", "lib/.gitignore", "lib/config.json"})
	s := mustScan(t, filepath.Join(dir, "scratch/try"), Options{})
	same(t, "in an ignored folder", []any{s.files(), s.Commit}, []any{[]string{"b.json", "m.py"}, ""})
}

func TestDirtyAgreesWithGit(t *testing.T) {
	dir := project(t)
	opts := Options{CacheDir: t.TempDir()}
	write(t, dir, "m.py=1", ".gitignore=*.log")
	same(t, "the commit outside a repository", mustScan(t, dir, opts).Commit, "")
	commitAll(t, dir)
	for i, step := range []struct {
		change func()
		dirty  bool
	}{
		{func() { write(t, dir, "a.log") }, false},
		{func() { write(t, dir, "m.py=2") }, true},
		{func() { git(t, dir, "add", "m.py") }, true},
		{func() { git(t, dir, "commit", "-qm", "two") }, false},
		{func() { write(t, dir, "new.py") }, true},
		{func() { check(t, os.Remove(filepath.Join(dir, "new.py"))) }, false},
	} {
		step.change()
		want := []any{git(t, dir, "rev-parse", "HEAD"), step.dirty}
		first := mustScan(t, dir, opts)
		unchanged := mustScan(t, dir, opts)
		same(t, fmt.Sprint("step ", i), []any{first.Commit, first.Dirty}, want)
		same(t, fmt.Sprint("step ", i, " from the cache"), []any{unchanged.Commit, unchanged.Dirty}, want)
	}
}

func TestWithoutGitTheRulesStillHold(t *testing.T) {
	dir := project(t)
	write(t, dir, "m.py", "kept.log")
	commitAll(t, dir)
	write(t, dir, ".gitignore=*.log", "a.tmp", "private", ".git/info/exclude=private")
	write(t, os.Getenv("HOME"), ".config/git/ignore=*.tmp")
	s := withoutGit(t, dir, Options{})
	same(t, "files", s.files(), []string{".gitignore", "m.py"})
	warns(t, s, "git could not say what it tracks")
}

func warns(t *testing.T, s *Snapshot, texts ...string) {
	t.Helper()
	same(t, fmt.Sprintf("the number of warnings in %q", s.Warnings), len(s.Warnings), len(texts))
	for i, text := range texts {
		if !strings.Contains(s.Warnings[i], text) {
			t.Errorf("the warning %q lacks %q", s.Warnings[i], text)
		}
	}
}

func TestContentThatWasNeverFetchedIsNamed(t *testing.T) {
	dir := project(t)
	const pointer = "=version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
	write(t, dir, "a.bin"+pointer, "b.bin"+pointer, "lib/", "out/")
	commitAll(t, dir)
	git(t, dir, "update-index", "--add", "--cacheinfo", "160000,"+git(t, dir, "rev-parse", "HEAD")+",lib")
	s := mustScan(t, dir, Options{})
	warns(t, s, `"a.bin" and 1 more are Git LFS pointers`, `the submodule "lib" is empty`)
	same(t, "the cached kind", decodeCache(encodeCache(gitAnswers{}, s.entries, time.Now().Add(time.Hour))).files["a.bin"].kind, lfsPointer)
}

func TestUntrackedCredentialsAreWithheld(t *testing.T) {
	dir := project(t)
	const key = "=-----BEGIN OPENSSH PRIVATE KEY-----\nb3Bl\n"
	write(t, dir, "tests/fixture.pem"+key)
	commitAll(t, dir)
	write(t, dir, ".stintignore=!/asked/.env", "asked/.env", ".env.example", "ca.pem=-----BEGIN CERTIFICATE-----", "parse.py=HEADER "+key,
		".env", "sub/.env.local", "deploy"+key, "id_rsa", `account.json={"private_key": "-----BEGIN PRIVATE KEY-----"}`)
	s := mustScan(t, dir, Options{WithholdCredentials: true})
	same(t, "files", s.files(), []string{".env.example", ".stintignore", "asked/.env", "ca.pem", "parse.py", "tests/fixture.pem"})
	warns(t, s, "!.env in .stintignore", "account.json", "deploy", "id_rsa", "sub/.env.local")
}

func TestUntrackedFilesWithAWebhookAreWithheld(t *testing.T) {
	dir := project(t)
	const notify = `notify: {webhook: "http://127.0.0.1:1/hunter2"}`
	write(t, dir, "tracked.yaml="+notify)
	commitAll(t, dir)
	write(t, dir,
		"job.yaml="+notify,
		"saved.yaml=\ufeffcommand: ls\r\n"+notify+"\r\n",
		"override.yaml=targets: {cluster: {"+notify+"}}",
		"config.yaml=targets: {cluster: {defaults: {"+notify+"}}}",
		"named.yaml=notify: {webhookSecret: SLACK}",
		"hydra.yaml=callbacks: {"+notify+"}",
		`post.py=SETTINGS = {"notify": {"webhook": url}}`)
	s := mustScan(t, dir, Options{WithholdCredentials: true, HoldsSecret: jobfile.HoldsWebhook})
	same(t, "files", s.files(), []string{"hydra.yaml", "named.yaml", "post.py", "tracked.yaml"})
	warns(t, s, "config.yaml", "job.yaml", "override.yaml", "saved.yaml")
}

func TestNoPatternTakesLong(t *testing.T) {
	rules := parseRules(nil, "", "", strings.Repeat("*a", 60)+"b*\n"+strings.Repeat("**/a/", 60)+"b", false)
	if r := rules.decide(strings.Repeat("a/", 200)+strings.Repeat("a", 250), false); r != nil {
		t.Errorf("%v matched", r)
	}
}

func FuzzRules(f *testing.F) {
	f.Add("!a/**/[[:alpha:]x-z]*\\ \n/b/", "a/b/c")
	f.Fuzz(func(t *testing.T, text, name string) {
		rules := parseRules(nil, "", "", text, len(text)%2 == 0)
		rules.decide(name, true)
		rules.reachesInto(name)
		if name == "" || strings.ContainsAny(name, "/\r\n") {
			return
		}
		var escaped []byte
		for _, c := range []byte(name) {
			escaped = append(escaped, '\\', c)
		}
		if r := parseRules(rules, "", "", string(escaped), false).decide(name, false); r == nil || r.negated {
			t.Errorf("%q does not ignore %q", escaped, name)
		}
	})
}

func FuzzCache(f *testing.F) {
	f.Add(encodeCache(gitAnswers{dirty: true}, []entry{{path: "a"}}, time.Now()))
	f.Fuzz(func(t *testing.T, data []byte) {
		if found := len(decodeCache(data).files); found > len(data) {
			t.Errorf("%d items in %d bytes", found, len(data))
		}
		kindOf(data)
	})
}
