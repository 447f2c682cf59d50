package local

import (
	"database/sql"
	"os"
	"path/filepath"
	"strings"
	"testing"

	_ "modernc.org/sqlite"

	"github.com/stintml/stint/job"
)

func TestASnapshotIsStoredOnceAndGoesWithItsLastJob(t *testing.T) {
	m := newMachine(t, "")
	wantBundles := func(want int) {
		t.Helper()
		if found, _ := os.ReadDir(m.state("bundles")); len(found) != want {
			t.Errorf("%d bundles are stored, want %d", len(found), want)
		}
	}
	m.write(filepath.Join(m.project, "train.py"), "1")
	m.submit("a", "true", "--hold")
	m.submit("b", "true", "--hold")
	m.write(filepath.Join(m.project, "train.py"), "22")
	m.refused("exists", "run", "-d", "--id", "a", "--", "true")
	wantBundles(2) // the code and its times
	m.stint("rm", "a")
	wantBundles(2)
	m.stint("release", "b")
	m.stint("wait", "b")
	m.stint("rm", "b")
	wantBundles(0)

	// As a submit that was killed half way leaves them.
	m.write(m.state("bundles", "abc.tar.zst"), "")
	m.write(m.state("private", "nobody"), "orphaned-secret")
	m.stint("prune", "--older-than", "1h")
	if wantBundles(0); m.holds("orphaned-secret") != "" {
		t.Error("prune left an orphaned environment")
	}
}

func (m *machine) sql(statement string) {
	db, err := sql.Open("sqlite", "file:"+m.state("stint.db")+"?_pragma=busy_timeout(60000)")
	m.check(err)
	defer db.Close()
	_, err = db.Exec(statement)
	m.check(err)
}

func TestADamagedEntryHidesNoOther(t *testing.T) {
	m := newMachine(t, "")
	m.submit("damaged", "true", "--hold")
	m.submit("whole", "true", "--hold")
	m.sql("UPDATE jobs SET entry = '{' WHERE id = 'damaged'")
	if jobs := decode[[]job.Status](m, "ls"); len(jobs) != 2 || jobs[0].State != job.Held || jobs[1].State != job.Unknown {
		t.Errorf("got %+v", jobs)
	}
	m.stint("rm", "damaged")
}

func TestANewerDatabaseIsRefused(t *testing.T) {
	m := newMachine(t, "")
	m.submit("running", "await go")
	m.awaitState("running", job.Running)
	scheduler := m.awaitScheduler()
	m.sql("PRAGMA user_version = 3")
	m.refused("has version 3 and this stint reads up to 2", "ls")
	m.refused("upgrade stint", "run", "--", "true")
	m.open("go")
	m.eventually("the older scheduler to leave", func() bool { return !scheduler.Alive() })
}

func TestAJobThatCannotBeStartedHoldsUpNoOther(t *testing.T) {
	m := newMachine(t, "slots: 1")
	m.submit("plan", "true", "--hold")
	m.submit("private", "true", "--hold")
	m.sql("UPDATE plans SET plan = '{' WHERE id = 'plan'")
	m.check(os.Remove(m.state("private", "private")))
	m.stint("release", "plan", "private")
	m.stint("run", "--", "true")
	for id, want := range map[string]string{"plan": "plan in the job database is damaged", "private": "reading the submitter's environment"} {
		if status := m.awaitState(id, job.Failed); !strings.Contains(status.Message, want) {
			t.Errorf("%s failed with %q", id, status.Message)
		}
		m.stint("rm", id)
	}
}

func TestListFilters(t *testing.T) {
	m := newMachine(t, "")
	m.submit("a1", "await go", "--label", `k=<"é">`, "--queue", "q", "--name", "n")
	m.submit("a2", "true", "--hold", "--label", "k=v", "--sweep", "n=1,2")
	m.submit("b1", "true", "--hold", "--label", "other=v", "-e", "k=v")
	m.awaitState("a1", job.Running)
	for flags, want := range map[string]string{
		"--limit 2": "b1 a2", "--state held --limit 1": "b1", "--state running": "a1", "--state starting": "",
		`--label k=<"é">`: "a1", "--label k=v": "a2", "--queue q": "a1", "--name n": "a1", "--since 1h": "b1 a2 a1",
	} {
		var ids []string
		for _, status := range decode[[]job.Status](m, append([]string{"ls"}, strings.Fields(flags)...)...) {
			ids = append(ids, status.ID)
		}
		if got := strings.Join(ids, " "); got != want {
			t.Errorf("ls %s lists %q, want %q", flags, got, want)
		}
	}
}
