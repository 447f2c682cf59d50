package snapshot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/stintml/stint/internal/protocol/archive"
	"github.com/stintml/stint/job"
)

// project returns an empty folder, in a world with no git configuration.
func project(tb testing.TB) string {
	tb.Setenv("HOME", tb.TempDir())
	tb.Setenv("XDG_CONFIG_HOME", "")
	tb.Setenv("GIT_CONFIG_NOSYSTEM", "1")
	dir, err := realPath(tb.TempDir())
	check(tb, err)
	return dir
}

type failer interface {
	Helper()
	Fatalf(string, ...any)
}

func check(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// write takes NAME, NAME=CONTENT, NAME->TARGET and FOLDER/.
func write(t failer, dir string, files ...string) {
	t.Helper()
	for _, file := range files {
		name, content, _ := strings.Cut(file, "=")
		name, target, isLink := strings.Cut(name, "->")
		check(t, os.MkdirAll(filepath.Dir(dir+"/"+name), 0o755))
		if isLink {
			check(t, os.Symlink(target, filepath.Join(dir, name)))
		} else if !strings.HasSuffix(name, "/") {
			check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
		}
	}
}

func git(t failer, dir string, args ...string) string {
	t.Helper()
	cmd := exec.Command("git", append([]string{"-c", "user.name=test", "-c", "user.email=test@example.org"}, args...)...)
	var stderr strings.Builder
	cmd.Dir = dir
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("git %q: %v: %s", args, err, &stderr)
	}
	return strings.TrimSuffix(string(out), "\n")
}

func commitAll(t failer, dir string) {
	git(t, dir, "init", "-q")
	git(t, dir, "add", "-A")
	git(t, dir, "commit", "-q", "--allow-empty", "-m", "all")
}

func mustScan(t failer, dir string, opts Options) *Snapshot {
	t.Helper()
	s, err := Scan(context.Background(), dir, opts)
	check(t, err)
	return s
}

func (s *Snapshot) files() []string {
	var files []string
	for _, e := range s.entries {
		if !e.mode.IsDir() {
			files = append(files, e.path)
		}
	}
	slices.Sort(files)
	return files
}

func same(t failer, what string, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func unpack(t *testing.T, s *Snapshot) string {
	t.Helper()
	var packed bytes.Buffer
	check(t, s.Pack(t.Context(), &packed))
	dest := filepath.Join(t.TempDir(), "copy")
	check(t, stackOf(&packed, s.Times()).ExtractInput(t.Context(), dest))
	return dest
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	check(t, err)
	return string(data)
}

func TestWhatIsShipped(t *testing.T) {
	for name, c := range map[string]struct {
		files          []string
		want, linkable string
	}{
		"a usual .gitignore": {
			files: []string{".gitignore=*.json\n!config.json\ndata/*\n.env\n", "a.json", "config.json", "data/x", ".env", "src/data/m.py"},
			want:  ".gitignore config.json src/data/m.py", linkable: ".env data",
		},
		".stintignore adds and takes back": {
			files: []string{".gitignore=*.json\n", ".stintignore=.*ignore\ndocs/\n!a.json\n", "a.json", "b.json", "docs/x", "m.py"},
			want:  "a.json m.py",
		},
		".stintignore reaches into an ignored folder only by name": {
			files: []string{".gitignore=.*\nout/\nbig/\n", ".stintignore=!out/deep/best.pt\n!*.cfg\n", "out/deep/best.pt", "out/deep/last.pt", "big/a.cfg"},
			want:  "out/deep/best.pt",
		},
		"a folder that is taken back comes whole": {
			files: []string{".gitignore=.*\ndata/\n*.csv\n", ".stintignore=!data/\n*.tmp\n", "data/a.csv", "data/b.tmp", "c.csv"},
			want:  "data/a.csv", linkable: "data/b.tmp",
		},
		"results and git's folder never": {
			files: []string{".stintignore=!stint-out\n!.git\n.stintignore", "stint-out/x/model", "sub/stint-out/y", ".git/junk", "m.py"},
			want:  "m.py",
		},
		"an environment that ignores itself": {
			files: []string{".venv/.gitignore=*", ".venv/bin/python", "m.py"},
			want:  "m.py", linkable: ".venv",
		},
		"data with a placeholder": {
			files: []string{".gitignore=.gitignore\ndata/*\n!.gitkeep\n", "data/.gitkeep", "data/raw/a", "data/b", "data/__pycache__/c"},
			want:  "data/.gitkeep", linkable: "data/b data/raw",
		},
		"a lone CR ends a line only in .stintignore": {
			files: []string{".gitignore=Icon\r\r\n.*\n", ".stintignore=a\rb\r", "a", "b", "Icon\r", "Icon"},
			want:  "Icon",
		},
		"BOM, CRLF and UTF-16": {
			files: []string{".gitignore=\xef\xbb\xbfa\r\n\r\n.*\r\n", ".stintignore=\xff\xfeb\x00\r\x00\n\x00", "a", "b", "c"},
			want:  "c",
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := project(t)
			t.Setenv("PATH", "")
			write(t, dir, c.files...)
			s := mustScan(t, dir, Options{})
			same(t, "files", s.files(), strings.Fields(c.want))
			same(t, "linkable", s.Linkable, strings.Fields(c.linkable))
			copied := unpack(t, s)
			for _, path := range s.Linkable {
				if _, err := os.Lstat(filepath.Join(copied, path)); err == nil {
					t.Errorf("the copy has %s, so it cannot be linked", path)
				}
			}
		})
	}
}

func TestOwnStateIsLeftOut(t *testing.T) {
	dir := project(t)
	write(t, dir, "m.py", "home/db", "cache/x", "in/big")
	s := mustScan(t, dir, Options{CacheDir: filepath.Join(dir, "cache"), Exclude: []string{filepath.Join(dir, "home"), "in/big", dir, "/"}})
	same(t, "files", s.files(), []string{"m.py"})
}

func TestModesLinksAndEmptyFoldersSurvive(t *testing.T) {
	dir := project(t)
	write(t, dir, "bin/run.sh=echo", "empty/", "inner->bin/run.sh", "bin/absolute->"+dir+"/inner",
		"loop->loop", "bin/up->..", "outer->../elsewhere", "odd \xff\n name=x")
	check(t, os.Chmod(filepath.Join(dir, "bin/run.sh"), 0o750))
	check(t, syscall.Mkfifo(filepath.Join(dir, "pipe"), 0o600))
	s := mustScan(t, dir, Options{})
	if len(s.Warnings) != 1 || !strings.Contains(s.Warnings[0], `"outer"`) {
		t.Errorf("warnings = %q, want one about the outer link", s.Warnings)
	}
	copied := unpack(t, s)
	info, err := os.Stat(filepath.Join(copied, "inner"))
	check(t, err)
	same(t, "mode", info.Mode(), os.FileMode(0o750))
	for link, want := range map[string]string{
		"inner": "bin/run.sh", "bin/absolute": "../inner", "loop": "loop", "bin/up": "..", "outer": filepath.Dir(dir) + "/elsewhere",
	} {
		got, err := os.Readlink(filepath.Join(copied, link))
		check(t, err)
		same(t, link, got, want)
	}
	same(t, "the copy's digest", mustScan(t, copied, Options{}).Digest, s.Digest)
}

func TestDigestFollowsContentAlone(t *testing.T) {
	dir := project(t)
	opts := Options{CacheDir: t.TempDir()}
	write(t, dir, "a=1")
	seen := map[string]bool{mustScan(t, dir, opts).Digest: true}
	check(t, os.Chtimes(filepath.Join(dir, "a"), time.Unix(5, 0), time.Unix(5, 0)))
	if !seen[mustScan(t, dir, opts).Digest] {
		t.Error("a new time changed the digest")
	}
	for i, change := range []func(){
		func() {
			write(t, dir, "a=2")
			check(t, os.Chtimes(filepath.Join(dir, "a"), time.Unix(5, 0), time.Unix(5, 0)))
		},
		func() { write(t, dir, "a=3") },
		func() { write(t, dir, "a=4") },
		func() { check(t, os.Chmod(filepath.Join(dir, "a"), 0o755)) },
		func() { check(t, os.Rename(filepath.Join(dir, "a"), filepath.Join(dir, "b"))) },
		func() { write(t, dir, "out/") },
	} {
		change()
		digest := mustScan(t, dir, opts).Digest
		if seen[digest] {
			t.Errorf("change %d left the digest as it was", i)
		}
		seen[digest] = true
	}
}

func TestStoredBundleGetsTheTimesOfALaterScan(t *testing.T) {
	dir := project(t)
	write(t, dir, "a=1", "link->a", "sub/b=2", "z=3")
	var stored, table bytes.Buffer
	check(t, mustScan(t, dir, Options{}).Pack(t.Context(), &stored))
	want := map[string]time.Time{"a": time.Unix(9, 1), "sub": time.Unix(7, 0), "sub/b": time.Unix(9, 2), "z": time.Unix(-5, 0)}
	for name, modified := range want {
		check(t, os.Chtimes(filepath.Join(dir, name), modified, modified))
	}
	check(t, archive.Timetable{"input": {1}, archive.Self: mustScan(t, dir, Options{}).Times()}.Pack(t.Context(), &table))
	times, err := archive.ReadTimes(t.Context(), &table, archive.Self)
	check(t, err)
	copied := t.TempDir()
	check(t, stackOf(&stored, times).ExtractInput(t.Context(), copied))
	for name, modified := range want {
		info, err := os.Stat(filepath.Join(copied, name))
		check(t, err)
		same(t, name, info.ModTime(), modified)
	}
}

func TestSecretFileIsShippedUnderNoName(t *testing.T) {
	dir := project(t)
	write(t, dir, "keys/secrets.env=TOKEN=1", "named->keys/secrets.env", "input/link->../keys/secrets.env", "input/rows")
	check(t, os.Link(filepath.Join(dir, "keys/secrets.env"), filepath.Join(dir, ".env")))
	opts := Options{SecretFiles: []string{filepath.Join(dir, "named")}}
	s := mustScan(t, dir, opts)
	same(t, "files", s.files(), []string{"input/link", "input/rows", "named"})
	same(t, "what a local job gets", s.Linkable, []string{".env"})
	s, err := ScanInput(t.Context(), filepath.Join(dir, "input"), opts)
	check(t, err)
	same(t, "the input's files", s.files(), []string{"rows"})
	_, err = ScanInput(t.Context(), filepath.Join(dir, ".env"), opts)
	refused(t, err, "cannot also be an input")
}

func TestUnchangedFilesAreNotReadAgain(t *testing.T) {
	dir := project(t)
	write(t, dir, "a=12345", "sub/b=678")
	var bytesRead int64
	opts := Options{CacheDir: t.TempDir(), Progress: func(done, _ int64) { bytesRead = done }}
	first := mustScan(t, dir, opts)
	same(t, "bytes read at first", bytesRead, int64(8))
	for deadline := time.Now().Add(time.Minute); bytesRead > 0; time.Sleep(20 * time.Millisecond) {
		bytesRead = 0
		if time.Now().After(deadline) {
			t.Fatal("the files are read at every scan")
		}
		same(t, "digest", mustScan(t, dir, opts).Digest, first.Digest)
	}
	write(t, dir, "sub/b=679")
	mustScan(t, dir, opts)
	same(t, "bytes read after an edit", bytesRead, int64(3))

	damaged := []byte(read(t, first.cachePath))
	damaged[len(damaged)-10]++
	check(t, os.WriteFile(first.cachePath, damaged, 0o600))
	mustScan(t, dir, opts)
	same(t, "bytes read with a damaged cache", bytesRead, int64(8))
}

func TestFileWrittenDuringTheScanIsNotCached(t *testing.T) {
	now := time.Unix(1000, 500_000_001)
	for changed, want := range map[time.Time]bool{
		now: false, now.Add(-time.Millisecond): false, now.Add(time.Hour): false, now.Add(-time.Second): true,
		time.Unix(999, 0): false, time.Unix(997, 0): true,
	} {
		same(t, changed.String(), fileStat{changed: changed.UnixNano()}.settled(now), want)
	}
}

func TestPackShipsWhatWasScannedOrNothing(t *testing.T) {
	dir := project(t)
	write(t, dir, "log=one\n")
	s := mustScan(t, dir, Options{})
	write(t, dir, "log=one\ntwo\n")
	same(t, "a log that grew", read(t, unpack(t, s), "log"), "one\n")
	for name, change := range map[string]func(){
		"edited":    func() { write(t, dir, "log=uno\n") },
		"truncated": func() { write(t, dir, "log=o") },
		"removed":   func() { check(t, os.Remove(filepath.Join(dir, "log"))) },
	} {
		write(t, dir, "log=one\n")
		change()
		if err := s.Pack(t.Context(), io.Discard); !errors.Is(err, ErrChanged) {
			t.Errorf("%s: %v, want ErrChanged", name, err)
		}
	}
}

func refused(t *testing.T, err error, words ...string) {
	t.Helper()
	if !errors.Is(err, job.ErrInvalid) {
		t.Fatalf("error = %v, want a refusal", err)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q is missing from: %v", word, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	dir := project(t)
	write(t, dir, "m.py=x", "assets/imagenet/a.tar", "assets/README=x", "\x1b[31m")
	check(t, os.Truncate(filepath.Join(dir, "assets/imagenet/a.tar"), 50<<30))
	_, err := Scan(t.Context(), dir, Options{Progress: func(int64, int64) { t.Error("a file was read") }})
	refused(t, err, "limit of 1 GiB", "50 GiB  assets/imagenet/", ".stintignore", "--input", `\x1b[31m`)

	_, err = scan(t.Context(), dir, Options{}, &walker{limits: limits{size: 1 << 50, count: 3}})
	refused(t, err, "6 files, over the limit of 3", "assets/ (2 files)")

	_, err = Scan(t.Context(), filepath.Join(dir, "m.py"), Options{})
	refused(t, err, "not a folder")
	_, err = ScanInput(t.Context(), filepath.Join(dir, "nothing"), Options{})
	refused(t, err, "does not exist")

	home := os.Getenv("HOME")
	write(t, home, ".ssh/key=secret")
	_, err = Scan(t.Context(), home, Options{})
	refused(t, err, "home folder", ".ssh/", "--workdir")
	write(t, home, ".stintignore=.*", "m.py")
	same(t, "a home with rules", mustScan(t, home, Options{}).files(), []string{"m.py"})
}

func TestInputs(t *testing.T) {
	dir := project(t)
	write(t, dir, "blobs/1=weights", "model/.gitignore=*", "model/w->../blobs/1")
	folder, err := ScanInput(t.Context(), filepath.Join(dir, "model"), Options{})
	check(t, err)
	file, err := ScanInput(t.Context(), filepath.Join(dir, "model/w"), Options{})
	check(t, err)
	copiedFolder := unpack(t, folder)
	copiedFile := unpack(t, file)
	check(t, os.RemoveAll(dir))
	same(t, "a file in a folder", read(t, copiedFolder, "w"), "weights")
	same(t, "a single file", read(t, copiedFile), "weights")
}

func TestIgnoredByNamesTheRule(t *testing.T) {
	dir := project(t)
	write(t, dir, ".gitignore=# data\nout/\n", "src/.stintignore=*.csv", "out/a/b", "src/x.csv", "src/m.py")
	for rel, want := range map[string]string{
		"out/a/b": ".gitignore:2: out/", "./src/x.csv": "src/.stintignore:1: *.csv", "src/m.py": "", "../out": "", ".": "",
	} {
		rule, ignored := IgnoredBy(dir, rel)
		same(t, rel, []any{rule, ignored}, []any{want, want != ""})
	}
}

func BenchmarkUnchangedFolder(b *testing.B) {
	dir := project(b)
	for i := range 20_000 {
		write(b, dir, fmt.Sprintf("pkg%d/module%d.py=%d", i/100, i, i%50))
	}
	commitAll(b, dir)
	time.Sleep(2 * time.Second)
	git(b, dir, "status")
	opts := Options{CacheDir: b.TempDir()}
	mustScan(b, dir, opts)
	b.Run("scan", func(b *testing.B) {
		for b.Loop() {
			mustScan(b, dir, opts)
		}
	})
	b.Run("git-status", func(b *testing.B) {
		for b.Loop() {
			git(b, dir, "status")
		}
	})
}

// stackOf returns the stack of one archive, which can be read once.
func stackOf(packed io.Reader, times archive.Times) archive.Stack {
	open := func(context.Context, string) (io.ReadCloser, error) { return io.NopCloser(packed), nil }
	return archive.Stack{Digests: []string{""}, Times: times, Open: open}
}
