package lifecycle

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

type agentFile struct {
	driver.Programs
	path string
}

func (a agentFile) Agent(_, _ string) (string, error) { return a.path, nil }

// stage stores a job with code and an agent that no other has.
func stage(t *testing.T, store storage.Store, id string) Agent {
	t.Helper()
	file := filepath.Join(t.TempDir(), "agent")
	err := os.WriteFile(file, []byte(id), 0o600)
	agent, findErr := FindAgent(agentFile{path: file}, "amd64")
	req := &driver.Request{Spec: job.Spec{ID: id}, Code: job.Code{Digest: id}, Secrets: map[string]string{"A": "b"},
		Bundles: []driver.Bundle{{Digest: id, Pack: func(context.Context, io.Writer) error { return nil }}}}
	delivery := Delivery{Request: req, Plan: &plan.Plan{Spec: req.Spec, Code: req.Code}, Agents: []Agent{agent}}
	if err = errors.Join(err, findErr, Deliver(t.Context(), store, &delivery)); err != nil {
		t.Fatal(err)
	}
	return agent
}

func names(t *testing.T, store storage.Store) (names []string) {
	t.Helper()
	entries, err := store.List(t.Context(), ".")
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range entries {
		names = append(names, entry.Name)
	}
	return names
}

func TestCollectSparesWhatIsUsedOrNotStints(t *testing.T) {
	store := storage.NewDir(t.TempDir())
	ctx := t.Context()
	stage(t, store, "kept")
	stage(t, store, "gone")
	err := errors.Join(store.Put(ctx, "agents/ppo/stint-agent", strings.NewReader("")), Remove(ctx, store, "gone", 0), Collect(ctx, store))
	want := []string{
		"agents/79f076abdd19a752db7267bfff2f9022/stint-agent", "agents/ppo/stint-agent", "bundles/kept.tar.zst", "jobs/kept/plan.json", "secrets/kept/job.json",
	}
	if got := names(t, store); err != nil || !slices.Equal(got, want) {
		t.Errorf("the storage holds %q, %v", got, err)
	}
}

func TestCollectRemovesNothingBesideALaterPlan(t *testing.T) {
	store := storage.NewDir(t.TempDir())
	ctx := t.Context()
	agent := stage(t, store, "new")
	err := errors.Join(store.Put(ctx, PlanFile("new"), strings.NewReader(`{"version": 3}`)), Collect(ctx, store))
	if !errors.Is(err, job.ErrUnsupported) || !slices.Contains(names(t, store), agent.Name) {
		t.Errorf("got %v, and the storage holds %q", err, names(t, store))
	}
}
