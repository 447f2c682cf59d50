package local

import (
	"os"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
)

func (m *machine) sql(statement string) {
	db := m.LocalDatabase()
	defer db.Close()
	_, err := db.Exec(statement)
	m.Check(err)
}

func TestADamagedEntryHidesNoOther(t *testing.T) {
	m := newMachine(t, "")
	m.submit("damaged", "true", "--hold")
	m.submit("whole", "true", "--hold")
	m.sql("UPDATE jobs SET entry = '{' WHERE id = 'damaged'")
	if jobs := m.List(); len(jobs) != 2 || jobs[0].State != job.Held || jobs[1].State != job.Unknown {
		t.Errorf("got %+v", jobs)
	}
	m.Stint("rm", "damaged")
}

func TestANewerDatabaseIsRefused(t *testing.T) {
	m := newMachine(t, "")
	m.submit("running", "await go")
	m.AwaitState("running", job.Running)
	scheduler := m.awaitScheduler()
	m.sql("PRAGMA user_version = 3")
	m.refused("has version 3 and this stint reads up to 2", "ls")
	m.refused("upgrade stint", "run", "--", "true")
	m.open("go")
	m.Await("the older scheduler to leave", func() bool { return !scheduler.Alive() })
}

func TestAJobThatCannotBeStartedHoldsUpNoOther(t *testing.T) {
	m := newMachine(t, "slots: 1")
	m.submit("plan", "true", "--hold")
	m.submit("private", "true", "--hold")
	m.sql("UPDATE plans SET plan = '{' WHERE id = 'plan'")
	m.Check(os.Remove(m.LocalState("private", "private")))
	m.Stint("release", "plan", "private")
	m.Stint("run", "--", "true")
	for id, want := range map[string]string{"plan": "plan in the job database is damaged", "private": "reading the submitter's environment"} {
		if status := m.AwaitState(id, job.Failed); !strings.Contains(status.Message, want) {
			t.Errorf("%s failed with %q", id, status.Message)
		}
		m.Stint("rm", id)
	}
}
