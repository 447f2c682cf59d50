package gang

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/protocol/retry"
	"github.com/stintml/stint/job"
)

// peer is a replica, as the leader sees it.
type peer struct {
	Hello
	link *link

	ready, started, helper bool
	// late means that it joined an elastic job that was already running.
	late        bool
	askedToStop bool
	// leaving means that the job continues without it.
	leaving bool
	outcome *Outcome
	// done means that it will send nothing more.
	done bool
}

// attempt is the leader's state for one attempt. The leader's lock guards it.
type attempt struct {
	leader *Leader
	chief  *peer
	peers  map[int]*peer
	// deadline limits the wait for all replicas to join, and then for all to be ready.
	deadline *time.Timer

	welcome *Welcome
	// anyReady means that a replica is ready. started means that all were, and were told to start.
	anyReady, started bool
	// succeeded means that the chief and the replicas that it waits for have succeeded.
	succeeded bool
	// helpersStopped means that a worker's failure may be only the result of stopping the helpers.
	helpersStopped bool
	cause          *Outcome
	firstFailed    *peer
	results        bool
	progress       job.Progress
	summarized     bool
}

func (a *attempt) includes(p *peer) bool { return a != nil && a.peers[p.Rank] == p }

func (a *attempt) decided() bool { return a.cause != nil || a.succeeded }

func (a *attempt) byRank() []*peer {
	return slices.SortedFunc(maps.Values(a.peers), func(x, y *peer) int { return x.Rank - y.Rank })
}

// admit adds a peer to the attempt if it can, and reports whether the peer has stopped waiting.
func (a *attempt) admit(p *peer) bool {
	number := a.chief.Attempt
	if a.welcome != nil {
		number = a.welcome.Attempt
	}
	if p.Attempt != 0 && number != 0 && p.Attempt != number {
		p.link.close() // it will look for the leader of its own attempt
		return true
	}
	before := a.peers[p.Rank]
	rankTaken := before != nil && !before.done
	switch {
	case a.leader.surplus(p.Rank):
		return false
	case a.welcome == nil:
		if before != nil {
			before.link.close() // its machine has gone, since the backend replaced it
		}
		a.peers[p.Rank] = p
		p.late = p.Rank >= a.leader.initialRanks
		return true
	case a.decided() || a.chief.outcome != nil || !a.leader.optional(p.Rank) || rankTaken:
		return false
	}
	a.peers[p.Rank] = p
	p.late = true
	welcome := *a.welcome
	welcome.Members = a.members(func(other *peer) bool { return other == p || !other.late || other.started })
	p.link.send(message{Welcome: &welcome})
	return true
}

func (a *attempt) handle(p *peer, m message) {
	switch {
	case m.Ready:
		p.ready = true
		if !a.anyReady {
			a.anyReady = true
			a.deadline.Reset(a.leader.spec.StartDeadline())
		}
	case m.Helper:
		p.helper = true
	case m.Activity != nil:
		a.chief.link.send(m)
	case m.Abort != nil:
		// Before the attempt opens, a replica that the backend will replace can leave without failing it.
		if a.welcome != nil || p == a.chief || p.Attempt != 0 {
			a.abort(*m.Abort, p)
		}
	case m.Ended != nil:
		_ = p.link.conn.SetReadDeadline(time.Time{})
		a.end(p, *m.Ended)
	case m.Done != nil:
		_ = p.link.conn.SetReadDeadline(time.Time{})
		p.done = true
		a.results = a.results || m.Done.Results
		a.progress = retry.Furthest(a.progress, m.Done.Progress)
		a.end(p, m.Done.Outcome)
	}
}

func (a *attempt) abort(o Outcome, from *peer) {
	if a.succeeded {
		a.stopAll(a.finished())
		return
	}
	a.fail(o, from)
}

// end takes a peer's outcome, which it reports early and again when it is done.
func (a *attempt) end(p *peer, o Outcome) {
	a.blame(p, o)
	p.outcome = &o
	disrupted := o.Reason == job.ReasonPreempted || o.Reason == job.ReasonLost
	takenAway := disrupted || o.Reason == job.ReasonStopped
	underWay := a.started || p.late
	excused := disrupted || a.helpersStopped
	switch {
	case p == a.firstFailed:
		a.cause.ExitCode = cmp.Or(a.cause.ExitCode, o.ExitCode)
	case o.State == job.Succeeded || p.askedToStop || p.leaving:
	case takenAway && underWay && a.leader.optional(p.Rank):
		a.dismiss(p, o)
	case a.chief.outcome != nil && p.late:
		// It may have joined after the others had finished.
	case a.succeeded && p != a.chief && excused:
	default:
		a.fail(o, p)
	}
}

func (a *attempt) lose(p *peer) {
	if p.done {
		return
	}
	if a.welcome == nil && p.Attempt == 0 && p != a.chief {
		delete(a.peers, p.Rank)
		return
	}
	lost := OutcomeFor(job.ReasonLost, "its agent or its machine went away")
	unheard := p.outcome == nil
	// When a machine dies, the other replicas may fail before its loss is noticed. The loss is then the real cause.
	if unheard && !p.leaving && !a.succeeded && a.cause != nil && a.cause.Reason == job.ReasonError {
		a.cause = &lost
		a.firstFailed = p
	}
	p.done = true
	if unheard || p.outcome.State == job.Succeeded {
		a.end(p, lost)
	}
}

// fail decides the attempt, unless an earlier failure has.
func (a *attempt) fail(o Outcome, firstFailed *peer) {
	if a.cause == nil && !a.summarized {
		a.cause = &o
		a.firstFailed = firstFailed
	}
}

func (a *attempt) expire() {
	if a.started || a.decided() {
		return
	}
	if a.welcome != nil && !a.anyReady {
		return // the time for setting up counts from when the first replica is ready
	}
	var missing []string
	for rank := range a.leader.initialRanks {
		p := a.peers[rank]
		unready := p != nil && a.welcome != nil && !p.ready
		if p == nil || unready {
			slot, _ := a.leader.spec.Slot(rank)
			missing = append(missing, slot.Name())
		}
	}
	if len(missing) == 0 {
		return
	}
	const shown = 5
	names := strings.Join(missing[:min(len(missing), shown)], ", ")
	if len(missing) > shown {
		names += fmt.Sprintf(" and %d more", len(missing)-shown)
	}
	what := "start"
	if a.welcome != nil {
		what = "finish setting up"
	}
	a.fail(OutcomeFor(job.ReasonStartTimeout, fmt.Sprintf("%s did not %s within %s of the others: see why, or raise startTimeout",
		names, what, job.Duration(a.leader.spec.StartDeadline()))), nil)
}

func (a *attempt) shrink() {
	for _, p := range a.byRank() {
		switch {
		case !a.leader.surplus(p.Rank) || p.leaving || p.done:
		case a.welcome == nil:
			delete(a.peers, p.Rank)
			a.leader.waiting = append(a.leader.waiting, p)
		default:
			a.dismiss(p, OutcomeFor(job.ReasonStopped, fmt.Sprintf("the job was scaled to %d", a.leader.workers)))
		}
	}
}

func (a *attempt) dismiss(p *peer, o Outcome) {
	p.leaving = true
	a.askToStop(p, message{Dismiss: &o})
	if p.started {
		a.announceMembers(nil)
	}
}

// askToStop asks a peer to stop. A peer that does not answer counts as lost.
func (a *attempt) askToStop(p *peer, m message) {
	if p.askedToStop || p.done || p.outcome != nil {
		return
	}
	p.askedToStop = true
	p.link.send(m)
	if p != a.chief {
		_ = p.link.conn.SetReadDeadline(time.Now().Add(silenceLimit))
	}
}

func (a *attempt) stopAll(o Outcome) {
	for _, p := range a.peers {
		a.askToStop(p, message{Stop: &o})
	}
}

func (a *attempt) advance() {
	if a.summarized {
		return
	}
	if a.welcome == nil && !a.open() {
		return
	}
	if !a.decided() {
		a.start()
	}
	switch {
	case a.cause != nil:
		a.stopAll(a.outcomeForOthers())
	case a.chief.outcome != nil:
		a.windDown()
	}
	for _, p := range a.peers {
		if !p.done {
			return
		}
	}
	a.summarize()
}

// open welcomes the peers once all have joined, or once the attempt has failed without them.
func (a *attempt) open() bool {
	for rank := 1; rank < a.leader.initialRanks && a.cause == nil; rank++ {
		if a.peers[rank] == nil {
			return false
		}
	}
	peers := a.byRank()
	known := map[int]job.Attempt{}
	for _, p := range slices.Backward(peers) {
		for _, earlier := range p.History {
			// A replica that only saw a peer disappear knows less than one that saw the verdict.
			if before, ok := known[earlier.Number]; !ok || before.Reason == job.ReasonLost || earlier.Reason != job.ReasonLost {
				known[earlier.Number] = earlier
			}
		}
	}
	a.welcome = &Welcome{Attempt: 1}
	for _, number := range slices.Sorted(maps.Keys(known)) {
		a.welcome.History = append(a.welcome.History, known[number])
		a.welcome.Attempt = number + 1
	}
	a.welcome.Attempt = cmp.Or(a.chief.Attempt, a.welcome.Attempt)
	a.locateChief(peers)
	for _, p := range peers {
		welcome := *a.welcome
		welcome.Members = a.members(func(other *peer) bool { return other == p || !other.late })
		p.link.send(message{Welcome: &welcome})
	}
	return true
}

// locateChief gives rank 0, and those who share its machine, the address at which the others reached it.
func (a *attempt) locateChief(peers []*peer) {
	reached := launch.Loopback
	for _, p := range peers {
		if host := hostOf(p.link.conn.LocalAddr()); host != "" && !isLoopback(host) {
			reached = host
		}
	}
	// On rank 0's own machine its name may mean loopback, as on Debian. It stays only where the platform names every node.
	hasAddress := func(p *peer) bool { return net.ParseIP(p.Host) != nil }
	if a.chief.Host == "" || !hasAddress(a.chief) && slices.ContainsFunc(peers, hasAddress) {
		a.chief.Host = reached
	}
	for _, p := range peers {
		if isLoopback(p.Host) && !isLoopback(reached) {
			p.Host = reached
		}
	}
}

func isLoopback(host string) bool { return net.ParseIP(host).IsLoopback() }

func (a *attempt) members(counts func(*peer) bool) []launch.Member {
	var members []launch.Member
	for _, p := range a.byRank() {
		if !p.leaving && counts(p) {
			members = append(members, p.Member)
		}
	}
	return members
}

func hasStarted(p *peer) bool { return p.started }

// start starts the initial replicas once all are ready, and after that each one that joins late.
func (a *attempt) start() {
	var starting []*peer
	for _, p := range a.peers {
		switch {
		case p.leaving || p.started:
		case p.ready:
			starting = append(starting, p)
		case !p.late:
			return
		}
	}
	if len(starting) == 0 {
		return
	}
	a.started = true
	for _, p := range starting {
		p.started = true
	}
	members := a.members(hasStarted)
	for _, p := range starting {
		p.link.send(message{Start: members})
	}
	a.announceMembers(starting)
}

func (a *attempt) announceMembers(except []*peer) {
	members := a.members(hasStarted)
	for _, p := range a.peers {
		if p.started && !p.leaving && !slices.Contains(except, p) {
			p.link.send(message{Members: members})
		}
	}
}

// outcomeForOthers returns the outcome of the replicas that did not cause the attempt's failure.
func (a *attempt) outcomeForOthers() Outcome {
	switch {
	case a.cause.Reason == job.ReasonCancelled || a.firstFailed == nil:
		return OutcomeFor(a.cause.Reason, a.cause.Message)
	case a.cause.Reason == job.ReasonPreempted:
		return OutcomeFor(job.ReasonStopped, "stopped because "+a.firstFailed.Name+" was preempted")
	}
	stopped := OutcomeFor(job.ReasonStopped, "stopped because "+a.firstFailed.Name+" failed")
	stopped.Suspect = a.cause.MayBeFault() || a.cause.Fault != nil
	stopped.Overdue = a.cause.OutOfTime()
	return stopped
}

func (a *attempt) finished() Outcome {
	return OutcomeFor(job.ReasonStopped, "stopped because "+a.chief.Name+" has finished")
}

// windDown runs after the chief has succeeded. It waits for the other replicas of the chief's role. Then it
// stops the helpers and the other roles, and gives the workers the grace period to finish.
func (a *attempt) windDown() {
	finished := a.finished()
	if !a.succeeded {
		for _, p := range a.peers {
			if p.outcome == nil && p.Role == a.chief.Role && !p.helper && !p.leaving && !p.late {
				return
			}
		}
		a.succeeded = true
		if len(a.peers) > 1 {
			a.leader.after(a.leader.spec.GracePeriod(), func() { a.stopAll(finished) })
		}
	}
	for _, p := range a.peers {
		mayFinish := p.started && !p.helper && p.Role == job.RoleWorker
		if p.outcome == nil && !mayFinish {
			a.helpersStopped = a.helpersStopped || p.started
			a.askToStop(p, message{Stop: &finished})
		}
	}
}

func (a *attempt) summarize() {
	a.summarized = true
	summary := Summary{Outcome: *a.chief.outcome, Results: a.results, Progress: a.progress}
	if a.cause != nil {
		summary.Outcome = *a.cause
		if a.firstFailed == nil {
			summary.ExitCode = a.chief.outcome.ExitCode
		}
	}
	wholeJob := []job.Reason{job.ReasonCancelled, job.ReasonTimedOut, job.ReasonHung}
	if a.firstFailed != nil && !slices.Contains(wholeJob, a.cause.Reason) {
		summary.FirstFailure = a.firstFailed.Name
		if len(a.peers) > 1 && a.cause.Reason != job.ReasonPreempted {
			summary.Message = a.firstFailed.Name + ": " + summary.Message
		}
	}
	a.chief.link.send(message{Summary: &summary})
}
