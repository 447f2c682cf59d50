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
	"github.com/stintml/stint/job"
)

// peer is a replica, as the leader sees it.
type peer struct {
	Hello
	link *link

	ready, started, helper bool
	// late says that it joined an elastic job that was already under way.
	late bool
	// told says that it was asked to stop, and leaving that the job goes on without it.
	told, leaving bool
	outcome       *Outcome
	// done says that no more will be heard from it.
	done bool
}

// round is one attempt. Its leader's lock guards it.
type round struct {
	leader *Leader
	chief  *peer
	peers  map[int]*peer
	// deadline limits the wait for all to come, and then for all to be ready.
	deadline *time.Timer

	welcome *Welcome
	// readying says that one is ready, and started that all were.
	readying, started bool
	// won says that the chief and those awaited with it have succeeded.
	won bool
	// helpersStopped says that workers may since have failed for want of them.
	helpersStopped bool
	cause          *Outcome
	culprit        *peer
	results        bool
	summarized     bool
}

func (r *round) seats(p *peer) bool { return r != nil && r.peers[p.Rank] == p }

func (r *round) decided() bool { return r.cause != nil || r.won }

func (r *round) byRank() []*peer {
	return slices.SortedFunc(maps.Values(r.peers), func(a, b *peer) int { return a.Rank - b.Rank })
}

// admit seats a peer if it can, and reports whether it is no longer waiting.
func (r *round) admit(p *peer) bool {
	number := r.chief.Attempt
	if r.welcome != nil {
		number = r.welcome.Attempt
	}
	if p.Attempt != 0 && number != 0 && p.Attempt != number {
		p.link.close() // it will look for the leader of its own attempt
		return true
	}
	before := r.peers[p.Rank]
	rankTaken := before != nil && !before.done
	switch {
	case r.leader.surplus(p.Rank):
		return false
	case r.welcome == nil:
		if before != nil {
			before.link.close() // its machine has gone, since the backend replaced it
		}
		r.peers[p.Rank] = p
		p.late = p.Rank >= r.leader.founders
		return true
	case r.decided() || r.chief.outcome != nil || !r.leader.optional(p.Rank) || rankTaken:
		return false
	}
	r.peers[p.Rank] = p
	p.late = true
	welcome := *r.welcome
	welcome.Members = r.members(func(other *peer) bool { return other == p || !other.late || other.started })
	p.link.send(message{Welcome: &welcome})
	return true
}

func (r *round) hear(p *peer, m message) {
	switch {
	case m.Ready:
		p.ready = true
		if !r.readying {
			r.readying = true
			r.deadline.Reset(r.leader.spec.StartDeadline())
		}
	case m.Helper:
		p.helper = true
	case m.Activity != nil:
		r.chief.link.send(m)
	case m.Abort != nil:
		// Before the attempt opens, one that the backend will replace may simply go.
		if r.welcome != nil || p == r.chief || p.Attempt != 0 {
			r.abort(*m.Abort, p)
		}
	case m.Ended != nil:
		_ = p.link.conn.SetReadDeadline(time.Time{})
		r.end(p, *m.Ended)
	case m.Done != nil:
		_ = p.link.conn.SetReadDeadline(time.Time{})
		p.done = true
		r.results = r.results || m.Done.Results
		r.end(p, m.Done.Outcome)
	}
}

func (r *round) abort(o Outcome, from *peer) {
	if r.won {
		r.stopAll(r.finished())
		return
	}
	r.fail(o, from)
}

// end takes a peer's outcome, which it reports early and again when it is done.
func (r *round) end(p *peer, o Outcome) {
	p.outcome = &o
	disrupted := o.Reason == job.ReasonPreempted || o.Reason == job.ReasonLost
	takenAway := disrupted || o.Reason == job.ReasonStopped
	underWay := r.started || p.late
	excused := disrupted || r.helpersStopped
	switch {
	case p == r.culprit:
		r.cause.ExitCode = cmp.Or(r.cause.ExitCode, o.ExitCode)
	case o.State == job.Succeeded || p.told || p.leaving:
	case takenAway && underWay && r.leader.optional(p.Rank):
		r.dismiss(p, o)
	case r.chief.outcome != nil && p.late:
		// It may have come too late to find anyone to work with.
	case r.won && p != r.chief && excused:
	default:
		r.fail(o, p)
	}
}

func (r *round) lose(p *peer) {
	if p.done {
		return
	}
	if r.welcome == nil && p.Attempt == 0 && p != r.chief {
		delete(r.peers, p.Rank)
		return
	}
	lost := Halted(job.ReasonLost, "its agent or its machine went away")
	unheard := p.outcome == nil
	// The others may fail for want of a dead machine sooner than its silence is noticed.
	if unheard && !p.leaving && !r.won && r.cause != nil && r.cause.Reason == job.ReasonError {
		r.cause = &lost
		r.culprit = p
	}
	p.done = true
	if unheard || p.outcome.State == job.Succeeded {
		r.end(p, lost)
	}
}

// fail decides the attempt, unless an earlier failure has.
func (r *round) fail(o Outcome, culprit *peer) {
	if r.cause == nil && !r.summarized {
		r.cause = &o
		r.culprit = culprit
	}
}

func (r *round) expire() {
	if r.started || r.decided() {
		return
	}
	if r.welcome != nil && !r.readying {
		return // the time for setting up counts from when the first replica is ready
	}
	var missing []string
	for rank := range r.leader.founders {
		p := r.peers[rank]
		unready := p != nil && r.welcome != nil && !p.ready
		if p == nil || unready {
			slot, _ := r.leader.spec.Slot(rank)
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
	if r.welcome != nil {
		what = "finish setting up"
	}
	r.fail(Halted(job.ReasonStartTimeout, fmt.Sprintf("%s did not %s within %s of the others: see why, or raise startTimeout",
		names, what, job.Duration(r.leader.spec.StartDeadline()))), nil)
}

func (r *round) shrink() {
	for _, p := range r.byRank() {
		switch {
		case !r.leader.surplus(p.Rank) || p.leaving || p.done:
		case r.welcome == nil:
			delete(r.peers, p.Rank)
			r.leader.waiting = append(r.leader.waiting, p)
		default:
			r.dismiss(p, Halted(job.ReasonStopped, fmt.Sprintf("the job was scaled to %d", r.leader.workers)))
		}
	}
}

func (r *round) dismiss(p *peer, o Outcome) {
	p.leaving = true
	r.tell(p, message{Dismiss: &o})
	if p.started {
		r.announceMembers(nil)
	}
}

// tell asks a peer to stop. One that does not even answer is lost.
func (r *round) tell(p *peer, m message) {
	if p.told || p.done || p.outcome != nil {
		return
	}
	p.told = true
	p.link.send(m)
	if p != r.chief {
		_ = p.link.conn.SetReadDeadline(time.Now().Add(silenceLimit))
	}
}

func (r *round) stopAll(o Outcome) {
	for _, p := range r.peers {
		r.tell(p, message{Stop: &o})
	}
}

func (r *round) advance() {
	if r.summarized {
		return
	}
	if r.welcome == nil && !r.open() {
		return
	}
	if !r.decided() {
		r.start()
	}
	switch {
	case r.cause != nil:
		r.stopAll(r.consequence())
	case r.chief.outcome != nil:
		r.windDown()
	}
	for _, p := range r.peers {
		if !p.done {
			return
		}
	}
	r.summarize()
}

// open welcomes the peers once all have come, or the attempt has failed without them.
func (r *round) open() bool {
	for rank := 1; rank < r.leader.founders && r.cause == nil; rank++ {
		if r.peers[rank] == nil {
			return false
		}
	}
	peers := r.byRank()
	known := map[int]job.Attempt{}
	for _, p := range slices.Backward(peers) {
		for _, attempt := range p.History {
			// One that only saw another go knows less than one that saw the verdict.
			if before, ok := known[attempt.Number]; !ok || before.Reason == job.ReasonLost || attempt.Reason != job.ReasonLost {
				known[attempt.Number] = attempt
			}
		}
	}
	r.welcome = &Welcome{Attempt: 1}
	for _, number := range slices.Sorted(maps.Keys(known)) {
		r.welcome.History = append(r.welcome.History, known[number])
		r.welcome.Attempt = number + 1
	}
	r.welcome.Attempt = cmp.Or(r.chief.Attempt, r.welcome.Attempt)
	r.locateChief(peers)
	for _, p := range peers {
		welcome := *r.welcome
		welcome.Members = r.members(func(other *peer) bool { return other == p || !other.late })
		p.link.send(message{Welcome: &welcome})
	}
	return true
}

// locateChief gives rank 0, and those who share its machine, the address at which the others reached it.
func (r *round) locateChief(peers []*peer) {
	reached := launch.Loopback
	for _, p := range peers {
		if host := hostOf(p.link.conn.LocalAddr()); host != "" && !isLoopback(host) {
			reached = host
		}
	}
	r.chief.Host = cmp.Or(r.chief.Host, reached)
	for _, p := range peers {
		if isLoopback(p.Host) && !isLoopback(reached) {
			p.Host = reached
		}
	}
}

func isLoopback(host string) bool { return net.ParseIP(host).IsLoopback() }

func (r *round) members(counts func(*peer) bool) []launch.Member {
	var members []launch.Member
	for _, p := range r.byRank() {
		if !p.leaving && counts(p) {
			members = append(members, p.Member)
		}
	}
	return members
}

func hasStarted(p *peer) bool { return p.started }

// start lets the founders go when all are ready, and after that each latecomer.
func (r *round) start() {
	var starting []*peer
	for _, p := range r.peers {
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
	r.started = true
	for _, p := range starting {
		p.started = true
	}
	members := r.members(hasStarted)
	for _, p := range starting {
		p.link.send(message{Start: members})
	}
	r.announceMembers(starting)
}

func (r *round) announceMembers(except []*peer) {
	members := r.members(hasStarted)
	for _, p := range r.peers {
		if p.started && !p.leaving && !slices.Contains(except, p) {
			p.link.send(message{Members: members})
		}
	}
}

// consequence is what the attempt's failure means for the replicas that had no part in it.
func (r *round) consequence() Outcome {
	switch {
	case r.cause.Reason == job.ReasonCancelled || r.culprit == nil:
		return Halted(r.cause.Reason, r.cause.Message)
	case r.cause.Reason == job.ReasonPreempted:
		return Halted(job.ReasonStopped, "stopped because "+r.culprit.Name+" was preempted")
	}
	return Halted(job.ReasonStopped, "stopped because "+r.culprit.Name+" failed")
}

func (r *round) finished() Outcome {
	return Halted(job.ReasonStopped, "stopped because "+r.chief.Name+" has finished")
}

// windDown follows the chief's success. Its own role is awaited. Then helpers
// and other roles are stopped, and workers have the grace period to finish.
func (r *round) windDown() {
	finished := r.finished()
	if !r.won {
		for _, p := range r.peers {
			if p.outcome == nil && p.Role == r.chief.Role && !p.helper && !p.leaving && !p.late {
				return
			}
		}
		r.won = true
		if len(r.peers) > 1 {
			r.leader.after(r.leader.spec.GracePeriod(), func() { r.stopAll(finished) })
		}
	}
	for _, p := range r.peers {
		mayFinish := p.started && !p.helper && p.Role == job.RoleWorker
		if p.outcome == nil && !mayFinish {
			r.helpersStopped = r.helpersStopped || p.started
			r.tell(p, message{Stop: &finished})
		}
	}
}

func (r *round) summarize() {
	r.summarized = true
	summary := Summary{Outcome: *r.chief.outcome, Results: r.results}
	if r.cause != nil {
		summary.Outcome = *r.cause
		if r.culprit == nil {
			summary.ExitCode = r.chief.outcome.ExitCode
		}
	}
	wholeJob := []job.Reason{job.ReasonCancelled, job.ReasonTimedOut, job.ReasonHung}
	if r.culprit != nil && !slices.Contains(wholeJob, r.cause.Reason) {
		summary.FirstFailure = r.culprit.Name
		if len(r.peers) > 1 && r.cause.Reason != job.ReasonPreempted {
			summary.Message = r.culprit.Name + ": " + summary.Message
		}
	}
	r.chief.link.send(message{Summary: &summary})
}
