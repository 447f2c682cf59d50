package agent

import (
	"context"
	"fmt"
	"os"

	"github.com/stintml/stint/internal/agent/runtimes"
	"github.com/stintml/stint/internal/archive"
	"github.com/stintml/stint/internal/jobdir"
)

func (at *attempt) workDir() string {
	if spec := &at.agent.plan.Spec; spec.InPlace {
		return spec.Workdir
	}
	return at.agent.local(at.dir, jobdir.FilesDir)
}

// fillWorkDir puts the code and the inputs in place, and notes them as what is not a result.
func (at *attempt) fillWorkDir(ctx context.Context, env map[string]string) error {
	a, dir := at.agent, at.node.WorkDir
	spec := &a.plan.Spec
	if spec.InPlace {
		if _, err := os.Stat(dir); err != nil {
			return fmt.Errorf("the folder to run in: %w", err)
		}
		_, err := at.placeInputs(ctx)
		return err
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	if digest := a.plan.Code.Digest; digest != "" {
		if err := a.unpack(ctx, digest, dir, archive.Extract); err != nil {
			return fmt.Errorf("unpacking the job's code: %w", err)
		}
		if err := at.importFromCopy(env); err != nil {
			return err
		}
	}
	if err := runtimes.Checkout(ctx, at.node, env); err != nil {
		return err
	}
	linked, err := at.placeInputs(ctx)
	if err != nil {
		return err
	}
	return jobdir.WriteBaseline(ctx, a.root.Root(), at.dir, jobdir.Selection{Keep: runtimes.Keep(at.node), Linked: linked})
}
