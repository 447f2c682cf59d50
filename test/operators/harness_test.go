//go:build e2e

package operators_test

import (
	"bytes"
	"context"
	"encoding/json"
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
	"github.com/stintml/stint/test/operators/standin"
	"github.com/stintml/stint/test/testbed/cluster"
)

// user runs stint in a folder of workloads, against a namespace of its own.
type user struct {
	*cluster.Namespace
	t         *testing.T
	home, dir string
}

func newUser(t *testing.T) *user {
	t.Helper()
	return userIn(t, cluster.New(t))
}

func userIn(t *testing.T, ns *cluster.Namespace) *user {
	t.Helper()
	u := &user{Namespace: ns, t: t, home: t.TempDir(), dir: t.TempDir()}
	if err := os.CopyFS(u.dir, os.DirFS("testdata/work")); err != nil {
		t.Fatal(err)
	}
	u.configure("")
	return u
}

func (u *user) configure(settings string) {
	u.write(filepath.Join(u.home, "config.yaml"), "default: test\ntargets:\n  test: {backend: kubernetes, "+settings+"}\n")
}

func (u *user) write(path, text string) {
	u.t.Helper()
	if !filepath.IsAbs(path) {
		path = filepath.Join(u.dir, path)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		u.t.Fatal(err)
	}
}

type outcome struct {
	stdout, stderr string
	code           int
}

func (o outcome) String() string { return fmt.Sprintf("exit %d\n%s%s", o.code, o.stdout, o.stderr) }

func (u *user) command(program string, args ...string) outcome {
	u.t.Helper()
	ctx, cancel := context.WithTimeout(u.t.Context(), 2*cluster.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	var stdout, stderr bytes.Buffer
	cmd.Dir = u.dir
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	cmd.WaitDelay = time.Second
	cmd.Env = []string{
		"PATH=" + testbin.Dir(u.t) + ":" + os.Getenv("PATH"), "HOME=" + u.home, "STINT_HOME=" + u.home, "KUBECONFIG=" + u.Kubeconfig,
		"AWS_EC2_METADATA_DISABLED=true",
	}
	if err := cmd.Run(); cmd.ProcessState == nil {
		u.t.Fatal(err)
	}
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

func (u *user) try(args ...string) outcome {
	u.t.Helper()
	return u.command(filepath.Join(testbin.Dir(u.t), "stint"), args...)
}

// exits runs stint, and returns all its output if it ends with code and says each of want.
func (u *user) exits(code int, args []string, want ...string) string {
	u.t.Helper()
	got := u.try(args...)
	if got.code != code {
		u.t.Fatalf("stint %s: want exit %d, got %s", strings.Join(args, " "), code, got)
	}
	contains(u.t, got.stdout+got.stderr, want...)
	return got.stdout + got.stderr
}

// stint returns the standard output of a command that must succeed.
func (u *user) stint(args ...string) string {
	u.t.Helper()
	got := u.try(args...)
	if got.code != 0 {
		u.t.Fatalf("stint %s: %s", strings.Join(args, " "), got)
	}
	return strings.TrimSpace(got.stdout)
}

func (u *user) decode(into any, args ...string) {
	u.t.Helper()
	if err := json.Unmarshal([]byte(u.stint(append(args, "-o", "json")...)), into); err != nil {
		u.t.Fatal(err)
	}
}

func (u *user) get(id string) (status job.Status) {
	u.t.Helper()
	u.decode(&status, "get", id)
	return status
}

func (u *user) list(args ...string) (jobs []job.Status) {
	u.t.Helper()
	u.decode(&jobs, append([]string{"ls"}, args...)...)
	return jobs
}

func (u *user) awaitState(id string, want job.State) {
	u.t.Helper()
	cluster.Eventually(u.t, func() error {
		got := u.get(id)
		if got.State != want && got.State.Final() {
			u.t.Fatalf("%s ended as %s (%s) before it was %s\n%s", id, got.State, got.Message, want, u.try("logs", id))
		} else if got.State != want {
			return fmt.Errorf("%s is %s, not %s", id, got.State, want)
		}
		return nil
	})
}

func (u *user) awaitLog(id, text string, times int) {
	u.t.Helper()
	cluster.Eventually(u.t, func() error {
		if got := u.try("logs", id); strings.Count(got.stdout, text) < times {
			return fmt.Errorf("the log of %s does not have %q %d times: %s", id, text, times, got)
		}
		return nil
	})
}

// awaitCount waits until `kubectl get ARGS` finds n objects.
func (u *user) awaitCount(n int, args ...string) {
	u.t.Helper()
	cluster.Eventually(u.t, func() error {
		if names := strings.Fields(u.Kubectl(u.t, append([]string{"get", "-o", "name"}, args...)...)); len(names) != n {
			return fmt.Errorf("want %d of %v, have %v", n, args, names)
		}
		return nil
	})
}

func contains(t *testing.T, text string, want ...string) {
	t.Helper()
	for _, part := range want {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in:\n%s", part, text)
		}
	}
}

func words(text string, more ...string) []string { return append(strings.Fields(text), more...) }

func corpus(t *testing.T) string {
	t.Helper()
	dir := os.Getenv("STINT_CORPUS")
	if dir == "" {
		t.Skip("STINT_CORPUS is not set, and this needs the published manifests or CRDs in it")
	}
	return dir
}

func outsideCI(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("left to the full suite")
	}
}

var installed sync.Map

// needCRDs makes sure that the cluster serves a kind whose controller it may lack.
func (u *user) needCRDs(kind string) {
	u.t.Helper()
	var files []string
	if prefix, ok := map[string]string{"volcano": "*.volcano.sh", "etjob": "kai.*", "spark": "sparkoperator.*"}[kind]; ok {
		files, _ = filepath.Glob(filepath.Join(corpus(u.t), "crds", prefix+"_*.yaml"))
	} else if kind == "hyperpod" {
		files = []string{"testdata/hyperpod-crd.yaml"}
	} else if kind == "trainjob" {
		outsideCI(u.t)
	}
	for _, file := range files {
		install, _ := installed.LoadOrStore(file, sync.OnceValue(func() error {
			if _, err := u.Try("", "apply", "--server-side", "--force-conflicts", "-f", file); err != nil {
				return err
			}
			// A new CRD's conditions are null, and a wait for one condition fails on that at once.
			if _, err := u.Try("", "wait", "--for=jsonpath={.status.conditions[0]}", "--timeout=2m", "-f", file); err != nil {
				return err
			}
			_, err := u.Try("", "wait", "--for=condition=Established", "--timeout=2m", "-f", file)
			return err
		}))
		if err := install.(func() error)(); err != nil {
			u.t.Fatal(err)
		}
	}
}

// forKind returns a user whose namespace has an operator for the kind: the real one, or else a stand-in.
func forKind(t *testing.T, kind string) *user {
	t.Helper()
	if kind != "job" && kind != "pytorchjob" && kind != "mpijob" {
		outsideCI(t)
	}
	u := newUser(t)
	if operator, ok := map[string]standin.Operator{"volcano": standin.Volcano, "etjob": standin.ET, "hyperpod": standin.HyperPod}[kind]; ok {
		u.needCRDs(kind)
		standin.Run(t, u.Kubeconfig, u.Name, operator)
	}
	if kind == "spark" {
		// The driver makes the executors.
		u.Kubectl(t, "create", "role", "spark", "--verb=*", "--resource=pods,configmaps,services,persistentvolumeclaims")
		u.Kubectl(t, "create", "rolebinding", "spark", "--role=spark", "--serviceaccount="+u.Name+":default")
	}
	return u
}
