//go:build e2e

// Package slurm tests the Slurm backend on the cluster that run.sh starts. Direct targets
// run as root, and those through ssh as an ordinary user.
package slurm

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness/testbin"
)

const patience = 4 * time.Minute

// clusterDir holds the cluster's files.
var clusterDir = os.Getenv("STINT_TEST_SLURM")

// gpus is held by a test that needs the cluster's four GPUs to itself.
var gpus sync.Mutex

func TestMain(m *testing.M) {
	if clusterDir == "" || os.Getenv("SLURM_CONF") != filepath.Join(clusterDir, "slurm.conf") {
		fmt.Fprintln(os.Stderr, "these tests need their own cluster: run `make e2e-slurm`")
		os.Exit(1)
	}
	// Jobs read the login profile of this folder.
	home, err := os.MkdirTemp(clusterDir, "home")
	if err != nil {
		panic(err)
	}
	os.Setenv("HOME", home)
	os.Exit(m.Run())
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(200 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}

func wantAll(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%.3000s", part, text)
		}
	}
}

// user has a target of its own, and a project folder.
type user struct {
	*testing.T
	home, project, storage string
	env                    []string
}

// sharedFolder is one that the ssh user can reach and write to.
func sharedFolder(t *testing.T) string {
	dir, err := os.MkdirTemp(clusterDir, "shared")
	check(t, errors.Join(err, os.Chmod(dir, 0o777)))
	return dir
}

// newUser takes further settings of the target. The storage's name is one that a shell would stumble on.
func newUser(t *testing.T, settings map[string]any) *user {
	u := &user{T: t, home: t.TempDir(), project: t.TempDir(), storage: filepath.Join(sharedFolder(t), `it's a "$(touch x)" *; store`)}
	target := map[string]any{"backend": "slurm", "storage": u.storage}
	for key, value := range settings {
		target[key] = value
	}
	config, err := json.Marshal(map[string]any{"default": "hpc", "targets": map[string]any{"hpc": target}})
	check(t, errors.Join(err, os.WriteFile(filepath.Join(u.home, "config.yaml"), config, 0o600)))
	u.env = append(os.Environ(), "STINT_HOME="+u.home)
	return u
}

func direct(t *testing.T) *user { return newUser(t, nil) }

func sshSettings(options ...string) map[string]any {
	ssh := append([]string{"ssh", "-F", filepath.Join(clusterDir, "ssh", "config")}, options...)
	return map[string]any{"host": "login", "ssh": ssh, "keepConnection": "5s"}
}

func overSSH(t *testing.T) *user { return newUser(t, sshSettings()) }

func (u *user) write(name, content string) {
	u.Helper()
	check(u.T, os.WriteFile(filepath.Join(u.project, name), []byte(content), 0o644))
}

func (u *user) read(name string) string {
	u.Helper()
	data, err := os.ReadFile(filepath.Join(u.project, name))
	check(u.T, err)
	return string(data)
}

func (u *user) command(program string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	u.Cleanup(cancel)
	if program == "stint" {
		program = filepath.Join(testbin.Dir(u), program)
	}
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = u.project
	cmd.Env = u.env
	cmd.WaitDelay = time.Second
	return cmd
}

// exits runs stint, which must exit with code, and returns its standard output and error.
func (u *user) exits(code int, args ...string) (stdout, stderr string) {
	u.Helper()
	var out, complaints bytes.Buffer
	cmd := u.command("stint", args...)
	cmd.Stdout = &out
	cmd.Stderr = &complaints
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != code {
		logs, _ := exec.Command("find", u.storage, "-name", "slurm*.log", "-exec", "tail", "{}", "+").Output()
		u.Fatalf("stint %q: %v, want exit code %d\n%.3000s\n%s\nSlurm's logs:\n%s", args, err, code, &out, &complaints, logs)
	}
	return out.String(), complaints.String()
}

func (u *user) stint(args ...string) string {
	u.Helper()
	stdout, _ := u.exits(0, args...)
	return stdout
}

// refused returns the error of a run that stint must refuse.
func (u *user) refused(args ...string) string {
	u.Helper()
	_, stderr := u.exits(job.ExitStint, append([]string{"run", "-d"}, args...)...)
	return stderr
}

func (u *user) submit(args ...string) string {
	u.Helper()
	id := strings.TrimSpace(u.stint(append([]string{"run", "-d"}, args...)...))
	u.Cleanup(func() { _ = u.command("stint", "cancel", id).Run() })
	return id
}

func (u *user) get(id string) *job.Status {
	u.Helper()
	var status job.Status
	check(u.T, json.Unmarshal([]byte(u.stint("get", id, "-o", "json")), &status))
	return &status
}

func (u *user) wantState(id string, state job.State, reason job.Reason) *job.Status {
	u.Helper()
	status := u.get(id)
	if status.State != state || status.Reason != reason {
		u.Errorf("%s is %s (%s: %s), want %s (%s)", id, status.State, status.Reason, status.Message, state, reason)
	}
	return status
}

func (u *user) wantAttempts(id string, reasons ...job.Reason) {
	u.Helper()
	var got []job.Reason
	attempts := u.get(id).Attempts
	for _, attempt := range attempts {
		got = append(got, attempt.Reason)
	}
	if fmt.Sprintf("%q", got) != fmt.Sprintf("%q", reasons) {
		u.Errorf("the attempts ended with %q, want %q: %+v", got, reasons, attempts)
	}
}

// awaitOutput reads the storage, so that no client is connected while it waits.
func (u *user) awaitOutput(id, text string) {
	u.Helper()
	eventually(u.T, text+" in the log of "+id, func() bool {
		return exec.Command("grep", "-rqsF", "--include=log", "--", text, filepath.Join(u.storage, "jobs", id)).Run() == nil
	})
}

// slurm runs one of Slurm's commands as root.
func (u *user) slurm(argv ...string) string {
	u.Helper()
	out, err := u.command(argv[0], argv[1:]...).CombinedOutput()
	if err != nil {
		u.Fatalf("%q: %v\n%s", argv, err, out)
	}
	return strings.TrimSpace(string(out))
}

func (u *user) testbed(verb, dir string) {
	u.Helper()
	u.slurm(filepath.Join(testbin.Root(u), "test", "testbed", "slurm.sh"), verb, dir)
}

// ownCluster starts another cluster, which has the same name as the first, and points the user at it.
func (u *user) ownCluster(name string) (dir string) {
	dir = filepath.Join(clusterDir, name)
	u.Cleanup(func() {
		u.testbed("down", dir)
		check(u.T, os.RemoveAll(dir))
	})
	u.testbed("up", dir)
	u.env = append(u.env, "SLURM_CONF="+filepath.Join(dir, "slurm.conf"))
	return dir
}

// slurmJobs returns the states of Slurm's jobs that bear the ID.
func (u *user) slurmJobs(id string) []string {
	var states []string
	for line := range strings.Lines(u.slurm("squeue", "-h", "-t", "all", "-o", "%k %T")) {
		if state, ok := strings.CutPrefix(line, "stint:"+id+" "); ok {
			states = append(states, strings.TrimSpace(state))
		}
	}
	return states
}

// wrap puts a script in front of Slurm's commands, and returns a function that lists their calls.
// The script has the command in $real, its name in $name and the number of its calls in $n.
func (u *user) wrap(script string) (calls func() []string) {
	dir := u.TempDir()
	log := filepath.Join(dir, "calls")
	for _, name := range []string{"sbatch", "squeue", "scontrol", "scancel", "sinfo", "sacct"} {
		actual, err := exec.LookPath(name)
		check(u.T, err)
		text := fmt.Sprintf("#!/bin/sh\nname=%s real=%s\necho $name >>%s\nn=$(grep -cx $name %[3]s)\n%s\nexec $real \"$@\"\n", name, actual, log, script)
		// Written by another process, since a file that a forking test holds open cannot be run.
		write := exec.Command("sh", "-c", `cat >"$0" && chmod +x "$0"`, filepath.Join(dir, name))
		write.Stdin = strings.NewReader(text)
		check(u.T, write.Run())
	}
	u.env = append(u.env, "PATH="+dir+":"+os.Getenv("PATH"))
	return func() []string {
		data, _ := os.ReadFile(log)
		return strings.Fields(string(data))
	}
}

func condaPrefix(name string) string { return filepath.Join(os.Getenv("STINT_TESTBED"), "conda", name) }
