//go:build e2e

package bench

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// TestLook measures the commands that look at jobs, from far away.
func TestLook(t *testing.T) {
	t.Run("jobs", lookAtJobs)
	t.Run("sweep", lookAtSweep)
}

const lookedAt = 100

// look reports a command's time against that of `ssh true`.
func (u *farUser) look(t *testing.T, limit float64, what string, args ...string) {
	times := medians(5, runs(u.User, "stint", args...), func() { u.overSSH("true") })
	atMost(t, limit, times[0], "ssh true, for "+what, times[1])
}

// copyJob copies the folder of a job or trial that has ended, since a hundred would take minutes to run.
func (u *farUser) copyJob(from, to string) {
	source := filepath.Join(u.storage, "jobs", from)
	copied := filepath.Join(u.storage, "jobs", to)
	u.Must("cp", "-a", source, copied)
	u.Check(filepath.WalkDir(copied, func(name string, _ os.DirEntry, err error) error {
		if err != nil || filepath.Ext(name) != ".json" {
			return err
		}
		data, err := os.ReadFile(name)
		if err != nil {
			return err
		}
		return os.WriteFile(name, []byte(strings.ReplaceAll(string(data), `"`+from+`"`, `"`+to+`"`)), 0o600)
	}))
}

const trains = "echo step=1 loss=0.5; echo weights >model"

func lookAtJobs(t *testing.T) {
	u := farAway(t, roundTrip)
	u.Stint("wait", u.Submit("--id", "ended", "--no-workdir", "--", "sh", "-c", trains))
	for i := range lookedAt - 2 {
		u.copyJob("ended", "copy"+strconv.Itoa(i))
	}
	u.Submit("--id", "held", "--hold", "--no-workdir", "--", "true")
	u.Equal(len(u.List("--limit", "0")), lookedAt)
	u.look(t, 4, "ls of 100 jobs", "ls", "--limit", "0")
	u.look(t, 4, "get of a held job", "get", "held")
	u.look(t, 5, "get of an ended job with results", "get", "ended")
}

func lookAtSweep(t *testing.T) {
	u := farAway(t, roundTrip)
	u.Submit("--id", "big", "--hold", "--no-workdir", "--sweep", "n="+upTo(lookedAt, ","), "--", "sh", "-c", trains, "{{n}}")
	u.look(t, 4, "ls of 100 held trials", "ls")
	u.look(t, 5, "get of 100 held trials", "get", "big")
	u.Stint("release", "big.0")
	u.Stint("wait", "big.0")
	for i := 1; i < lookedAt; i++ {
		u.copyJob("big.0", "big."+strconv.Itoa(i))
	}
	u.Contains(u.Stint("get", "big"), "100 succeeded", "best loss first")
	u.look(t, 5, "get of 100 ended trials", "get", "big")
	u.Equal(strings.Count(u.Stint("logs", "big"), "loss=0.5"), lookedAt)
	u.look(t, 20, "logs of 100 ended trials", "logs", "big")
}
