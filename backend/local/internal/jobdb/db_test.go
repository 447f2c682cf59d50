package jobdb

import (
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/stintml/stint/backend/local/internal/machine"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func insert(id string, state job.State) func(*Tx) error {
	return func(tx *Tx) error {
		tx.Insert(&JobRecord{Status: job.Status{ID: id, State: state}})
		return nil
	}
}

func TestAFailedWriteUndoesItsTransactionAndKeepsTheSecrets(t *testing.T) {
	ctx := t.Context()
	folder := Folder(t.TempDir())
	check(t, Create(ctx, folder))
	db, err := Open(ctx, folder)
	check(t, err)
	defer db.Close()
	check(t, db.Update(ctx, insert("a", job.Queued)))
	check(t, folder.WritePrivate("a", plan.Private{}))

	err = db.Update(ctx, func(tx *Tx) error {
		j, err := tx.Get("a")
		check(t, err)
		tx.StopJob(j, job.ReasonCancelled, "")
		return errors.Join(insert("b", job.Queued)(tx), insert("a", job.Queued)(tx), insert("c", job.Queued)(tx))
	})
	if err == nil || !strings.Contains(err.Error(), "UNIQUE") {
		t.Errorf("inserting an ID twice gave %v", err)
	}
	if got := live(t, db); got != "a" || folder.PrivateErased("a") {
		t.Errorf("the database holds %q, and the secrets were erased: %v", got, folder.PrivateErased("a"))
	}
}

func TestANetworkFileSystemIsRefused(t *testing.T) {
	err := checkDisk("/home/me/state", func(string) (machine.Disk, error) { return machine.Disk{Network: "NFS"}, nil })
	if !errors.Is(err, job.ErrUnsupported) || !strings.Contains(err.Error(), "NFS") || !strings.Contains(err.Error(), "stateDir") {
		t.Errorf("got %v", err)
	}
}

func TestManyCreateTheDatabaseAtOnceInAnOddlyNamedFolder(t *testing.T) {
	folder := Folder(t.TempDir() + "/a b?c#d%20é")
	var all sync.WaitGroup
	for _, id := range strings.Fields("a b c d j f g h") {
		all.Go(func() {
			if err := Create(t.Context(), folder); err != nil {
				t.Error(err)
				return
			}
			db, err := Open(t.Context(), folder)
			if err == nil {
				err = errors.Join(db.Update(t.Context(), insert(id, job.Queued)), db.Close())
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	db, err := Open(t.Context(), folder)
	check(t, err)
	defer db.Close()
	if got := live(t, db); len(got) != len("a b c d j f g h") {
		t.Errorf("the database holds %q", got)
	}
}

func live(t *testing.T, db *DB) string {
	t.Helper()
	var ids []string
	check(t, db.Update(t.Context(), func(tx *Tx) error {
		ids = nil
		for _, j := range tx.Live() {
			ids = append(ids, j.ID)
		}
		return nil
	}))
	return strings.Join(ids, " ")
}

func TestTheSchedulersCacheFollowsTheDatabase(t *testing.T) {
	ctx := t.Context()
	folder := Folder(t.TempDir())
	check(t, Create(ctx, folder))
	command, err := Open(ctx, folder)
	check(t, err)
	defer command.Close()
	scheduler, err := OpenForScheduler(ctx, folder)
	check(t, err)
	defer scheduler.Close()

	set := func(id string, state job.State) func(*Tx) error {
		return func(tx *Tx) error {
			j, err := tx.Get(id)
			if err != nil {
				return err
			}
			j.State = state
			tx.Put(j)
			return nil
		}
	}
	remove := func(tx *Tx) error {
		tx.Remove("b")
		return nil
	}
	type changes = []func(*Tx) error
	for _, step := range []struct {
		changes changes
		want    string
	}{
		{changes{insert("a", job.Held), insert("b", job.Queued)}, "b"},
		{changes{insert("c", job.Queued), set("a", job.Queued)}, "a b c"},
		{changes{set("b", job.Cancelled), remove}, "a c"},
		{changes{set("a", job.Held), insert("b", job.Queued)}, "c b"},
	} {
		for _, change := range step.changes {
			check(t, command.Update(ctx, change))
		}
		if got := live(t, scheduler); got != step.want {
			t.Fatalf("the scheduler sees %q, want %q", got, step.want)
		}
	}

	refused := errors.New("refused")
	if err := scheduler.Update(ctx, func(tx *Tx) error { return errors.Join(set("c", job.Failed)(tx), refused) }); !errors.Is(err, refused) {
		t.Fatal(err)
	}
	if got := live(t, scheduler); got != "c b" {
		t.Errorf("after a failed transaction the scheduler sees %q", got)
	}
}
