package agent

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"sync"

	"github.com/stintml/stint/internal/agent/gang"
	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/agent/supervise"
	"github.com/stintml/stint/internal/agent/watch"
	"github.com/stintml/stint/internal/process/isolate"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// attempt is one replica in one attempt.
type attempt struct {
	agent *agent
	meeting
	number int
	// dir is the replica's folder, as a name in the job's tree.
	dir        string
	node       *launch.Node
	supervisor *supervise.Supervisor
	output     *output
	// terminal is set in rank 0 of an interactive job.
	terminal *terminal
	copies   *replicaMirror
	watchdog *watch.Watchdog
	curves   *watch.Curves

	// running ends when the replica's outcome is settled, and open when the whole attempt's is.
	running, open context.Context
	halt, shut    context.CancelFunc
	// background holds what ends with running.
	background sync.WaitGroup
	// cleanUp, if set, is called once the processes have ended.
	cleanUp func()
	// startedOver means that the attempt found nothing of the last to go on from.
	startedOver bool
	// loans are the files that the folder is still to get from the other replicas.
	loans         []loan
	borrowedBytes int64
	// tempDir is set once it has been made.
	tempDir string
	// view, if set, is where the processes run, and hasScratch says that the scratch folder is in use.
	view       *isolate.View
	hasScratch bool
	// folderNames are the paths of the folder that the job was submitted from, once they are looked up.
	folderNames []string

	mu      sync.Mutex
	record  *jobdir.Record
	outcome *gang.Outcome
	// settling, if set, comes between the outcome and the stopping of the processes.
	settling  settling
	dismissed bool
	// env is the job's, as far as it is known by now.
	env     map[string]string
	launch  launch.Launch
	command *supervise.Child
	// members holds the latest membership that the framework has yet to be told.
	members chan []launch.Member
	usage   []job.Usage
}

// runAttempt runs the attempt of that number, which is claimed already, or with 0 the next.
// The seat, if there is one, is left for the caller to leave.
func (a *agent) runAttempt(ctx context.Context, number int) (gang.Ending, *gang.Seat, error) {
	hello := gang.Hello{Attempt: number, History: a.history, Member: launch.Member{
		Name: a.slot.Name(), Role: a.slot.Role.Name, Index: a.slot.Index, Rank: a.slot.Rank, Host: a.id.Host,
	}}
	if !a.inGang() && !a.plan.Site.Operator {
		hello.Host = launch.Loopback // no peer needs its framework's ports, so no stranger gets them
	}
	if number == 0 && len(a.history) > 0 {
		a.number.Store(int64(a.history[len(a.history)-1].Number + 1))
	}
	if a.inGang() || a.plan.Spec.Framework != "" {
		ports, err := gang.Reserve(launch.PortsPerMember)
		a.fault = cmp.Or(a.fault, err)
		if err == nil {
			defer ports.Release()
			hello.Ports = ports.Ports
		}
	}
	a.obeyStop(ctx, a.stores()...)
	m := a.meet(ctx, hello)
	if m.seat == nil {
		return *m.over, nil, nil
	}
	a.history = m.welcome.History
	if number == 0 {
		if err := a.claim(ctx, m.welcome.Attempt); err != nil {
			m.seat.Leave()
			return gang.Ending{}, nil, err
		}
	}
	// A replica reads the secrets before it comes to the meeting.
	if a.plan.Site.ErasePrivateEarly && a.slot.Rank == 0 && len(m.welcome.Members) == a.founders() {
		_ = os.Remove(a.plan.Site.PrivateFile) // otherwise they go with the job's end
	}
	at := a.newAttempt(ctx, m)
	defer at.shut()
	defer context.AfterFunc(a.interrupted, at.obey)()
	at.run(ctx)
	ending := at.conclude(ctx)
	if m.over != nil {
		ending = *m.over
	}
	return ending, m.seat, nil
}

func (a *agent) newAttempt(ctx context.Context, m meeting) *attempt {
	number := m.welcome.Attempt
	at := &attempt{
		agent: a, meeting: m, number: number, dir: a.replicaDir(number), record: a.newRecord(number),
		supervisor: supervise.New(), copies: a.newReplicaMirror(number), members: make(chan []launch.Member, 1),
	}
	at.record.Warnings = slices.Clone(a.warnings)
	at.open, at.shut = context.WithCancel(ctx)
	at.running, at.halt = context.WithCancel(at.open)
	if a.interruption() != nil {
		at.obey()
	}
	if m.outcome != nil {
		at.settle(*m.outcome)
	}
	if err := at.begin(ctx); err != nil {
		at.settle(setupFailure(err))
	}
	m.seat.Listen(gang.Events{Stop: at.stopped, Members: at.membersChanged, Activity: at.activeElsewhere, Lost: func() {
		at.settle(gang.Halted(job.ReasonStopped, "stopped because the connection to rank 0 was lost"))
	}})
	a.mu.Lock()
	a.current = at
	a.mu.Unlock()
	return at
}

// begin opens the log, and tells the world that the attempt has begun.
func (at *attempt) begin(ctx context.Context) error {
	a := at.agent
	var logErr, recordErr, curvesErr, watchdogErr, terminalErr error
	if a.mayRejoin() {
		at.record.LogSize, logErr = a.takeUpLog(ctx, at.number)
	}
	if a.framed != nil {
		_ = errors.Join(a.framed.Begin(at.number, a.slot.Name()), a.framed.Record(at.record)) // see publish
	}
	if a.mirror != nil {
		recordErr = describe("writing to the job's storage", jobdir.WriteRecord(ctx, a.mirror, at.record))
	}
	if logErr == nil {
		at.output, logErr = openOutput(a.root.Root(), at.dir, a.framed)
	}
	if at.output != nil {
		at.supervisor.Log = at.output.pipe
	}
	at.curves, curvesErr = watch.NewCurves(a.plan.Spec.Metrics)
	if !a.plan.Site.Operator {
		at.watchdog, watchdogErr = watch.NewWatchdog(&a.plan.Spec)
	}
	if a.plan.Spec.Interactive && a.slot.Rank == 0 {
		at.terminal, terminalErr = openTerminal()
	}
	return errors.Join(logErr, recordErr, curvesErr, watchdogErr, terminalErr)
}

func (a *agent) currentAttempt() *attempt {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.current
}

// run returns when the replica's processes have ended.
func (at *attempt) run(ctx context.Context) {
	at.background.Go(func() {
		if at.running.Err() != nil {
			return
		}
		if err := at.work(); err != nil {
			at.settle(setupFailure(err))
		}
	})
	stopCopying := at.keepCopying(ctx)
	defer stopCopying()
	<-at.running.Done()

	at.mu.Lock()
	wait := at.settling
	outcome := *at.outcome
	at.mu.Unlock()
	if outcome.Reason == job.ReasonPreempted {
		// If the backend kills the agent before it is done, its successor learns from this that nothing was lost.
		at.updateRecord(func(r *jobdir.Record) {
			r.Reason = outcome.Reason
			r.Message = outcome.Message
		})
	}
	if wait != nil {
		wait(at.agent.orphaned)
	}
	if err := at.supervisor.Stop(at.agent.orphaned, at.agent.plan.Spec.GracePeriod()); err != nil {
		at.warn(err.Error())
	}
	at.background.Wait()
	if at.cleanUp != nil {
		at.supervisor.Again(at.cleanUp)
	}
	at.endIsolation(ctx)
	if at.tempDir != "" {
		_ = os.RemoveAll(at.tempDir)
	}
	if at.terminal != nil {
		at.terminal.close()
	}
	if at.output != nil {
		if err := at.output.close(); err != nil {
			at.warn(err.Error())
		}
	}
}

// settle decides the replica's outcome, unless that is decided.
func (at *attempt) settle(o gang.Outcome) { at.settleAfter(o, nil) }

// settleAfter is settle for processes that are about to end by themselves, and are given a while to.
func (at *attempt) settleAfter(o gang.Outcome, wait settling) {
	at.mu.Lock()
	defer at.mu.Unlock()
	if at.outcome == nil {
		at.outcome = &o
		at.settling = wait
		at.seat.Ended(o)
		at.halt()
	}
}

// abort ends the whole attempt, even if this replica's own part is over.
func (at *attempt) abort(o gang.Outcome) {
	at.settle(o)
	at.seat.Abort(o)
}

// obey acts on the agent's interruption. Some are about one machine only, and the leader judges what follows from those.
func (at *attempt) obey() {
	why := *at.agent.interruption()
	if at.leader == nil && slices.Contains([]job.Reason{job.ReasonPreempted, job.ReasonLost, job.ReasonStopped}, why.Reason) {
		at.settle(why)
	} else {
		at.abort(why)
	}
}

func (at *attempt) stopped(o gang.Outcome, dismissed bool) {
	at.mu.Lock()
	at.dismissed = dismissed
	at.mu.Unlock()
	at.settle(o)
}

func (at *attempt) membersChanged(members []launch.Member) {
	select {
	case <-at.members:
	default:
	}
	at.members <- members
}

func setupFailure(err error) gang.Outcome {
	o := gang.Halted(job.ReasonSetupFailed, err.Error())
	if exit, ok := errors.AsType[*launch.ExitError](err); ok {
		o.ExitCode = &exit.Code
	}
	return o
}

// updateRecord changes and publishes the record of a replica that has not ended.
func (at *attempt) updateRecord(change func(*jobdir.Record)) {
	at.mu.Lock()
	change(at.record)
	at.mu.Unlock()
	at.publishRecord()
}

func (at *attempt) publishRecord() {
	at.copies.publishing.Lock()
	defer at.copies.publishing.Unlock()
	// A full disk must not stop the job. The final record has its own way around one.
	_ = at.agent.publish(at.open, at.snapshot())
	at.copies.recordChanged()
}

// snapshot returns a copy of the record. Its maps are replaced, never changed, so they can be shared.
func (at *attempt) snapshot() *jobdir.Record {
	at.mu.Lock()
	defer at.mu.Unlock()
	record := *at.record
	record.Warnings = slices.Clone(record.Warnings)
	return &record
}

// warn adds to the next record.
func (at *attempt) warn(warning string) {
	at.mu.Lock()
	defer at.mu.Unlock()
	if !slices.Contains(at.record.Warnings, warning) {
		at.record.Warnings = append(at.record.Warnings, warning)
	}
}
