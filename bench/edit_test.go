//go:build e2e

package bench

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint/test/harness"
)

// TestEdit measures the loop of editing a file and running again, in a large project and from far away.
func TestEdit(t *testing.T) {
	t.Run("detach", editDetach)
	t.Run("resubmit", func(t *testing.T) { editResubmit(t, false) })
	t.Run("resubmit-git", func(t *testing.T) { editResubmit(t, true) })
	t.Run("input", editInput)
	t.Run("local", func(t *testing.T) { editLocal(t, false) })
	t.Run("local-git", func(t *testing.T) { editLocal(t, true) })
}

func editDetach(t *testing.T) {
	u := farAway(t, roundTrip)
	times := medians(11, func() { u.Submit("--hold", "--no-workdir", "--", "true") }, func() { u.overSSH("true") })
	atMost(t, 4, times[0], "ssh true", times[1])
}

// goSource is a copy of Go's own source tree, as a user's project.
type goSource struct {
	*harness.User
	files []string
	edits int
}

func withGoSource(u *harness.User, inGit bool) *goSource {
	u.Shell(`cp -a "$(go env GOROOT)/src/." . && chmod -R u+w .`)
	s := &goSource{User: u}
	u.Check(filepath.WalkDir(u.Project, func(file string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(file, ".go") && !strings.Contains(file, "/testdata/") {
			s.files = append(s.files, file)
		}
		return err
	}))
	if inGit {
		// Its objects are packed, as those of a clone are.
		u.Shell(`git init -q && git -c core.looseCompression=0 add -A && git -c gc.auto=0 -c user.name=test -c user.email=test@example.org commit -qm all &&
			git repack -adqF --window=0 && git status --short`)
	}
	u.Must("sync")
	return s
}

// edit adds a line in the middle of a file that it has not edited before. That is the worst case, since no edit replaces another.
func (s *goSource) edit() {
	const stride = 53
	s.edits++
	file := s.files[s.edits*stride%len(s.files)]
	text := s.Read(file)
	middle := strings.LastIndexByte(text[:len(text)/2], '\n') + 1
	s.Write(file, fmt.Sprintf("%s// edit %d\n%s", text[:middle], s.edits, text[middle:]))
}

// afterEdit returns a contender that is timed after an edit.
func (s *goSource) afterEdit(do func()) func() time.Duration {
	return func() time.Duration {
		s.edit()
		return timed(do)
	}
}

// cost returns how many bytes a command sends, and how many it adds to a folder.
func (u *farUser) cost(dir string, do func()) (sent, stored int64) {
	stored = -sizeOf(u, dir)
	sent = -u.link.Sent.Load()
	do()
	return sent + u.link.Sent.Load(), stored + sizeOf(u, dir)
}

func sizeOf(tb testing.TB, dir string) (size int64) {
	harness.Check(tb, filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			size += info.Size()
		}
		return err
	}))
	return size
}

func editResubmit(t *testing.T, inGit bool) {
	const edits, limit = 100, 100_000
	u := farAway(t, roundTrip)
	source := withGoSource(u.User, inGit)
	submit := func() { u.Submit("--hold", "--", "true") }
	rsync := runs(u.User, "rsync", "-a", "--exclude=.git", "./", "login:"+filepath.Join(u.shared, "rsync"))
	first, _ := u.cost(u.storage, submit)
	rsync()

	var sent, stored []int64
	measure := func() time.Duration {
		source.edit()
		var took time.Duration
		nowSent, nowStored := u.cost(u.storage, func() { took = timed(submit) })
		sent = append(sent, nowSent)
		stored = append(stored, nowStored)
		return took
	}
	var rsyncSent int64
	compare := func() {
		times := measuredMedians(3, measure, func() (took time.Duration) {
			rsyncSent, _ = u.cost(u.storage, func() { took = timed(rsync) })
			return took
		})
		atMost(t, 1, times[0], fmt.Sprintf("rsync, up to edit %d", source.edits), times[1])
	}
	compare()
	for source.edits < edits {
		measure()
	}
	compare()
	most := max(slices.Max(sent), slices.Max(stored))
	report(t, most <= limit, "of %d edits, the median sent %d KB and stored %d KB, and the largest %d KB and %d KB; target: at most %d KB",
		len(sent), median(sent)/1000, median(stored)/1000, slices.Max(sent)/1000, slices.Max(stored)/1000, limit/1000)
	note(t, "rsync sent %d KB for an edit, and stint %d KB for the whole tree", rsyncSent/1000, first/1000)
}

func median(values []int64) int64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// editInput adds a line in the middle of a large input.
func editInput(t *testing.T) {
	u := farAway(t, roundTrip)
	data := filepath.Join(u.Home, "rows.txt")
	u.Shell(`head -c 375000000 /dev/urandom | base64 >"$1"`, data)
	submit := func() { u.Submit("--hold", "--input", data, "--", "true") }
	rsync := runs(u.User, "rsync", "-a", data, "login:"+u.shared)
	submit()
	rsync()
	u.Must("sed", "-i", "3000000a one more", data)
	var ours, theirs time.Duration
	sent, stored := u.cost(u.storage, func() { ours = timed(submit) })
	rsyncSent, _ := u.cost(u.storage, func() { theirs = timed(rsync) })
	note(t, "a line added to 500 MB: %v, %d KB sent and %d KB stored; rsync: %v, %d KB sent", rounded(ours), sent/1000, stored/1000, rounded(theirs), rsyncSent/1000)
}

func editLocal(t *testing.T, inGit bool) {
	const trials = 20
	u := harness.NewUser(t)
	source := withGoSource(u, inGit)
	var values []string
	for i := range trials {
		values = append(values, strconv.Itoa(i))
	}
	// The copies are deleted only at the end. Deleting many files slows whatever makes the next ones.
	copies := t.TempDir()
	copyFolder := func() time.Duration {
		to, err := os.MkdirTemp(copies, "")
		u.Check(err)
		defer u.Must("sync")
		return timed(runs(u, "cp", "-a", ".", to))
	}
	run := runs(u, "stint", "run", "--", "true")
	first := timed(run)
	times := measuredMedians(5, source.afterEdit(run), copyFolder, source.afterEdit(func() {
		u.Must("stint", "wait", u.Submit("--sweep", "n="+strings.Join(values, ","), "--", "true", "{{n}}"))
	}))
	atMost(t, 0.25, times[0], "cp -a, for run -- true after an edit", times[1])
	atMost(t, 4, times[2], "cp -a, for a sweep of 20 trials", times[1])
	note(t, "the first run in the folder: %v", rounded(first))
}
