package local

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint/test/harness/testbin"
)

func TestANotificationOutlivesTheScheduler(t *testing.T) {
	m := newMachine(t, "")
	m.submit("job", "true", "--notify", `echo begun >>"$SHARED/sent"; await go; exit 3`)
	m.awaitLines("sent", 1)
	m.killScheduler()
	m.open("go")
	m.eventually("word of its failure", func() bool {
		return strings.Contains(strings.Join(m.get("job").Warnings, ""), "exit status 3")
	})
	m.wantLines("sent", "begun")
}

// A scheduler is killed after it has handed a notification to a slow process, and before it has recorded the job's end.
func TestANotificationIsNotRepeatedByAKilledScheduler(t *testing.T) {
	m := newMachine(t, "")
	bin := t.TempDir()
	if r := m.execute("sh", "-c", `cp "$0/stint" "$0/stint-agent" "$1"`, testbin.Dir(t), bin); r.code != 0 {
		t.Fatal(r.stderr)
	}
	notify := `echo "$STINT_JOB_ID" >>"$SHARED/sent"`
	m.execute(filepath.Join(bin, "stint"), "run", "-d", "--id", "first", "--notify", notify, "--", "sh", "-c", "await go; exit 1")
	m.awaitScheduler()
	// This job ends with the first. Its notification is larger than a pipe, so the scheduler waits for it to be read.
	m.with("LARGE="+strings.Repeat("x", 100_000)).submit("second", "true", "--after", "first", "--notify", notify)
	m.program("slow", `export SHARED='`+m.shared+`'
[ "$3" = notify ] || exit 0
echo >>"$SHARED/started"
"$SHARED/await" gate
'`+m.stintPath()+`' "$@"
echo >>"$SHARED/finished"`)
	if r := m.execute("mv", filepath.Join(m.shared, "slow"), filepath.Join(bin, "stint")); r.code != 0 {
		t.Fatal(r.stderr)
	}
	m.open("go")
	m.awaitLines("started", 2)
	m.killScheduler()

	// The slow processes go on once the job is gone, or once the next scheduler has had time to overtake them.
	removed := make(chan result, 1)
	go func() {
		m.try("wait", "first")
		removed <- m.try("rm", "first")
	}()
	var r result
	select {
	case r = <-removed:
		m.open("gate")
	case <-time.After(time.Second):
		m.open("gate")
		r = <-removed
	}
	if r.code != 0 {
		t.Fatal(r.stderr)
	}
	m.awaitLines("finished", 2)
	if sent := slices.Sorted(slices.Values(m.awaitLines("sent", 2))); !slices.Equal(sent, []string{"first", "second"}) {
		t.Errorf("notifications were sent for %q", sent)
	}
}
