//go:build e2e

package slurm

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
)

func TestASubmitThatIsCutMakesOneJobOrNone(t *testing.T) {
	t.Parallel()
	u, l := overLink(t)
	u.Export("TOKEN=hush")
	submit := func(id string) bool {
		u.Write("train.py", id)
		return u.Try("run", "-d", "--hold", "--id", id, "--secret", "TOKEN", "--", "true").Code == 0
	}
	t.Cleanup(func() { u.CancelJobs("hpc") })
	u.Equal(submit("cut-first"), true) // sends the agent
	sent, received := l.Sent.Load(), l.Received.Load()
	u.Equal(submit("cut-never"), true)
	sent, received = l.Sent.Load()-sent, l.Received.Load()-received

	// The requests that write come in the second half of what is sent, and their replies at the end of what is received.
	cuts := []func(){
		func() { l.CutAfterSending(sent * 6 / 10) },
		func() { l.CutAfterSending(sent * 8 / 10) },
		func() { l.CutAfterSending(sent * 9 / 10) },
		func() { l.CutAfterReceiving(received - 1200) },
		func() { l.CutAfterReceiving(received - 800) },
		func() { l.CutAfterReceiving(received - 400) },
	}
	resumed := 0
	for i, cut := range cuts {
		id := "cut-" + strconv.Itoa(i)
		connections := l.Connections.Load()
		cut()
		submitted := submit(id)
		waiting := slices.DeleteFunc(u.slurmJobs(id), func(state string) bool { return state != "PENDING" })
		_, err := os.Stat(filepath.Join(u.storage, "jobs", id))
		if submitted != (len(waiting) == 1) || len(waiting) > 1 || submitted != (err == nil) {
			t.Errorf("%s was submitted: %v. Slurm has %q, and its folder gives %v", id, submitted, waiting, err)
		}
		if submitted && l.Connections.Load() > connections {
			resumed++
		}
	}
	if resumed == 0 {
		t.Error("no submit went on after a cut")
	}
	t.Logf("%d of %d submits went on after a cut", resumed, len(cuts))
}
