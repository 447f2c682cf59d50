package snapshot

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stintml/stint/internal/protocol/gitdir"
)

// sh runs a script in which git can commit, and returns its output.
func sh(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-e", "-c", script)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), "GIT_AUTHOR_NAME=a", "GIT_AUTHOR_EMAIL=a@example.org", "GIT_COMMITTER_NAME=a", "GIT_COMMITTER_EMAIL=a@example.org")
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

func bundleOf(t *testing.T, s *Snapshot) *gitdir.Bundle {
	t.Helper()
	if s.Repository == nil {
		t.Fatalf("the snapshot has no repository: %q", s.Warnings)
	}
	stack, err := s.Repository.Stack(t.Context(), Destination{})
	check(t, err)
	var packed bytes.Buffer
	check(t, stack.Bundles[0].Pack(t.Context(), &packed))
	files, err := stackOf(&packed, nil).ReadFiles(t.Context())
	check(t, err)
	bundle, err := gitdir.Decode(files)
	check(t, err)
	return bundle
}

func extract(t *testing.T, s *Snapshot, dir string) {
	t.Helper()
	var packed bytes.Buffer
	check(t, s.Pack(t.Context(), &packed))
	_, err := stackOf(&packed, s.Times()).Extract(t.Context(), dir)
	check(t, err)
}

// jobFolder unpacks a snapshot and its repository as an agent does.
func jobFolder(t *testing.T, s *Snapshot) string {
	t.Helper()
	bundle := bundleOf(t, s)
	top := t.TempDir()
	dir := filepath.Join(top, s.Repository.Prefix)
	extract(t, s, dir)
	check(t, bundle.Write(t.Context(), top, s.Repository.Prefix, s.Commit, nil))
	return dir
}

// questions has `git diff` first, since `git status` would repair an index with wrong times.
const questions = `git diff; git diff HEAD; git diff --cached; git rev-parse HEAD; git rev-parse --short HEAD; git rev-parse --abbrev-ref HEAD
git rev-parse --show-prefix; git describe --tags --always --dirty --long; git describe --always; git describe --tags --always --match 'v*'
git log -1; git status --porcelain; git ls-files -s; git remote -v`

const firstCommits = `mkdir -p src/deep; echo one > a.py; echo two > src/b.py; echo three > 'src/deep/ü c.py'; ln -s a.py link; : > empty
echo '*.log' > .gitignore; touch -t 202001010000 a.py src/b.py; git add -A; git commit -qm first; git tag -am release v1.0
echo more >> a.py; git commit -qam second; git tag nightly; git commit -q --allow-empty -m third; git remote add origin git@example.org:team/net.git
`

func TestGitAnswersInTheJobAsInTheFolder(t *testing.T) {
	const edits = `echo edit >> a.py; echo staged >> src/b.py; git add src/b.py; echo again >> src/b.py; rm link empty; echo new > new.py; git add new.py
echo later > later.py; git add -N later.py; echo loose > loose.py; git mv src/deep src/moved; chmod +x .gitignore`
	for name, c := range map[string]struct{ init, script, dir string }{
		"clean":                     {},
		"edited":                    {script: edits},
		"SHA-256":                   {init: "--object-format=sha256", script: edits},
		"detached":                  {script: "git checkout -q v1.0"},
		"a tag named as the branch": {script: "git checkout -qb v1.0"},
		"no tags":                   {script: "git tag -d v1.0 nightly"},
		"long short IDs":            {script: "git config core.abbrev 12; git config status.showStash true; echo x >> a.py; git stash -q"},
		"a subfolder":               {script: "echo edit >> src/b.py; rm -r src/deep", dir: "src"},
		"a linked work tree":        {script: "git worktree add -q -b side other; echo edit >> other/a.py", dir: "other"},
		"a shallow clone":           {script: `git clone -q --depth 2 "file://$PWD" clone`, dir: "clone"},
		"no longer tracked":         {script: "git rm -q --cached a.py"},
		"a file for a folder":       {script: "rm -r src/deep; echo file > src/deep"},
		"Windows line ends":         {script: "git config core.autocrlf true; rm a.py; git checkout -q a.py"},
		"a submodule":               {script: "git init -q sub; (cd sub; echo x > x; git add x; git commit -qm x); git add sub; git commit -qm sub"},
	} {
		t.Run(name, func(t *testing.T) {
			top := project(t)
			sh(t, top, "git init -q "+c.init+"\n"+firstCommits+c.script)
			dir := filepath.Join(top, c.dir)
			copied := jobFolder(t, mustScan(t, dir, Options{}))
			asked := questions + "; git rev-list --count HEAD; git rev-parse --is-shallow-repository"
			same(t, "git's answers", sh(t, copied, asked), sh(t, dir, asked))
			sh(t, copied, `git verify-pack "$(git rev-parse --git-dir)"/objects/pack/*.idx`)
		})
	}
}

func TestTheJobsOwnChangesShow(t *testing.T) {
	top := project(t)
	sh(t, top, "git init -q\n"+firstCommits)
	const script = "echo edit >> b.py; touch deep/* train.log model.pt; git diff; git status --porcelain"
	dir := filepath.Join(top, "src")
	same(t, "git's answers", sh(t, jobFolder(t, mustScan(t, dir, Options{})), script), sh(t, dir, script))
}

func TestOneRepositoryDescribesAFolderAndTheProjectAroundIt(t *testing.T) {
	top := project(t)
	sh(t, top, "git init -q\n"+firstCommits+"echo edit >> a.py")
	opts := Options{CacheDir: t.TempDir(), Exclude: []string{"src"}}
	for _, script := range []string{"true", "echo edit >> src/b.py; rm -r src/deep"} {
		sh(t, top, script)
		opts.Inner = mustScan(t, top+"/src", Options{})
		outer := mustScan(t, top, opts)
		copied := t.TempDir()
		extract(t, outer, copied)
		extract(t, opts.Inner, copied+"/src")
		check(t, bundleOf(t, outer).Write(t.Context(), copied, "src/", outer.Commit, nil))
		same(t, "git's answers", sh(t, copied, questions), sh(t, top, questions))
	}
}

func TestAConflictAndAChangedSubmoduleMakeTheJobDirty(t *testing.T) {
	for _, script := range []string{
		"git checkout -qb side v1.0; echo other >> a.py; git commit -qam other; ! git merge -q nightly",
		"git init -q sub; (cd sub; echo x > x; git add x; git commit -qm x); git add sub; git commit -qm sub; echo y > sub/x",
	} {
		dir := project(t)
		sh(t, dir, "git init -q\n"+firstCommits+script)
		const describe = "git diff HEAD >/dev/null; git describe --dirty"
		same(t, script, sh(t, jobFolder(t, mustScan(t, dir, Options{})), describe), sh(t, dir, describe))
	}
}

func TestWhatIsLeftOutDoesNotTravelInTheRepository(t *testing.T) {
	dir := project(t)
	write(t, dir, "a.py=a", "keys.env=PRIVATE 1", "notes/same=PRIVATE 2", "notes/edited=PRIVATE 3", "notes/deleted=PRIVATE 4", "gone/deep/x=PRIVATE 5",
		"data/rows=PRIVATE 6", "untracked.env=PRIVATE 7", ".env=PRIVATE 8", ".stintignore=notes/\n/gone/deep\n")
	commitAll(t, dir)
	sh(t, dir, `echo PRIVATE | tee -a keys.env >> notes/edited; git add keys.env; rm -r notes/deleted gone data .env; git rm -q --cached untracked.env
git remote add origin https://me:PRIVATE@example.org/net.git; git config http.extraHeader PRIVATE`)
	s := mustScan(t, dir, Options{Exclude: []string{"data"}, SecretFiles: []string{dir + "/keys.env", dir + "/untracked.env"}})
	if text := fmt.Sprintf("%s", bundleOf(t, s)); strings.Contains(text, "PRIVATE") {
		t.Errorf("the bundle holds what was left out: %q", text)
	}
	same(t, "git's answers", sh(t, jobFolder(t, s), "git diff HEAD; git status --porcelain; git remote get-url origin"), "https://example.org/net.git\n")
}

func TestARemovedKeyDoesNotTravel(t *testing.T) {
	dir := project(t)
	write(t, dir, "deploy.pem=-----BEGIN PRIVATE KEY-----\n")
	commitAll(t, dir)
	write(t, dir, "deploy.pem=removed")
	if objects := bundleOf(t, mustScan(t, dir, Options{})).Objects; bytes.Contains(objects, []byte("PRIVATE")) {
		t.Errorf("the bundle holds the key: %q", objects)
	}
}

// makeHistory makes a line of commits on main. The last one also merges a commit that branches off at fork.
func makeHistory(t *testing.T, dir string, length, fork int) {
	var stream strings.Builder
	commit := func(mark int, parents string) {
		fmt.Fprintf(&stream, "commit refs/heads/main\nmark :%d\ncommitter a <a@example.org> %d +0000\ndata 0\n%s\n", mark, 1_000_000_000+mark, parents)
	}
	for mark := 1; mark <= length; mark++ {
		commit(mark, "")
	}
	commit(length+1, fmt.Sprintf("from :%d\n", fork))
	commit(length+2, fmt.Sprintf("from :%d\nmerge :%d\n", length, length+1))
	git(t, dir, "init", "-q", "-b", "main")
	_, err := tellGit(t.Context(), dir, strings.NewReader(stream.String()), "fast-import", "--quiet")
	check(t, err)
}

func TestALongHistoryIsCutWhereTheVersionStaysRight(t *testing.T) {
	dir := project(t)
	makeHistory(t, dir, maxCommits+500, maxCommits-1500)
	const describe = "git describe --tags --always; git describe --tags --always --match 'v*'"
	sh(t, dir, "git tag v0.1 HEAD~10400")
	copied := jobFolder(t, mustScan(t, dir, Options{}))
	same(t, "with the tag out of reach", sh(t, copied, "git tag; git rev-parse HEAD --is-shallow-repository"), git(t, dir, "rev-parse", "HEAD")+"\ntrue\n")

	sh(t, dir, "git tag v0.2 HEAD~1200; git tag latest HEAD~3")
	copied = jobFolder(t, mustScan(t, dir, Options{}))
	same(t, "the description", sh(t, copied, describe), sh(t, dir, describe))
	same(t, "the commits", git(t, copied, "rev-list", "--count", "HEAD"), "2004")
}

func TestTheRepositorysDigestFollowsWhatTravels(t *testing.T) {
	dir := project(t)
	sh(t, dir, "git init -q\n"+firstCommits+"echo edit >> a.py")
	opts := Options{CacheDir: t.TempDir()}
	last := mustScan(t, dir, opts).Repository.Digest
	for _, step := range []struct {
		script  string
		changes bool
	}{
		{"true", false}, {"echo again >> a.py; touch loose", false}, {"git commit -qam edit", true}, {"git tag v2", true}, {"git tag -f v2 HEAD~", true},
		{"git checkout -qb side", true}, {"git remote set-url origin /elsewhere", true}, {"rm empty", true},
	} {
		sh(t, dir, step.script)
		digest := mustScan(t, dir, opts).Repository.Digest
		same(t, "whether the digest changes after "+step.script, digest != last, step.changes)
		last = digest
	}
	cached := mustScan(t, dir, opts)
	same(t, "whether git was asked again", cached.Repository.selected != nil, false)
	bundleOf(t, cached)
	git(t, dir, "tag", "v3")
	_, err := cached.Repository.load(t.Context())
	same(t, "whether packing sees a new tag", errors.Is(err, ErrChanged), true)
}

func TestOnlyAProjectsOwnCommitCounts(t *testing.T) {
	unborn := project(t)
	git(t, unborn, "init", "-q")
	home := os.Getenv("HOME")
	write(t, home, ".bashrc", "tracked/a.py")
	commitAll(t, home)
	write(t, home, "untracked/a.py")
	for dir, want := range map[string]bool{unborn: false, home + "/untracked": false, home + "/tracked": true} {
		s := mustScan(t, dir, Options{})
		commit, _ := CommitOf(t.Context(), dir)
		same(t, dir, []bool{s.Commit != "", s.Repository != nil, commit != ""}, []bool{want, want, want})
	}
}

func TestRemotesLoseTheirCredentials(t *testing.T) {
	for address, want := range map[string]string{
		"https://example.org/a%20b.git":           "https://example.org/a%20b.git",
		"https://token@example.org/a.git":         "https://example.org/a.git",
		"https://me:p@ss@example.org:8/a?token=t": "https://example.org:8/a",
		"https://me:12/34@example.org/a":          "",
		"https://me:p%ss@example.org/a":           "",
		"ssh://git:pass@[::1]/a":                  "ssh://git@[::1]/a",
		"git@example.org:a/b.git":                 "git@example.org:a/b.git",
		"me:pass@example.org:a":                   "",
		"ext::fetch --token t":                    "",
		"../other":                                "../other",
	} {
		same(t, address, withoutCredentials(address), want)
	}
}

func FuzzGitOutput(f *testing.F) {
	f.Add("100644 blob e69de29\ta b")
	f.Add("1 .M N... 100644 100644 100644 e69de29 e69de29 a b")
	f.Add("u UU N... 100644 100644 100644 100644 e6 e6 e6 a b")
	f.Fuzz(func(t *testing.T, record string) {
		e, _ := parseTreeEntry(record)
		c, _ := parseChange(record)
		if !strings.HasSuffix(record, e.Path) || !strings.HasSuffix(record, c.staged.Path) {
			t.Errorf("%q gave the paths %q and %q", record, e.Path, c.staged.Path)
		}
	})
}
