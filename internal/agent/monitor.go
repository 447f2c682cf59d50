package agent

import (
	"context"
	"errors"
	"maps"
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
	if at.progress != nil {
		at.progress.Line(line)
	}
	at.faults.log.Line(line, time.Now)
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
	at.background.Go(func() { at.watchGPUs(at.running) })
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

const (
	tick = time.Second
	// maxSamples is how many samples of resource use are kept.
	maxSamples = 150
	// The pauses between samples and saves grow with their cost, to keep each well under 1% of a core.
	sampleInterval  = 2 * time.Second
	pausePerProcess = 50 * time.Millisecond
	pausePerCPUTime = 300
	pausePerPoint   = time.Second / 2000

	// framedMetricsInterval keeps records from crowding a container's log.
	framedMetricsInterval = 30 * time.Second
)

func (at *attempt) sampleUsage(ctx context.Context, env map[string]string) {
	a := at.agent
	meter := watch.NewMeter()
	held, hasGPUs := at.heldGPUs(env)
	for pause := tick; sleep(ctx, pause); {
		processes := at.supervisor.Processes()
		if a.plan.Site.Container != "" {
			processes = nil // these are the container's client, and not the job
		}
		usage := meter.Sample(processes)
		pause = sampleInterval + time.Duration(len(processes))*pausePerProcess
		if hasGPUs {
			var cost time.Duration
			usage.GPUs, cost = at.sampleGPUs(ctx, env, held)
			pause = max(pause, cost*pausePerCPUTime)
		}
		if ctx.Err() != nil {
			return
		}
		at.mu.Lock()
		at.usage = append(at.usage[max(0, len(at.usage)+1-maxSamples):], usage)
		at.mu.Unlock()
	}
}

// reportProgress keeps the telemetry, the record's metrics and a shared file system's log up to date.
func (at *attempt) reportProgress(ctx context.Context) {
	var updates int
	var flushed int64
	var sampled, nextSave, nextRecord time.Time
	// The first tick comes just after the first sample.
	for pause := tick + tick/10; sleep(ctx, pause); pause = tick {
		if size := at.output.log.Size(); at.agent.platform.NetworkDisk && size > flushed {
			flushed = size
			_ = at.output.log.Flush() // closing the log reports a failure
		}
		var latest time.Time
		at.mu.Lock()
		if len(at.usage) > 0 {
			latest = at.usage[len(at.usage)-1].Time
		}
		at.mu.Unlock()
		unchanged := updates == at.curves.Updates() && latest.Equal(sampled)
		if unchanged || time.Now().Before(nextSave) {
			continue
		}
		updates = at.curves.Updates()
		sampled = latest
		curves, points := at.saveTelemetry(ctx)
		nextSave = time.Now().Add(time.Duration(points) * pausePerPoint)
		record := at.snapshot()
		recorded := maps.Equal(curves.Latest, record.Metrics) && maps.Equal(curves.Ranges, record.MetricRanges)
		if !recorded && time.Now().After(nextRecord) {
			at.updateRecord(func(r *jobdir.Record) {
				r.Metrics = curves.Latest
				r.MetricRanges = curves.Ranges
			})
			if at.agent.framed != nil {
				nextRecord = time.Now().Add(framedMetricsInterval)
			}
		}
	}
}

// saveTelemetry returns the curves as they stand, and how many points it wrote.
func (at *attempt) saveTelemetry(ctx context.Context) (curves watch.Snapshot, points int) {
	curves = at.curves.Snapshot()
	telemetry := job.Telemetry{Replica: at.agent.slot.Name(), Curves: curves.Points}
	at.mu.Lock()
	telemetry.Usage = append([]job.Usage{}, at.usage...)
	at.recordResumption(curves)
	at.mu.Unlock()
	for _, curve := range telemetry.Curves {
		points += len(curve)
	}
	points += len(telemetry.Usage)
	if points > 0 {
		_ = jobdir.WriteTelemetry(ctx, at.agent.root, at.dir, telemetry) // a failure to save charts must not fail the job
	}
	return curves, points
}
