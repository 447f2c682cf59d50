package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/agent/platform"
	"github.com/stintml/stint/internal/agent/runtimes"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
)

// BuildAhead builds a job's environment before the job is queued, on a machine that shares its storage, such as a login node.
func BuildAhead(ctx context.Context, planFile string, log io.Writer) error {
	data, err := os.ReadFile(planFile)
	if err != nil {
		return fmt.Errorf("reading the job's plan: %w", err)
	}
	a := &agent{}
	a.plan, err = plan.Decode(data)
	if err != nil {
		return err
	}
	a.platform, err = platform.Of(a.plan)
	if err != nil {
		return err
	}
	if err := errors.Join(a.locate(), a.loadPrivate(ctx)); err != nil {
		return err
	}
	// Roles may differ in their image and their variables.
	for _, a.slot = range a.plan.Spec.Slots() {
		if a.slot.Index > 0 {
			continue
		}
		if err := a.buildAhead(ctx, log); err != nil {
			return err
		}
	}
	return nil
}

// buildAhead works in a folder of its own, which it fills only if something has to be built.
func (a *agent) buildAhead(ctx context.Context, log io.Writer) error {
	temp, err := makeTempDir(filepath.Join(a.root.Root(), jobdir.Job(a.plan.Spec.ID)))
	if err != nil {
		return err
	}
	defer os.RemoveAll(temp)
	replica := &launch.Replica{
		Plan: a.plan, Slot: a.slot, JobID: a.plan.Spec.ID, WorkDir: a.plan.Spec.Workdir, Agent: executable(), Secrets: a.private.Secrets, Log: log,
		TempDir: func() (string, error) { return temp, nil }, CacheDir: filepath.Join(a.disk().Root(), jobdir.CacheDir),
	}
	env := a.jobEnv()
	if a.plan.Spec.InPlace {
		return runtimes.BuildAhead(ctx, replica, env, func() error { return nil })
	}
	replica.Workspace = filepath.Join(temp, "work")
	replica.WorkDir = filepath.Join(replica.Workspace, jobdir.WorkDirOf(a.plan.Code))
	if err := os.MkdirAll(replica.WorkDir, 0o700); err != nil {
		return err
	}
	gitEnv(replica, env)
	return runtimes.BuildAhead(ctx, replica, env, sync.OnceValue(func() error {
		if err := a.unpackCode(ctx, replica.WorkDir, false); err != nil {
			return err
		}
		if _, err := a.placeRepository(ctx, replica.Workspace, replica.WorkDir, false); err != nil {
			return fmt.Errorf("making the job's git repository: %w", err)
		}
		return runtimes.Checkout(ctx, replica, env)
	}))
}
