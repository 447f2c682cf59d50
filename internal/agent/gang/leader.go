package gang

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/stintml/stint/internal/base/wire"
	"github.com/stintml/stint/job"
)

// Leader coordinates a job's replicas, through any number of attempts.
type Leader struct {
	spec *job.Spec

	mu sync.Mutex
	// initialRanks is how many ranks an attempt starts with.
	initialRanks int
	// workers bounds the workers of an elastic job.
	workers  int
	listener net.Listener
	attempt  *attempt
	// waiting holds the peers that have said hello and are not yet admitted.
	waiting []*peer
	links   map[*link]bool
	// cancelled holds a cancellation that came between attempts.
	cancelled *Outcome
	final     *Conclusion
	closed    bool
}

// NewLeader returns the leader of a job whose attempts start with so many ranks.
// With 1, and no call of Listen, it serves an agent that is on its own.
func NewLeader(spec *job.Spec, initialRanks int) *Leader {
	return &Leader{spec: spec, initialRanks: initialRanks, workers: spec.Nodes.Max, links: map[*link]bool{}}
}

// Listen accepts connections from agents that hold key, and returns its port.
func (l *Leader) Listen(ctx context.Context, address string, key *tls.Config) (port int, err error) {
	listener, err := listen(ctx, address)
	if err != nil {
		return 0, err
	}
	l.listener = listener
	go wire.Accept(listener, func(conn net.Conn) { go l.serve(tls.Server(conn, key), false) })
	return listener.Addr().(*net.TCPAddr).Port, nil
}

// Open begins an attempt, and returns the session of this agent, which is the chief.
func (l *Leader) Open(hello Hello) *Session {
	ours, theirs := net.Pipe()
	go l.serve(ours, true)
	return Join(theirs, hello)
}

func (l *Leader) serve(conn net.Conn, chief bool) {
	link := newLink(conn)
	defer link.close()
	if !chief {
		_ = conn.SetReadDeadline(time.Now().Add(handshakeTime))
	}
	m, err := link.receive()
	if err != nil || m.Hello == nil {
		return
	}
	_ = conn.SetReadDeadline(time.Time{})
	p := &peer{link: link, Hello: *m.Hello}
	slot, ok := l.spec.Slot(p.Rank)
	isPeer := ok && p.Rank != 0 && slot.Name() == p.Name
	if !chief && !isPeer {
		return
	}
	l.update(func() { l.arrive(p, chief) })
	for {
		m, err := link.receive()
		if err != nil {
			l.update(func() { l.depart(p) })
			return
		}
		l.update(func() { l.handle(p, m) })
	}
}

// update makes a change, and then takes every step that has become possible.
func (l *Leader) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	if l.final != nil {
		l.rejectLate(*l.final)
	}
	if a := l.attempt; a != nil {
		l.waiting = slices.DeleteFunc(l.waiting, a.admit)
		a.advance()
	}
}

// after calls update after a delay, if the same attempt is still running.
func (l *Leader) after(delay time.Duration, change func()) *time.Timer {
	a := l.attempt
	return time.AfterFunc(delay, func() {
		l.update(func() {
			if l.attempt == a {
				change()
			}
		})
	})
}

func (l *Leader) arrive(p *peer, chief bool) {
	l.links[p.link] = true
	switch {
	case l.closed:
		p.link.close()
	case chief:
		l.attempt = &attempt{leader: l, chief: p, peers: map[int]*peer{p.Rank: p}}
		l.attempt.deadline = l.after(l.spec.StartDeadline(), l.attempt.expire)
		if l.cancelled != nil {
			l.attempt.fail(*l.cancelled, nil)
		}
	default:
		p.Host = cmp.Or(p.Host, hostOf(p.link.conn.RemoteAddr()))
		l.waiting = append(l.waiting, p)
	}
}

func (l *Leader) depart(p *peer) {
	delete(l.links, p.link)
	l.waiting = slices.DeleteFunc(l.waiting, func(other *peer) bool { return other == p })
	if l.attempt.includes(p) {
		l.attempt.lose(p)
	}
}

func (l *Leader) handle(p *peer, m message) {
	if m.Abort != nil && m.Abort.Reason == job.ReasonCancelled {
		l.cancelled = m.Abort
		if l.attempt != nil {
			l.attempt.abort(*m.Abort, p)
		}
	} else if l.attempt.includes(p) {
		l.attempt.handle(p, m)
	}
}

// Cancelled returns the cancellation that any replica has passed on, or nil.
func (l *Leader) Cancelled() *Outcome {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.cancelled
}

// Announce ends the attempt, once its verdict is recorded.
func (l *Leader) Announce(conclusion Conclusion) {
	l.update(func() {
		if a := l.attempt; a != nil {
			a.deadline.Stop()
			for _, p := range a.peers {
				p.link.send(message{Conclusion: &conclusion})
			}
		}
		l.attempt = nil
		if !conclusion.Again {
			l.final = &conclusion
		}
		l.rejectLate(conclusion)
	})
}

// rejectLate tells the peers that came too late for an attempt how it ended.
func (l *Leader) rejectLate(conclusion Conclusion) {
	l.waiting = slices.DeleteFunc(l.waiting, func(p *peer) bool {
		late := !conclusion.Again || p.Attempt == conclusion.Number
		if late {
			p.link.send(message{Conclusion: &conclusion})
		}
		return late
	})
}

// Scale dismisses the workers of an elastic job that are beyond a number, and admits those within it.
func (l *Leader) Scale(workers int) error {
	nodes := l.spec.Nodes
	if !nodes.Elastic() {
		return job.Errorf(job.ErrInvalid, "the job has a fixed size: submit it with --nodes MIN:MAX to scale it")
	}
	if workers < nodes.Min || workers > nodes.Max {
		return job.Errorf(job.ErrInvalid, "cannot scale to %d: the job was submitted with --nodes %s", workers, nodes)
	}
	l.update(func() {
		l.workers = workers
		for l.initialRanks > 1 && l.surplus(l.initialRanks-1) {
			l.initialRanks--
		}
		if l.attempt != nil {
			l.attempt.shrink()
		}
	})
	return nil
}

// surplus reports whether a rank is a worker beyond the job's current size.
func (l *Leader) surplus(rank int) bool { return l.beyond(rank, l.workers) }

// optional reports whether the job can do without a rank.
func (l *Leader) optional(rank int) bool { return l.beyond(rank, l.spec.Nodes.Min) }

func (l *Leader) beyond(rank, workers int) bool {
	if !l.spec.Nodes.Elastic() {
		return false
	}
	slot, _ := l.spec.Slot(rank)
	return slot.Role.Name == job.RoleWorker && slot.Index >= workers
}

// Close closes all connections, once the queued messages are sent.
func (l *Leader) Close() {
	if l.listener != nil {
		l.listener.Close()
	}
	var links []*link
	l.update(func() {
		l.closed = true
		l.attempt = nil
		for link := range l.links {
			link.close()
			links = append(links, link)
		}
	})
	for _, link := range links {
		<-link.flushed
	}
}

func hostOf(address net.Addr) string {
	if tcp, ok := address.(*net.TCPAddr); ok {
		return tcp.IP.String()
	}
	return ""
}
