package kubernetes

import (
	"context"
	"io"

	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/protocol/control"
	"github.com/stintml/stint/internal/protocol/plan"
)

// dismissLaunchers ends the launchers of a job that HyperPod's operator has ended, in case the operator leaves them waiting.
// The agents would do that too, but only after some minutes, since they cannot see the job.
func (c *cluster) dismissLaunchers(ctx context.Context, v *view.Job) {
	if !v.HasLaunchersLeft() {
		return
	}
	c.callAgents(ctx, v, func(ctx context.Context, conn io.ReadWriteCloser) error {
		_, err := control.Exec(ctx, conn, []string{layout.AgentPath, plan.DismissCommand}, driver.Streams{Stdout: io.Discard, Stderr: io.Discard})
		return err
	})
}
