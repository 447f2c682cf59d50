//go:build e2e

// Package slurm tests the Slurm backend on the cluster that run.sh starts. Direct targets
// run as root, and those through ssh as an ordinary user.
package slurm

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/testbin"
)

// clusterDir holds the cluster's files.
var clusterDir = os.Getenv("STINT_TEST_SLURM")

// gpus is held by a test that needs the cluster's four GPUs to itself.
var gpus sync.Mutex

func TestMain(m *testing.M) {
	if clusterDir == "" || os.Getenv("SLURM_CONF") != filepath.Join(clusterDir, "slurm.conf") {
		fmt.Fprintln(os.Stderr, "these tests need their own cluster: run `make e2e-slurm`")
		os.Exit(1)
	}
	// Jobs that a test submits through the SDK read the login profile of this folder.
	home, err := os.MkdirTemp(clusterDir, "home")
	if err != nil {
		panic(err)
	}
	os.Setenv("HOME", home)
	os.Exit(m.Run())
}

// transcripts runs those in a folder. They have the target's storage as $STORAGE. They have these commands too:
//
//	await-output ID TEXT  wait until the job has written the text, with no client connected
//	take-gpus             have the cluster's GPUs to oneself until the end
func transcripts(t *testing.T, dir string, newUser func(*testing.T) *user) {
	harness.Transcripts(t, dir, func(t *testing.T) *harness.User {
		t.Parallel()
		u := newUser(t)
		u.Export("STORAGE="+u.storage, "SAVES_ON_TERM="+savesOnTerm)
		u.Commands["await-output"] = func(args ...string) { u.awaitOutput(args[0], args[1]) }
		u.Commands["take-gpus"] = func(...string) {
			gpus.Lock()
			t.Cleanup(func() {
				u.CancelJobs("hpc")
				gpus.Unlock()
			})
		}
		t.Cleanup(func() { u.CancelJobs("hpc") })
		return u.User
	})
}

func TestTranscripts(t *testing.T) {
	t.Parallel()
	transcripts(t, "testdata/direct", direct)
	transcripts(t, "testdata/ssh", overSSH)
}

// user has a default target with a storage of its own.
type user struct {
	*harness.User
	storage string
}

// sharedFolder is one that the ssh user can reach and write to.
func sharedFolder(t *testing.T) string {
	dir, err := os.MkdirTemp(clusterDir, "shared")
	harness.Check(t, errors.Join(err, os.Chmod(dir, 0o777)))
	return dir
}

// newUser takes further settings of the target. The storage's name is one that a shell would stumble on.
func newUser(t *testing.T, settings map[string]any) *user {
	u := &user{User: harness.NewUser(t), storage: filepath.Join(sharedFolder(t), `it's a "$(touch x)" *; store`)}
	target := map[string]any{"backend": "slurm", "storage": u.storage}
	if isSite {
		target["defaults"] = map[string]any{"slurm": map[string]any{"account": "lab"}, "env": map[string]any{"SBATCH_ACCOUNT": "lab"}}
		// These are for the test's own sbatch and srun.
		u.Export("SBATCH_ACCOUNT=lab", "SLURM_ACCOUNT=lab")
	}
	for key, value := range settings {
		target[key] = value
	}
	config, err := json.Marshal(map[string]any{"default": "hpc", "targets": map[string]any{"hpc": target}})
	u.Check(err)
	u.Configure(string(config))
	u.Inherit("SLURM_CONF")
	u.Cleanup(func() {
		if u.Failed() {
			u.Logf("Slurm's logs:\n%s", u.Exec("find", u.storage, "-name", "slurm*.log", "-exec", "tail", "{}", "+").Stdout)
		}
	})
	return u
}

func direct(t *testing.T) *user { return newUser(t, nil) }

func sshSettings(options ...string) map[string]any {
	ssh := append([]string{"ssh", "-F", filepath.Join(clusterDir, "ssh", "config")}, options...)
	return map[string]any{"host": "login", "ssh": ssh, "keepConnection": "5s"}
}

func overSSH(t *testing.T) *user { return newUser(t, sshSettings()) }

// refused returns the error of a run that stint must refuse.
func (u *user) refused(args ...string) string {
	u.Helper()
	return u.Fails(job.ExitStint, append([]string{"run", "-d"}, args...)...)
}

// submit starts a job that is cancelled when the test ends, to leave the cluster to the other tests.
func (u *user) submit(args ...string) string {
	u.Helper()
	id := u.Submit(args...)
	u.Cleanup(func() { u.Try("cancel", id) })
	return id
}

// awaitOutput reads the storage, so that no client is connected while it waits.
func (u *user) awaitOutput(id, text string) {
	u.Helper()
	u.Await(text+" in the log of "+id, func() bool {
		return u.Exec("grep", "-rqsF", "--include=log", "--", text, filepath.Join(u.storage, "jobs", id)).Code == 0
	})
}

func (u *user) testbed(args ...string) {
	u.Helper()
	u.Must(filepath.Join(testbin.Root(u), "test", "testbed", "slurm.sh"), args...)
}

// startCluster starts another cluster with one of the testbed's commands, and returns its folder.
func (u *user) startCluster(command, name string) (dir string) {
	dir = filepath.Join(clusterDir, name)
	u.Inherit("STINT_TEST_SLURM")
	u.Cleanup(func() {
		u.testbed("down", dir)
		u.Check(os.RemoveAll(dir))
	})
	u.testbed(command, dir)
	return dir
}

// ownCluster starts another cluster, which has the same name as the first, and points the user at it.
func (u *user) ownCluster(name string) (dir string) {
	dir = u.startCluster("up", name)
	u.Export("SLURM_CONF=" + filepath.Join(dir, "slurm.conf"))
	return dir
}

// slurmJobs returns the states of Slurm's jobs that bear the ID.
func (u *user) slurmJobs(id string) []string {
	var states []string
	for line := range strings.Lines(u.Must("squeue", "-h", "-t", "all", "-o", "%k %T")) {
		if state, ok := strings.CutPrefix(line, "stint:"+id+" "); ok {
			states = append(states, strings.TrimSpace(state))
		}
	}
	return states
}

// wrap puts a script in front of Slurm's commands, and returns a function that lists their calls.
// The script has the command in $real, its name in $name and the number of its calls in $n.
func (u *user) wrap(script string) (calls func() []string) {
	log := filepath.Join(u.Bin, "calls")
	for _, name := range []string{"sbatch", "squeue", "scontrol", "scancel", "sinfo", "sacct"} {
		actual, err := exec.LookPath(name)
		u.Check(err)
		u.Program(name, fmt.Sprintf("name=%s real=%s\necho $name >>%s\nn=$(grep -cx $name %[3]s)\n%s\nexec $real \"$@\"", name, actual, log, script))
	}
	return func() []string {
		data, _ := os.ReadFile(log)
		return strings.Fields(string(data))
	}
}
