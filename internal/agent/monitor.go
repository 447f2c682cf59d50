package agent

import (
	"context"
	"errors"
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

func newLogObserver(at *attempt) *logObserver {
	o := &logObserver{at: at}
	o.Each = o.line
	return o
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
		at.session.Active(gang.Activity{})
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
		at.session.Active(gang.Activity{Line: slices.Clone(line)})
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
			// Saving results prints nothing, so the watchdog must stop when the last command exits. With peers,
			// only the leader knows when that is.
			ctx := at.running
			if at.agent.inGang() {
				ctx = at.open
			}
			if hang := at.watchdog.Wait(ctx); hang != "" {
				at.abort(gang.OutcomeFor(job.ReasonHung, hang))
			}
		}()
	}
	at.background.Go(func() { at.sampleUsage(at.running, main.Env) })
	at.background.Go(func() { at.reportProgress(at.running) })
	if at.replica.TensorBoardPort != 0 {
		at.background.Go(func() { at.serveTensorBoard(at.running, main) })
	}
}

// reserveTensorBoard reserves a port for TensorBoard, if this replica serves one.
func (at *attempt) reserveTensorBoard() (release func()) {
	if at.agent.plan.Spec.TensorBoard == "" || at.agent.slot.Rank != 0 {
		return func() {}
	}
	reserved, err := gang.Reserve(1)
	if err != nil {
		at.warn(errors.New(plan.TensorBoardDown + err.Error()))
		return func() {}
	}
	at.replica.TensorBoardPort = reserved.Ports[0]
	return reserved.Release
}

// serveTensorBoard starts TensorBoard, and keeps its port in the record while it answers. The job continues if it fails.
func (at *attempt) serveTensorBoard(ctx context.Context, main launch.Process) {
	if !runtimes.InContainer(at.replica) {
		tensorboard.Start(ctx, at.supervisor, at.replica, main)
	}
	err := tensorboard.Watch(ctx, at.replica, func() {
		at.updateRecord(func(r *jobdir.Record) { r.Ports = map[string]int{plan.TensorBoardPort: at.replica.TensorBoardPort} })
	})
	if err != nil {
		at.warn(errors.New(plan.TensorBoardDown + err.Error()))
		at.updateRecord(func(r *jobdir.Record) { r.Ports = nil })
	}
}
