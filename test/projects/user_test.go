//go:build e2e

// Package projects runs ordinary projects on real backends. Each is a folder of testdata,
// written as its libraries' manuals teach and with no mention of stint, and has a file of tests here.
//
// run.sh picks a backend's tests by their names, which hold Locally, OnSlurm or OnKubernetes.
package projects

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/testbin"
)

var (
	// prefix is the conda environment that run.sh made, and modelCache the Hugging Face cache in it.
	prefix     = harness.Conda("projects")
	modelCache = filepath.Join(prefix, "share", "huggingface")
)

// jobEnv is what every job needs on a test machine, which has few cores and may have no network.
var jobEnv = []string{"OMP_NUM_THREADS=1", "HF_HUB_OFFLINE=1", "HF_HUB_CACHE=" + modelCache}

// user has a copy of one project, and a shell in it with the conda environment on its PATH.
type user struct{ *harness.User }

// newUser copies a project from testdata into a new git repository. settings are lines of the default target's configuration.
func newUser(t *testing.T, project string, settings ...string) *user {
	harness.Need(t, "STINT_TESTBED")
	u := &user{harness.NewUser(t)}
	u.Patience = 10 * time.Minute
	u.Project = u.Path(project)
	u.OnPath(filepath.Join(prefix, "bin"))
	u.Export(jobEnv...)
	u.Export("UV_CACHE_DIR="+harness.Testbed("uv"), "UV_PYTHON_DOWNLOADS=never")
	u.AllowDownloads()
	u.configure(settings...)
	u.CopyIn(testdata(project))
	u.Shell("git init --quiet")
	return u
}

func testdata(project string) string { return "test/projects/testdata/" + project }

// configure sets the lines of the default target's configuration.
func (u *user) configure(settings ...string) {
	u.Configure("default: target\ntargets:\n  target:\n    " + strings.Join(settings, "\n    ") + "\n")
}

// pulled returns the paths that match a pattern below a folder of stint-out.
func (u *user) pulled(dir, pattern string) []string {
	u.Helper()
	paths, err := filepath.Glob(filepath.Join(u.Project, "stint-out", dir, pattern))
	u.Check(err)
	return paths
}

// tool returns the path of a file that tests use beside the projects.
func (u *user) tool(name string) string {
	return filepath.Join(testbin.Root(u), "test", "projects", "testdata", "tools", name)
}

// run is an attached `stint run`.
type run struct {
	*user
	id      string
	process *harness.Process
}

// start runs a job, attached. It is removed when the test ends.
func (u *user) start(args ...string) *run {
	r := &run{user: u, id: naming.NewID()}
	r.process = u.Background(append([]string{"run", "--id", r.id}, args...)...)
	u.Cleanup(func() {
		if u.Failed() {
			u.Logf("%s\n%s", u.Try("get", r.id), u.Try("logs", r.id, "--tail", "20"))
		}
		u.Try("rm", "--force", r.id)
		r.process.Wait()
	})
	return r
}

// remove checks that the run left nothing to pull, and deletes the job so that stint-out must stand alone.
func (r *run) remove() {
	r.Helper()
	if r.Get(r.id).Unpulled {
		r.Error("the job is said to hold work that the run did not bring back")
	}
	r.Stint("rm", r.id)
}

// watchFolder returns a function that checks that nothing in or beside the project has changed, but for stint-out.
func (u *user) watchFolder() (wantUnchanged func()) {
	before := harness.ReadFolder(u, filepath.Dir(u.Project))
	return func() {
		u.Helper()
		if changes := before.Changes(u); len(changes) > 0 {
			u.Errorf("%d changes in the user's folder, such as %q", len(changes), changes[:min(len(changes), 10)])
		}
	}
}
