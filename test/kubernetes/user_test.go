//go:build e2e

// Package kubernetes tests the Kubernetes backend on a real cluster, mostly as a user who
// has only deploy/role.yaml, in a namespace that enforces the restricted Pod Security level.
package kubernetes

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness/testbin"
	"github.com/stintml/stint/test/testbed/cluster"
)

// user is one person's STINT_HOME and project folder, with a target named cluster.
type user struct {
	*testing.T
	ns           *cluster.Namespace
	home, folder string
	settings     []string
	env          []string
}

// newUser makes a restricted namespace. settings are lines of the target's configuration.
func newUser(t *testing.T, settings ...string) *user {
	t.Parallel()
	return userIn(t, cluster.Restricted(t), settings...)
}

// slow marks a test that CI leaves out.
func slow(t *testing.T) {
	if testing.Short() {
		t.Skip("not part of the CI subset")
	}
}

func userIn(t *testing.T, ns *cluster.Namespace, settings ...string) *user {
	u := &user{T: t, ns: ns, home: t.TempDir(), folder: t.TempDir(), settings: settings}
	u.configure(ns.Kubeconfig)
	return u
}

func (u *user) configure(kubeconfig string) {
	config := fmt.Sprintf("default: cluster\ntargets:\n  cluster:\n    backend: kubernetes\n    kubeconfig: %s\n    runAsUser: 1000790000\n    defaults: {image: %q}\n",
		kubeconfig, cluster.Image("busybox"))
	for _, line := range u.settings {
		config += "    " + line + "\n"
	}
	u.check(os.WriteFile(filepath.Join(u.home, "config.yaml"), []byte(config), 0o600))
}

// elsewhere returns the same person on another laptop.
func (u *user) elsewhere() *user { return userIn(u.T, u.ns, u.settings...) }

const onClaim = `storage: "pvc://scratch/stint"`

func inBucket(t *testing.T, ns *cluster.Namespace) []string { return ns.Bucket(t) }

func (u *user) check(err error) {
	u.Helper()
	if err != nil {
		u.Fatal(err)
	}
}

func (u *user) write(name, content string) {
	u.Helper()
	u.check(os.WriteFile(filepath.Join(u.folder, name), []byte(content), 0o644))
}

func (u *user) read(name ...string) string {
	u.Helper()
	content, err := os.ReadFile(filepath.Join(u.folder, filepath.Join(name...)))
	u.check(err)
	return string(content)
}

func (u *user) command(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(u.Context(), 2*cluster.Patience)
	u.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, filepath.Join(testbin.Dir(u), "stint"), args...)
	cmd.Dir = u.folder
	cmd.Env = append(append(os.Environ(), "STINT_HOME="+u.home, "KUBECONFIG="+os.DevNull), u.env...)
	return cmd
}

// process is a stint command that is running.
type process struct {
	*user
	cmd            *exec.Cmd
	stdout, stderr output
}

type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

func (u *user) start(args ...string) *process {
	u.Helper()
	p := &process{user: u, cmd: u.command(args...)}
	p.cmd.Stdout, p.cmd.Stderr = &p.stdout, &p.stderr
	u.check(p.cmd.Start())
	return p
}

// exits waits for the command, which must exit with code, and returns it.
func (p *process) exits(code int) *process {
	p.Helper()
	if err := p.cmd.Wait(); !errors.As(err, new(*exec.ExitError)) {
		p.check(err)
	}
	if got := p.cmd.ProcessState.ExitCode(); got != code {
		p.Fatalf("stint %q exited with %d, want %d\nstdout: %.3000s\nstderr: %s", p.cmd.Args[1:], got, code, &p.stdout, &p.stderr)
	}
	return p
}

// prints waits until the command has written text.
func (p *process) prints(text string) {
	p.Helper()
	p.eventually(func() string { return p.stdout.String() + p.stderr.String() }, text)
}

// stint runs a command that must succeed, and returns its standard output.
func (u *user) stint(args ...string) string {
	u.Helper()
	return u.start(args...).exits(0).stdout.String()
}

// fails runs a command that must exit with code, and returns its standard error.
func (u *user) fails(code int, args ...string) string {
	u.Helper()
	return u.start(args...).exits(code).stderr.String()
}

// submit starts a job and returns its ID. With no storage, the job keeps no files.
func (u *user) submit(args ...string) string {
	u.Helper()
	if !slices.ContainsFunc(u.settings, func(line string) bool { return strings.HasPrefix(line, "storage:") }) {
		args = append([]string{"--no-results"}, args...)
	}
	return strings.TrimSpace(u.stint(append([]string{"run", "-d"}, args...)...))
}

func (u *user) decode(into any, args ...string) {
	u.Helper()
	u.check(json.Unmarshal([]byte(u.stint(append(args, "-o", "json")...)), into))
}

func (u *user) get(id string) (status job.Status) {
	u.Helper()
	u.decode(&status, "get", id)
	return status
}

func (u *user) contains(text string, wanted ...string) {
	u.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			u.Errorf("%q is missing from:\n%.5000s", want, text)
		}
	}
}

func (u *user) equal(got, want any) {
	u.Helper()
	if got, want := fmt.Sprint(got), fmt.Sprint(want); got != want {
		u.Errorf("got %.3000q, want %.3000q", got, want)
	}
}

// eventually waits until text holds all that is wanted, and returns it.
func (u *user) eventually(text func() string, wanted ...string) (last string) {
	u.Helper()
	cluster.Eventually(u, func() error {
		last = text()
		for _, want := range wanted {
			if !strings.Contains(last, want) {
				return fmt.Errorf("%q is missing from:\n%.5000s", want, last)
			}
		}
		return nil
	})
	return last
}

// says waits until a command prints all that is wanted.
func (u *user) says(command string, wanted ...string) string {
	u.Helper()
	return u.eventually(func() string { return u.stint(strings.Fields(command)...) }, wanted...)
}

// outcomes returns the reason for which each attempt ended, or its state where it has none.
func (u *user) outcomes(id string) (words []string) {
	u.Helper()
	for _, attempt := range u.get(id).Attempts {
		word := string(attempt.Reason)
		if word == "" {
			word = string(attempt.State)
		}
		words = append(words, word)
	}
	return words
}

// untilTold is a script that runs until [user.tell] ends it.
const untilTold = "echo ready; until test -e /tmp/go; do sleep 0.2; done"

func (u *user) tell(id string) {
	u.Helper()
	u.says("logs "+id, "ready")
	// The job may end before the command's exit code gets back.
	_ = u.command("exec", id, "--", "touch", "/tmp/go").Run()
}
