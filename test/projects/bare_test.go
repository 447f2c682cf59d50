//go:build e2e

package projects

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/cluster"
	"github.com/stintml/stint/test/harness/mirror"
)

// building is in a job's log, or in the output of its submit, when its packages are installed.
const building = "stint: building the environment of "

// bare is a user's way to a target that has Python, but no uv, no pixi and none of their project's packages.
// The user's own machine has uv and pixi, and no environment is active there.
type bare struct {
	*user
	// storage is the target's job tree, as a folder of this machine.
	storage string
	// mirror is one that the target's jobs can reach.
	mirror *mirror.Mirror
	// flags ask for the project's environment, where that is not the default.
	flags []string
}

func newBare(t *testing.T, project string) *bare {
	harness.Need(t, "STINT_TESTBED")
	u := &user{harness.NewUser(t)}
	u.Project = u.Path("project")
	u.AllowDownloads()
	u.Export("UV_CACHE_DIR="+filepath.Join(u.Home, "uv"), "UV_PYTHON_DOWNLOADS=never")
	for _, program := range []string{filepath.Join(prefix, "bin", "uv"), filepath.Join(harness.Conda("pixi"), "bin", "pixi")} {
		u.Check(os.Symlink(program, filepath.Join(u.Bin, filepath.Base(program))))
	}
	u.CopyIn(project)
	u.Shell("git init --quiet")
	return &bare{user: u}
}

func bareLocally(t *testing.T, project string) *bare {
	b := newBare(t, testdata(project))
	b.storage = b.StintHome
	b.mirror = mirror.Start(t, "127.0.0.1", "")
	b.flags = []string{"--deps", "auto", "--package-index", b.mirror.Index}
	b.configure("backend: local", "slots: 20")
	return b
}

// slurmDir returns the folder of the testbed's cluster.
func slurmDir(t *testing.T) string {
	dir := os.Getenv("STINT_TEST_SLURM")
	if dir == "" || os.Getenv("SLURM_CONF") != filepath.Join(dir, "slurm.conf") {
		t.Fatal("this needs the testbed's own Slurm cluster: run this suite through its run.sh")
	}
	return dir
}

// scratch returns a folder that the cluster's ssh user can write to. It goes with the cluster, since an agent may still be leaving when a test ends.
func scratch(t *testing.T) string {
	dir, err := os.MkdirTemp(slurmDir(t), "scratch")
	harness.Check(t, err)
	harness.Check(t, os.Chmod(dir, 0o777))
	return dir
}

// sshSetting is the target's way to the testbed's login node.
func sshSetting(t *testing.T) string {
	return "[ssh, -F, " + filepath.Join(slurmDir(t), "ssh", "config") + "]"
}

// bareOnSlurm reaches the cluster through ssh. Its login node downloads from the registries themselves.
func bareOnSlurm(t *testing.T, project string) *bare {
	b := newBare(t, testdata(project))
	b.storage = filepath.Join(scratch(t), "stint")
	b.mirror = mirror.Start(t, harness.Need(t, "STINT_TEST_HOST"), "")
	b.configureSlurm()
	return b
}

func (b *bare) configureSlurm(settings ...string) {
	b.configure(append(settings, "backend: slurm", "host: login", "keepConnection: 5s", "ssh: "+sshSetting(b.T), "storage: "+b.storage)...)
}

// buildOnComputeNodes has a Slurm target's jobs build their own environments, through the mirror.
func (b *bare) buildOnComputeNodes() { b.configureSlurm("buildDeps: compute", b.mirrorSetting()) }

func (b *bare) mirrorSetting() string {
	return fmt.Sprintf("defaults: {packageIndex: %q, condaMirror: %q}", b.mirror.Index, b.mirror.Conda)
}

// bareOnKubernetes has a claim, and an image with only Python.
func bareOnKubernetes(t *testing.T, project string) *bare {
	b := newBare(t, testdata(project))
	ns := cluster.Restricted(t)
	b.storage = filepath.Join(ns.Claim(t, "scratch"), "stint")
	b.useNamespace(ns, "storage: pvc://scratch/stint")
	return b
}

// useNamespace takes the settings of the target's storage.
func (b *bare) useNamespace(ns *cluster.Namespace, storage ...string) {
	b.mirror = mirror.Start(b, harness.Need(b, "STINT_TEST_HOST"), "")
	b.flags = []string{"--image", cluster.Image("python"), "--deps", "auto"}
	b.configure(append(storage, "backend: kubernetes", "kubeconfig: "+ns.Kubeconfig, b.mirrorSetting())...)
}

// online runs a script, such as `uv lock`, where it can reach the registries.
func (b *bare) online(script string) {
	b.Helper()
	argv := mirror.Online("sh", "-ec", script)
	b.Must(argv[0], argv[1:]...)
}

// try is `stint run` in the project's environment.
func (b *bare) try(args ...string) harness.Result {
	b.Helper()
	return b.Try(slices.Concat([]string{"run"}, b.flags, args)...)
}

// builds runs a job that must succeed, and must install the packages of file once.
func (b *bare) builds(file string, args ...string) harness.Result {
	b.Helper()
	result := b.try(args...).Exits(0)
	if times := strings.Count(result.Stdout+result.Stderr, building+file); times != 1 {
		b.Errorf("the environment of %s was built %d times: %s", file, times, result)
	}
	return result
}

// reuses runs a job that must succeed, and must install and download nothing.
func (b *bare) reuses(args ...string) harness.Result {
	b.Helper()
	before := len(b.mirror.Requests(""))
	result := b.try(args...).Exits(0).Omits(building)
	if requests := b.mirror.Requests("")[before:]; len(requests) > 0 {
		b.Errorf("a job with a cached environment asked the mirror for %q", requests)
	}
	return result
}

// edit replaces text in one of the project's files.
func (b *bare) edit(file, old, replacement string) {
	b.Helper()
	text := b.Read(file)
	b.Contains(text, old)
	b.Write(file, strings.ReplaceAll(text, old, replacement))
}

// lastJob returns the ID of the newest job.
func (b *bare) lastJob() string {
	b.Helper()
	jobs := b.List()
	if len(jobs) == 0 {
		b.Fatal("there is no job")
	}
	return jobs[0].ID
}
