package stint_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stintml/stint"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

func TestTheTargetsDefaultsFillInASpec(t *testing.T) {
	home := t.TempDir()
	const config = `targets:
  local:
    backend: local
    queue: night
    defaults: {command: "echo default", env: {A: default, B: default}, priority: 5, resources: {gpus: 1, cpus: 2}, keep: [a, b]}`
	if err := os.WriteFile(filepath.Join(home, "config.yaml"), []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	d := &fakeDriver{features: []driver.Feature{driver.Queue, driver.Priority, driver.GPUs, driver.CPUs}}
	client, _ := open(t, d, home)
	spec := job.Spec{
		ID: "one", Command: job.Args("python", "-u", "src/train.py"), NoWorkdir: true, Priority: new(0),
		Env: map[string]string{"A": "", "TOKEN": "visible"}, Secrets: []string{"TOKEN"}, Resources: job.Resources{GPUs: 4}, Keep: []string{"c"},
	}
	if _, err := client.Submit(t.Context(), spec, stint.SubmitOptions{Environ: []string{"TOKEN=hidden"}}); err != nil {
		t.Fatal(err)
	}
	want := spec
	want.Name = "train"
	want.Queue = "night"
	want.Resources.CPUs = 2
	want.Env = map[string]string{"A": "", "B": "default"}
	if diff := cmp.Diff(want, d.request.Spec); diff != "" {
		t.Error(diff)
	}
	if len(spec.Env) != 2 || d.request.Secrets["TOKEN"] != "hidden" || d.request.Environ != nil {
		t.Errorf("the caller's env is now %v, and the request has %v and %v", spec.Env, d.request.Secrets, d.request.Environ)
	}
}

func TestWhatATargetCannotDoIsRefusedAllAtOnce(t *testing.T) {
	d := &fakeDriver{}
	client, _ := open(t, d, t.TempDir())
	_, err := client.Submit(t.Context(), job.Spec{
		Command: job.Args("true"), Priority: new(0), Hold: true, Inputs: []job.Input{{Source: "pvc://claim/data"}},
		Roles: []job.Role{{Name: "ps", Resources: &job.Resources{GPUs: 1}}},
	}, stint.SubmitOptions{})
	if !errors.Is(err, job.ErrUnsupported) || d.request != nil {
		t.Fatalf("got %v, and the driver saw %v", err, d.request)
	}
	for _, words := range []string{"--priority", "--hold", "--gpus", "several nodes", "pvc://claim/data"} {
		if !strings.Contains(err.Error(), words) {
			t.Errorf("%q does not name %s", err, words)
		}
	}
}
