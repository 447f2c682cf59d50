package agent

import (
	"context"
	"slices"
	"time"

	"github.com/stintml/stint/internal/agent/gang"
	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/agent/runtimes"
	"github.com/stintml/stint/internal/agent/tensorboard"
	"github.com/stintml/stint/internal/agent/watch"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// logObserver shows a replica's output to the curves, and to the watchdog, which rank 0 runs for the whole job.
type logObserver struct {
	watch.Lines
	at       *attempt
	reported time.Time
}

func (at *attempt) observeOutput() {
	o := &logObserver{at: at}
	o.Each = o.line
	at.output.observe(o)
}

func (o *logObserver) Write(p []byte) (int, error) {
	at := o.at
	limit := at.agent.plan.Spec.HangTimeout.Std()
	switch {
	case at.watchdog == nil || limit == 0:
	case at.leader != nil:
		at.watchdog.Output()
	case time.Since(o.reported) >= min(limit/20, time.Second):
		o.reported = time.Now()
		at.seat.Active(gang.Activity{})
	}
	return o.Lines.Write(p)
}

func (o *logObserver) line(line []byte) {
	at := o.at
	at.curves.Line(line)
	switch {
	case at.watchdog == nil:
	case at.leader != nil:
		at.watchdog.Line(line)
	case at.watchdog.Concerns(line):
		at.seat.Active(gang.Activity{Line: slices.Clone(line)})
	}
}

func (at *attempt) activeElsewhere(activity gang.Activity) {
	if at.watchdog == nil {
		return
	}
	at.watchdog.Output()
	if activity.Line != nil {
		at.watchdog.Line(activity.Line)
	}
}

// startMonitors starts what watches the command. None does any work in the first second.
func (at *attempt) startMonitors(main launch.Process) {
	if at.watchdog != nil && at.leader != nil {
		go func() {
			// Saving results is silent, so the watch ends with the last command, which with peers only the leader sees.
			ctx := at.running
			if at.agent.inGang() {
				ctx = at.open
			}
			if fault := at.watchdog.Wait(ctx); fault != "" {
				at.abort(gang.Halted(job.ReasonHung, fault))
			}
		}()
	}
	at.background.Go(func() { at.sampleUsage(at.running, main.Env) })
	at.background.Go(func() { at.reportProgress(at.running) })
	if at.node.TensorBoardPort != 0 {
		at.background.Go(func() { at.serveTensorBoard(at.running, main) })
	}
}

// reserveTensorBoard gives the node a port for it, if it is to serve one.
func (at *attempt) reserveTensorBoard() (release func()) {
	if at.agent.plan.Spec.TensorBoard == "" || at.agent.slot.Rank != 0 {
		return func() {}
	}
	reserved, err := gang.Reserve(1)
	if err != nil {
		at.warn(plan.TensorBoardDown + err.Error())
		return func() {}
	}
	at.node.TensorBoardPort = reserved.Ports[0]
	return reserved.Release
}

// serveTensorBoard keeps its port in the record while it answers. The job goes on without it.
func (at *attempt) serveTensorBoard(ctx context.Context, main launch.Process) {
	if !runtimes.InContainer(at.node) {
		tensorboard.Start(ctx, at.supervisor, at.node, main)
	}
	err := tensorboard.Watch(ctx, at.node, func() {
		at.updateRecord(func(r *jobdir.Record) { r.Ports = map[string]int{plan.TensorBoardPort: at.node.TensorBoardPort} })
	})
	if err != nil {
		at.warn(plan.TensorBoardDown + err.Error())
		at.updateRecord(func(r *jobdir.Record) { r.Ports = nil })
	}
}
