//go:build e2e

// Package projects runs ordinary projects on real backends. Each is a folder of testdata,
// written as its libraries' manuals teach and with no mention of stint, and has a file of tests here.
//
// run.sh picks a backend's tests by their names, which hold Locally, OnSlurm or OnKubernetes.
package projects

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness/testbin"
	"github.com/stintml/stint/test/testbed/folder"
)

var (
	// prefix is the conda environment that run.sh made, and modelCache the Hugging Face cache in it.
	prefix     = filepath.Join(os.Getenv("STINT_TESTBED"), "conda", "projects")
	modelCache = filepath.Join(prefix, "share", "huggingface")
)

// jobEnv is what every job needs on a test machine, which has few cores and may have no network.
var jobEnv = []string{"OMP_NUM_THREADS=1", "HF_HUB_OFFLINE=1", "HF_HUB_CACHE=" + modelCache}

// user has a copy of one project, and a shell in it with the conda environment on its PATH.
type user struct {
	*testing.T
	home, project string
	env           []string
}

// newUser copies a project from testdata into a new git repository. settings are lines of the default target's configuration.
func newUser(t *testing.T, project string, settings ...string) *user {
	if os.Getenv("STINT_TESTBED") == "" {
		t.Fatal("STINT_TESTBED is not set: run this suite through its run.sh")
	}
	u := &user{T: t, home: t.TempDir(), project: filepath.Join(t.TempDir(), project)}
	u.env = append(append(os.Environ(), jobEnv...),
		"HOME="+u.home, "STINT_HOME="+u.home, "KUBECONFIG="+os.DevNull, "DOCKER_HOST=unix://"+filepath.Join(u.home, "none"),
		"PATH="+filepath.Join(prefix, "bin")+":"+os.Getenv("PATH"),
		"UV_CACHE_DIR="+filepath.Join(os.Getenv("STINT_TESTBED"), "uv"), "UV_PYTHON_DOWNLOADS=never")
	config := "default: target\ntargets:\n  target:\n    " + strings.Join(settings, "\n    ") + "\n"
	u.check(os.WriteFile(filepath.Join(u.home, "config.yaml"), []byte(config), 0o600))
	u.check(os.CopyFS(u.project, os.DirFS(filepath.Join("testdata", project))))
	u.shell("git init --quiet")
	return u
}

func (u *user) check(err error) {
	u.Helper()
	if err != nil {
		u.Fatal(err)
	}
}

func (u *user) write(name, content string) {
	u.Helper()
	name = filepath.Join(u.project, name)
	u.check(os.MkdirAll(filepath.Dir(name), 0o755))
	u.check(os.WriteFile(name, []byte(content), 0o644))
}

// pulled returns the paths that match a pattern below a folder of stint-out.
func (u *user) pulled(dir, pattern string) []string {
	u.Helper()
	paths, err := filepath.Glob(filepath.Join(u.project, "stint-out", dir, pattern))
	u.check(err)
	return paths
}

// tool returns the path of a file that tests use beside the projects.
func (u *user) tool(name string) string {
	return filepath.Join(testbin.Root(u), "test", "projects", "testdata", "tools", name)
}

// try runs a program in the project, and returns its standard output.
func (u *user) try(program string, args ...string) (string, error) {
	// Not the test's context, which has ended by the time that clean-ups run.
	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	var stderr bytes.Buffer
	cmd.Dir = u.project
	cmd.Env = u.env
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %q: %w\n%s\n%s", filepath.Base(program), args, err, out[max(0, len(out)-4000):], &stderr)
	}
	return string(out), nil
}

func (u *user) shell(script string, args ...string) string {
	u.Helper()
	out, err := u.try("sh", append([]string{"-ec", script, "sh"}, args...)...)
	u.check(err)
	return out
}

func (u *user) tryStint(args ...string) (string, error) {
	return u.try(filepath.Join(testbin.Dir(u), "stint"), args...)
}

func (u *user) stint(args ...string) string {
	u.Helper()
	out, err := u.tryStint(args...)
	u.check(err)
	return out
}

// get decodes what `stint get` says of a job.
func (u *user) get(id string, into any) {
	u.Helper()
	u.check(json.Unmarshal([]byte(u.stint("get", id, "-o", "json")), into))
}

// run is an attached `stint run`.
type run struct {
	*user
	id string
	// ended is closed once err is set.
	ended chan struct{}
	err   error
}

// start runs a job, attached. It is removed when the test ends.
func (u *user) start(args ...string) *run {
	r := &run{user: u, id: naming.NewID(), ended: make(chan struct{})}
	go func() {
		defer close(r.ended)
		_, r.err = u.tryStint(append([]string{"run", "--id", r.id}, args...)...)
	}()
	u.Cleanup(func() {
		if u.Failed() {
			status, _ := u.tryStint("get", r.id)
			log, _ := u.tryStint("logs", r.id, "--tail", "20")
			u.Logf("%s\n%s", status, log[max(0, len(log)-4000):])
		}
		_, _ = u.tryStint("rm", "--force", r.id)
		<-r.ended
	})
	return r
}

func (r *run) succeeds() {
	r.Helper()
	<-r.ended
	r.check(r.err)
}

// await polls until done, and fails if the run ends first.
func (r *run) await(what string, done func() bool) {
	r.Helper()
	for !done() {
		select {
		case <-r.ended:
			r.Fatalf("the run ended while the test waited for %s: %v", what, r.err)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// wantAttempts checks why each attempt ended. One that succeeded has no reason.
func (r *run) wantAttempts(want ...job.Reason) {
	r.Helper()
	var status job.Status
	r.get(r.id, &status)
	var got []job.Reason
	for _, attempt := range status.Attempts {
		got = append(got, attempt.Reason)
	}
	if fmt.Sprintf("%q", got) != fmt.Sprintf("%q", want) {
		r.Errorf("the attempts ended with %q, want %q", got, want)
	}
}

// remove checks that the run left nothing to pull, and deletes the job so that stint-out must stand alone.
func (r *run) remove() {
	r.Helper()
	var status job.Status
	if r.get(r.id, &status); status.Unpulled {
		r.Error("the job is said to hold work that the run did not bring back")
	}
	r.stint("rm", r.id)
}

// watchFolder returns a function that checks that nothing in or beside the project has changed, but for stint-out.
func (u *user) watchFolder() (wantUnchanged func()) {
	before := folder.Read(u, filepath.Dir(u.project))
	return func() {
		u.Helper()
		if changes := before.Changes(u); len(changes) > 0 {
			u.Errorf("%d changes in the user's folder, such as %q", len(changes), changes[:min(len(changes), 10)])
		}
	}
}
