package local

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/testbin"
)

// A scheduler is killed after it has handed a notification to a slow process, and before it has recorded the job's end.
func TestANotificationIsNotRepeatedByAKilledScheduler(t *testing.T) {
	m := newMachine(t, "")
	bin := t.TempDir()
	m.Must("sh", "-c", `cp "$0/stint" "$0/stint-agent" "$1"`, testbin.Dir(t), bin)
	notify := `echo "$STINT_JOB_ID" >>"$SHARED/sent"`
	m.Exec(filepath.Join(bin, "stint"), "run", "-d", "--id", "first", "--notify", notify, "--", "sh", "-c", "await go; exit 1")
	m.awaitScheduler()
	// This job ends with the first. Its notification is larger than a pipe, so the scheduler waits for it to be read.
	m.with("LARGE="+strings.Repeat("x", 100_000)).submit("second", "true", "--after", "first", "--notify", notify)
	m.Program("slow", `export SHARED='`+m.shared+`'
[ "$3" = notify ] || exit 0
echo >>"$SHARED/started"
"$SHARED/await" gate
'`+m.StintPath()+`' "$@"
echo >>"$SHARED/finished"`)
	m.Must("mv", filepath.Join(m.shared, "slow"), filepath.Join(bin, "stint"))
	m.open("go")
	m.awaitLines("started", 2)
	m.killScheduler()

	// The slow processes go on once the job is gone, or once the next scheduler has had time to overtake them.
	removed := make(chan harness.Result, 1)
	go func() {
		m.Try("wait", "first")
		removed <- m.Try("rm", "first")
	}()
	var r harness.Result
	select {
	case r = <-removed:
		m.open("gate")
	case <-time.After(time.Second):
		m.open("gate")
		r = <-removed
	}
	if r.Code != 0 {
		t.Fatal(r.Stderr)
	}
	m.awaitLines("finished", 2)
	if sent := slices.Sorted(slices.Values(m.awaitLines("sent", 2))); !slices.Equal(sent, []string{"first", "second"}) {
		t.Errorf("notifications were sent for %q", sent)
	}
}
