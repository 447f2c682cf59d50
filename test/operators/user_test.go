//go:build e2e

package operators_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/cluster"
	"github.com/stintml/stint/test/operators/standin"
)

func TestTranscripts(t *testing.T) {
	t.Parallel()
	harness.Transcripts(t, "testdata", func(t *testing.T) *harness.User {
		t.Parallel()
		return newUser(t).User
	})
}

// user has a project full of workloads, and a namespace as the default target.
type user struct {
	*harness.User
	ns *cluster.Namespace
}

func newUser(t *testing.T) *user {
	t.Helper()
	return userIn(t, cluster.New(t))
}

func userIn(t *testing.T, ns *cluster.Namespace) *user {
	t.Helper()
	u := &user{User: harness.NewUser(t), ns: ns}
	u.CopyIn("test/operators/testdata/work")
	u.Export("KUBECONFIG=" + ns.Kubeconfig)
	u.configure("")
	ns.AddCommands(u.User)
	return u
}

func (u *user) configure(settings string) {
	u.Configure("default: test\ntargets:\n  test: {backend: kubernetes, " + settings + "}\n")
}

// retry repeats a stint command until it succeeds. `scale` fails, for one, until the operator has noticed that the job runs.
func (u *user) retry(args ...string) {
	u.Helper()
	u.Eventually(func() error {
		if result := u.Try(args...); result.Code != 0 {
			return errors.New(result.String())
		}
		return nil
	})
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

var installed sync.Map

// needCRDs makes sure that the cluster serves a kind whose controller it may lack.
func (u *user) needCRDs(kind string) {
	u.Helper()
	var files []string
	if prefix, ok := map[string]string{"volcano": "*.volcano.sh", "etjob": "kai.*", "spark": "sparkoperator.*"}[kind]; ok {
		files, _ = filepath.Glob(filepath.Join(corpus(u.T), "crds", prefix+"_*.yaml"))
	} else if kind == "hyperpod" {
		files = []string{"testdata/hyperpod-crd.yaml"}
	} else if kind == "trainjob" {
		harness.Slow(u)
	}
	for _, file := range files {
		install, _ := installed.LoadOrStore(file, sync.OnceValue(func() error {
			if _, err := u.ns.Try("", "apply", "--server-side", "--force-conflicts", "-f", file); err != nil {
				return err
			}
			// A new CRD's conditions are null, and a wait for one condition fails on that at once.
			if _, err := u.ns.Try("", "wait", "--for=jsonpath={.status.conditions[0]}", "--timeout=2m", "-f", file); err != nil {
				return err
			}
			_, err := u.ns.Try("", "wait", "--for=condition=Established", "--timeout=2m", "-f", file)
			return err
		}))
		if err := install.(func() error)(); err != nil {
			u.Fatal(err)
		}
	}
}

// forKind returns a user whose namespace has an operator for the kind: the real one, or else a stand-in.
func forKind(t *testing.T, kind string) *user {
	t.Helper()
	if kind != "job" && kind != "pytorchjob" && kind != "mpijob" {
		harness.Slow(t)
	}
	u := newUser(t)
	if operator, ok := map[string]standin.Operator{"volcano": standin.Volcano, "etjob": standin.ET, "hyperpod": standin.HyperPod}[kind]; ok {
		u.needCRDs(kind)
		standin.Run(t, u.ns.Kubeconfig, u.ns.Name, operator)
	}
	if kind == "spark" {
		// The driver makes the executors.
		u.ns.Kubectl(t, "create", "role", "spark", "--verb=*", "--resource=pods,configmaps,services,persistentvolumeclaims")
		u.ns.Kubectl(t, "create", "rolebinding", "spark", "--role=spark", "--serviceaccount="+u.ns.Name+":default")
	}
	return u
}
