package local

import (
	"testing"

	"github.com/stintml/stint/job"
)

func (m *machine) sql(statement string) {
	db := m.LocalDatabase()
	defer db.Close()
	_, err := db.Exec(statement)
	m.Check(err)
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
