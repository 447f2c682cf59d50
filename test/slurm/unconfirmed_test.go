//go:build e2e

package slurm

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
)

func (u *user) wantUnconfirmed(id string, state job.State, reason job.Reason) {
	u.Helper()
	if status := u.Get(id); status.State != state || status.Unconfirmed == nil || status.Unconfirmed.Reason != reason {
		u.Errorf("%s is %s and unconfirmed for %+v, want %s with %s", id, status.State, status.Unconfirmed, state, reason)
	}
}

// forgetCluster makes a job's entry as the first release wrote it.
func (u *user) forgetCluster(id string) {
	name := filepath.Join(u.storage, "jobs", id, "job.json")
	data, err := os.ReadFile(name)
	u.Check(errors.Join(err, os.WriteFile(name, regexp.MustCompile(`"cluster":\{.*?\},`).ReplaceAll(data, nil), 0o600)))
}

func TestTwoClustersShareAStorage(t *testing.T) {
	t.Parallel()
	a := direct(t)
	a.Export("TOKEN=kept")
	b := &user{User: a.With(), storage: a.storage}
	b.Project = t.TempDir()
	a.ownCluster("a")
	b.ownCluster("b")

	a.Write("code", "code\n")
	submit := func() string {
		return a.submit("--hold", "--secret", "TOKEN", "--", "sh", "-c", `[ "$TOKEN" = kept ] && cat code`)
	}
	waiting := submit()
	old := submit()
	abandoned := submit()
	a.forgetCluster(old)
	a.forgetCluster(abandoned)
	after := a.submit("--hold", "--after", old, "--", "true")
	own := b.submit("--hold", "--", "true")
	if number := b.Get(own).BackendID; number != a.Get(waiting).BackendID {
		t.Fatalf("the job on b is %s, and was to have the number of the one on a", number)
	}

	b.wantUnconfirmed(waiting, job.Held, job.ReasonOtherCluster)
	b.wantUnconfirmed(old, job.Unknown, job.ReasonUnknownCluster)
	b.Contains(b.Stint("ls"), "held (not confirmed: on another cluster)")
	b.Must("find", b.storage, "-mindepth", "2", "-maxdepth", "2", "-exec", "touch", "-d", "2 hours ago", "{}", "+")
	b.Stint("prune", "--older-than", "0s", "--force")
	for _, args := range [][]string{{"cancel", waiting}, {"release", waiting}, {"rm", "--force", waiting}, {"rm", old}} {
		b.Contains(b.Fails(1, args...), "another cluster")
	}
	b.Contains(b.refused("--after", waiting, "--", "true"), "another cluster")
	b.WantState(own, job.Held, "")

	a.Stint("release", waiting, old, after)
	a.Stint("wait", old, after)
	b.Contains(b.Stint("logs", "-f", waiting), "code")
	b.Stint("wait", waiting)

	a.Must("scancel", a.Get(abandoned).BackendID)
	b.Stint("rm", "--force", abandoned)
}

func TestControllerIsAway(t *testing.T) {
	t.Parallel()
	u := direct(t)
	dir := u.ownCluster("away")
	u.Export("TOKEN=kept")
	finish := filepath.Join(u.Project, "finish")
	held := u.submit("--secret", "TOKEN", "--hold", "--", "sh", "-c", `[ "$TOKEN" = kept ]`)
	ending := u.submit("--", "sh", "-c", `echo ready; until [ -e "$0" ]; do sleep 0.1; done`, finish)
	u.awaitOutput(ending, "ready")

	wantUnconfirmedRows := func(rows ...string) {
		t.Helper()
		listed := u.Try("ls").Exits(1)
		u.Contains(listed.Stdout, rows...)
		u.Contains(listed.Stderr, "not confirmed", "controller", "no answer in 5s")
	}

	// A controller that hangs.
	data, err := os.ReadFile(filepath.Join(dir, "run", "slurmctld.pid"))
	var pid int
	harness.Check(t, errors.Join(err, json.Unmarshal(data, &pid)))
	harness.Check(t, syscall.Kill(pid, syscall.SIGSTOP))
	wantUnconfirmedRows("held (not confirmed)", "running (not confirmed)")
	harness.Check(t, syscall.Kill(pid, syscall.SIGCONT))

	// One that refuses connections.
	u.testbed("halt", dir)
	u.wantUnconfirmed(held, job.Held, job.ReasonUnreachable)
	u.Fails(1, "ls", "--state", "failed")
	u.Stint("prune", "--older-than", "0s", "--force")
	wait := u.Background("wait", ending)
	wait.Await("wait to say that the state is not confirmed", func() bool { return strings.Contains(wait.Stderr.String(), "not confirmed") })
	u.Write("finish", "")
	wait.Exits(0)
	wantUnconfirmedRows("held (not confirmed)", "succeeded  ")

	u.testbed("resume", dir)
	u.Stint("release", held)
	u.Stint("wait", held)
	u.Stint("ls")
}
