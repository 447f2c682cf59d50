package agent

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stintml/stint/internal/agent/gang"
	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/agent/supervise"
	"github.com/stintml/stint/internal/agent/watch"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/process/isolate"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// attempt is one replica in one attempt.
type attempt struct {
	agent *agent
	rendezvous
	number int
	// dir is the replica's folder, as a name in the job's tree.
	dir        string
	replica    *launch.Replica
	supervisor *supervise.Supervisor
	output     *output
	// terminal is set in rank 0 of an interactive job.
	terminal *terminal
	copies   *replicaMirror
	watchdog *watch.Watchdog
	curves   *watch.Curves
	faults   faultFinder
	// progress is nil unless the job runs until it is done.
	progress *progressWatch
	loads    loadWatch
	// environment is the record of what the replica runs with.
	environment environmentRecord
	// modelCaches holds the variables that place download caches, as the job's Python last had them.
	modelCaches map[string]string

	// running ends when this replica's outcome is decided. open ends when the whole attempt is over.
	running, open             context.Context
	stopRunning, closeAttempt context.CancelFunc
	// background tracks the goroutines that end with running.
	background sync.WaitGroup
	// cleanUp, if set, is called once the processes have ended.
	cleanUp func()
	// scriptFiles holds what closes each file of an sbatch script.
	scriptFiles []func()
	// scriptEndsLast is the script's [supervise.Command.EndsLast].
	scriptEndsLast bool
	// followed means that the script has submitted jobs that go on in its folder.
	followed bool
	// startedOver means that the attempt found nothing to resume from.
	startedOver bool
	// pendingLinks are large files of other replicas, which are linked in once all replicas are ready.
	pendingLinks  []pendingLink
	borrowedBytes int64
	// tempDir is set once it has been made.
	tempDir string
	// view, if set, is the mount namespace in which the processes run. hasScratch means that the scratch folder is in use.
	view       *isolate.View
	hasScratch bool
	// folderNames are the paths of the folder that the job was submitted from, once they are looked up.
	folderNames []string
	// dismissed means that the job goes on without this replica.
	dismissed atomic.Bool

	mu      sync.Mutex
	record  *jobdir.Record
	outcome *gang.Outcome
	// exitWait, if set, runs after the outcome is decided and before the processes are stopped.
	exitWait exitWait
	// env is the job's environment as it stands so far.
	env     map[string]string
	launch  launch.Launch
	command *supervise.Child
	// members holds the latest list of replicas, until the framework has been told of it.
	members chan []launch.Member
	usage   []job.Usage
}

// runAttempt runs the attempt with that number, which is already claimed, or the next one if the
// number is 0. The caller must close the session, if there is one.
func (a *agent) runAttempt(ctx context.Context, number int) (gang.Conclusion, *gang.Session, error) {
	hello := gang.Hello{Attempt: number, History: a.history, Member: launch.Member{
		Name: a.slot.Name(), Role: a.slot.Role.Name, Index: a.slot.Index, Rank: a.slot.Rank, Host: a.id.Host,
	}}
	if !a.inGang() && !a.plan.Site.Operator {
		hello.Host = launch.Loopback // no peer needs the framework's ports, so they are not exposed
	}
	if number == 0 && len(a.history) > 0 {
		a.number.Store(int64(a.history[len(a.history)-1].Number + 1))
	}
	if a.inGang() || a.plan.Spec.Framework != "" {
		ports, err := gang.Reserve(launch.PortsPerMember)
		a.setupErr = cmp.Or(a.setupErr, err)
		if err == nil {
			defer ports.Release()
			hello.Ports = ports.Ports
		}
	}
	a.checkStopRequest(ctx, a.stores()...)
	m := a.join(ctx, hello)
	if m.session == nil {
		return *m.over, nil, nil
	}
	a.history = m.welcome.History
	if a.hasRun && lostAReplica(a.history) {
		a.placedAt = time.Now() // until now the job was waiting for another node, not setting up
	}
	if number == 0 {
		if err := a.claim(ctx, m.welcome.Attempt); err != nil {
			m.session.Leave()
			return gang.Conclusion{}, nil, err
		}
	}
	// Each replica reads the secrets before it joins, so by now all have them.
	if a.plan.Site.ErasePrivateEarly && a.slot.Rank == 0 && len(m.welcome.Members) == a.initialRanks() {
		_ = a.erasePrivate(ctx) // if this fails, they are erased when the job ends
	}
	at := a.newAttempt(ctx, m)
	defer at.closeAttempt()
	defer context.AfterFunc(a.interrupted, at.handleInterruption)()
	at.run(ctx)
	conclusion := at.conclude(ctx)
	if m.over != nil {
		conclusion = *m.over
	}
	return conclusion, m.session, nil
}

// lostAReplica reports whether the last attempt ended because one of its nodes was taken away.
func lostAReplica(history []job.Attempt) bool {
	return len(history) > 0 && slices.Contains([]job.Reason{job.ReasonLost, job.ReasonPreempted, job.ReasonNodeFault}, history[len(history)-1].Reason)
}

func (a *agent) newAttempt(ctx context.Context, m rendezvous) *attempt {
	number := m.welcome.Attempt
	at := &attempt{
		agent: a, rendezvous: m, number: number, dir: a.replicaDir(number), record: a.newRecord(number),
		supervisor: supervise.New(), copies: a.newReplicaMirror(number), members: make(chan []launch.Member, 1),
	}
	at.record.Warnings = slices.Clone(a.warnings)
	at.open, at.closeAttempt = context.WithCancel(ctx)
	at.running, at.stopRunning = context.WithCancel(at.open)
	if a.interruption() != nil {
		at.handleInterruption()
	}
	if m.outcome != nil {
		at.setOutcome(*m.outcome)
	}
	if err := at.begin(ctx); err != nil {
		at.setOutcome(setupFailure(err))
	}
	m.session.Listen(gang.Events{Stop: at.stopped, Members: at.membersChanged, Activity: at.activeElsewhere, Lost: func() {
		at.setOutcome(gang.OutcomeFor(job.ReasonStopped, "stopped because the connection to rank 0 was lost"))
	}})
	a.current.Store(at)
	return at
}

// begin opens the log and publishes the attempt's first record.
func (at *attempt) begin(ctx context.Context) error {
	a := at.agent
	var logErr, recordErr, curvesErr, watchdogErr, terminalErr error
	if a.mayRejoin() {
		at.record.LogSize, logErr = a.restoreLog(ctx, at.number)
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

// run returns when the replica's processes have ended.
func (at *attempt) run(ctx context.Context) {
	at.background.Go(func() {
		if at.running.Err() != nil {
			return
		}
		if err := at.work(); err != nil {
			at.setOutcome(setupFailure(err))
		}
	})
	at.background.Go(at.heartbeat)
	stopCopying := at.keepCopying(ctx)
	defer stopCopying()
	<-at.running.Done()
	at.faults.silence = at.output.silence()

	at.mu.Lock()
	wait := at.exitWait
	outcome := *at.outcome
	at.mu.Unlock()
	if outcome.Reason == job.ReasonPreempted {
		// If the backend kills this agent before it finishes, the next one reads here that the attempt was
		// preempted and not lost.
		at.updateRecord(func(r *jobdir.Record) {
			r.Reason = outcome.Reason
			r.Message = outcome.Message
		})
	}
	if wait != nil {
		wait(at.agent.orphaned)
		at.awaitGPUs(at.agent.orphaned)
	}
	if at.allWereSignalled(outcome) {
		at.supervisor.AssumeAsked()
	} else {
		at.warnScript(ctx, outcome.Reason)
		at.stopSteps()
	}
	at.warn(at.supervisor.Stop(at.agent.orphaned, at.agent.plan.Spec.GracePeriod()))
	at.background.Wait()
	if at.cleanUp != nil {
		at.supervisor.RunAfterStop(at.cleanUp)
	}
	at.examineDriver(at.agent.orphaned)
	at.noticeFollowers(ctx)
	at.endIsolation(ctx)
	at.finishEnvironment(ctx)
	at.modelCaches = at.pythonReport().Caches
	if at.tempDir != "" && !at.followed {
		_ = os.RemoveAll(at.tempDir)
	}
	for _, closeFile := range at.scriptFiles {
		closeFile()
	}
	if at.terminal != nil {
		at.terminal.close()
	}
	if at.output != nil {
		at.warn(at.output.close())
	}
	at.examineLog(at.agent.orphaned)
}

// setOutcome decides how the replica ends. Only the first call counts.
func (at *attempt) setOutcome(o gang.Outcome) { at.setOutcomeAndWait(o, nil) }

// setOutcomeAndWait is setOutcome for processes that are about to exit by themselves. wait gives them time to.
func (at *attempt) setOutcomeAndWait(o gang.Outcome, wait exitWait) {
	at.mu.Lock()
	defer at.mu.Unlock()
	if at.outcome == nil {
		at.outcome = &o
		at.exitWait = wait
		at.session.Ended(o)
		at.stopRunning()
	}
}

// abort ends the whole attempt, even if this replica's own part is over.
func (at *attempt) abort(o gang.Outcome) {
	at.setOutcome(o)
	at.session.Abort(o)
}

// handleInterruption stops the replica or the whole attempt. A reason that concerns only this machine
// ends just the replica, and the leader decides what follows.
func (at *attempt) handleInterruption() {
	why := *at.agent.interruption()
	if at.leader == nil && slices.Contains([]job.Reason{job.ReasonPreempted, job.ReasonLost, job.ReasonStopped}, why.Reason) {
		at.setOutcome(why)
	} else {
		at.abort(why)
	}
}

func (at *attempt) stopped(o gang.Outcome, dismissed bool) {
	at.dismissed.Store(dismissed)
	at.setOutcome(o)
}

func (at *attempt) membersChanged(members []launch.Member) {
	select {
	case <-at.members:
	default:
	}
	at.members <- members
}

func setupFailure(err error) gang.Outcome {
	o := gang.OutcomeFor(job.ReasonSetupFailed, err.Error())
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
	// A full disk must not stop the job. publishFinal has a fallback for the last record.
	_ = at.agent.publish(at.open, at.snapshot())
	parallel.Signal(at.copies.changed)
}

// snapshot returns a copy of the record. Its maps are replaced, never changed, so they can be shared.
func (at *attempt) snapshot() *jobdir.Record {
	at.mu.Lock()
	defer at.mu.Unlock()
	record := *at.record
	record.Warnings = slices.Clone(record.Warnings)
	record.Timing.LastSeenAt = new(time.Now())
	return &record
}

// warn adds err, unless it is nil, as a warning that is published with the next record.
func (at *attempt) warn(err error) {
	at.mu.Lock()
	defer at.mu.Unlock()
	if err != nil && !slices.Contains(at.record.Warnings, err.Error()) {
		at.record.Warnings = append(at.record.Warnings, err.Error())
	}
}
