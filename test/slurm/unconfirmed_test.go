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
	"time"

	"github.com/stintml/stint/job"
)

func (u *user) wantUnconfirmed(id string, state job.State, reason job.Reason) {
	u.Helper()
	if status := u.get(id); status.State != state || status.Unconfirmed == nil || status.Unconfirmed.Reason != reason {
		u.Errorf("%s is %s with the doubt %+v, want %s with %s", id, status.State, status.Unconfirmed, state, reason)
	}
}

// forgetCluster makes a job's entry as the first release wrote it.
func (u *user) forgetCluster(id string) {
	name := filepath.Join(u.storage, "jobs", id, "job.json")
	data, err := os.ReadFile(name)
	check(u.T, errors.Join(err, os.WriteFile(name, regexp.MustCompile(`"cluster":\{.*?\},`).ReplaceAll(data, nil), 0o600)))
}

func TestTwoClustersShareAStorage(t *testing.T) {
	t.Parallel()
	a := direct(t)
	a.env = append(a.env, "TOKEN=kept")
	b := &user{T: t, home: a.home, project: t.TempDir(), storage: a.storage, env: append([]string{}, a.env...)}
	a.ownCluster("a")
	b.ownCluster("b")

	a.write("code", "code\n")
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
	if number := b.get(own).BackendID; number != a.get(waiting).BackendID {
		t.Fatalf("the job on b is %s, and was to have the number of the one on a", number)
	}

	b.wantUnconfirmed(waiting, job.Held, job.ReasonOtherCluster)
	b.wantUnconfirmed(old, job.Unknown, job.ReasonUnknownCluster)
	wantAll(t, b.stint("ls"), "held (not confirmed: on another cluster)")
	b.slurm("find", b.storage, "-mindepth", "2", "-maxdepth", "2", "-exec", "touch", "-d", "2 hours ago", "{}", "+")
	b.stint("prune", "--older-than", "0s", "--force")
	for _, args := range [][]string{{"cancel", waiting}, {"release", waiting}, {"rm", "--force", waiting}, {"rm", old}} {
		_, stderr := b.exits(1, args...)
		wantAll(t, stderr, "another cluster")
	}
	wantAll(t, b.refused("--after", waiting, "--", "true"), "another cluster")
	b.wantState(own, job.Held, "")

	a.stint("release", waiting, old, after)
	a.stint("wait", old, after)
	wantAll(t, b.stint("logs", "-f", waiting), "code")
	b.stint("wait", waiting)

	a.slurm("scancel", a.get(abandoned).BackendID)
	b.stint("rm", "--force", abandoned)
}

func TestControllerIsAway(t *testing.T) {
	t.Parallel()
	u := direct(t)
	dir := u.ownCluster("away")
	u.env = append(u.env, "TOKEN=kept")
	finish := filepath.Join(u.project, "finish")
	held := u.submit("--secret", "TOKEN", "--hold", "--", "sh", "-c", `[ "$TOKEN" = kept ]`)
	ending := u.submit("--", "sh", "-c", `echo ready; until [ -e "$0" ]; do sleep 0.1; done`, finish)
	u.awaitOutput(ending, "ready")

	wantDoubt := func(rows ...string) {
		t.Helper()
		started := time.Now()
		stdout, stderr := u.exits(1, "ls")
		if took := time.Since(started); took > 10*time.Second {
			t.Errorf("ls took %s", took)
		}
		wantAll(t, stdout, rows...)
		wantAll(t, stderr, "not confirmed", "controller")
	}

	// A controller that hangs.
	data, err := os.ReadFile(filepath.Join(dir, "run", "slurmctld.pid"))
	var pid int
	check(t, errors.Join(err, json.Unmarshal(data, &pid)))
	check(t, syscall.Kill(pid, syscall.SIGSTOP))
	wantDoubt("held (not confirmed)", "running (not confirmed)")
	check(t, syscall.Kill(pid, syscall.SIGCONT))

	// One that refuses connections.
	u.testbed("halt", dir)
	u.wantUnconfirmed(held, job.Held, job.ReasonUnreachable)
	u.exits(1, "ls", "--state", "failed")
	u.stint("prune", "--older-than", "0s", "--force")
	said := filepath.Join(u.home, "said")
	stderr, err := os.Create(said)
	check(t, err)
	defer stderr.Close()
	wait := u.command("stint", "wait", ending)
	wait.Stderr = stderr
	check(t, wait.Start())
	eventually(t, "wait to tell of its doubt", func() bool {
		text, _ := os.ReadFile(said)
		return strings.Contains(string(text), "not confirmed")
	})
	u.write("finish", "")
	check(t, wait.Wait())
	wantDoubt("held (not confirmed)", "succeeded  ")

	u.testbed("resume", dir)
	u.stint("release", held)
	u.stint("wait", held)
	u.stint("ls")
}

func TestJobIsFollowedWithoutItsComment(t *testing.T) {
	t.Parallel()
	u := direct(t)
	id := u.submit("--hold", "--", "true")
	u.slurm("scontrol", "update", "JobId="+u.get(id).BackendID, "Comment=project|42")
	u.wantState(id, job.Held, "")
	u.stint("release", id)
	u.stint("wait", id)
}

func TestJobOfAKilledSubmitIsFound(t *testing.T) {
	t.Parallel()
	u := direct(t)
	id := u.submit("--hold", "--", "true")
	// As if the submit had been killed, long ago, before it noted Slurm's number.
	folder := filepath.Join(u.storage, "jobs", id)
	check(t, os.Remove(filepath.Join(folder, "slurm-id")))
	u.slurm("sed", "-i", `s/"createdAt":"[0-9]*/"createdAt":"2001/`, filepath.Join(folder, "job.json"))
	u.wantState(id, job.Held, "")
	u.stint("release", id)
	u.stint("wait", id)
}
