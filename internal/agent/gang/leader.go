package gang

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/stintml/stint/internal/protocol/wire"
	"github.com/stintml/stint/job"
)

// Leader holds a job's replicas together, through any number of attempts.
type Leader struct {
	spec *job.Spec

	mu sync.Mutex
	// founders is how many ranks an attempt starts with.
	founders int
	// workers bounds the workers of an elastic job.
	workers  int
	listener net.Listener
	round    *round
	// waiting have said hello and have no seat yet.
	waiting []*peer
	links   map[*link]bool
	// cancelled holds a cancellation that came between attempts.
	cancelled *Outcome
	final     *Ending
	closed    bool
}

// NewLeader returns the leader of a job whose attempts start with so many ranks.
// With 1, and no call of Listen, it serves an agent that is on its own.
func NewLeader(spec *job.Spec, founders int) *Leader {
	return &Leader{spec: spec, founders: founders, workers: spec.Nodes.Max, links: map[*link]bool{}}
}

// Listen admits the holders of key, and returns the port that they find it at.
func (l *Leader) Listen(ctx context.Context, address string, key *tls.Config) (port int, err error) {
	config := net.ListenConfig{KeepAliveConfig: keepAlive, Control: limitUnanswered}
	listener, err := config.Listen(ctx, "tcp", address)
	if err != nil {
		return 0, err
	}
	l.listener = listener
	go wire.Accept(listener, func(conn net.Conn) { go l.serve(tls.Server(conn, key), false) })
	return listener.Addr().(*net.TCPAddr).Port, nil
}

// Open begins an attempt, and returns the seat of this agent, the chief.
func (l *Leader) Open(hello Hello) *Seat {
	ours, theirs := net.Pipe()
	go l.serve(ours, true)
	return Sit(theirs, hello)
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
		l.update(func() { l.hear(p, m) })
	}
}

// update makes a change, and then takes every step that has become possible.
func (l *Leader) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	if l.final != nil {
		l.turnAway(*l.final)
	}
	if r := l.round; r != nil {
		l.waiting = slices.DeleteFunc(l.waiting, r.admit)
		r.advance()
	}
}

// after calls update in a while, if the round is still on.
func (l *Leader) after(delay time.Duration, change func()) *time.Timer {
	r := l.round
	return time.AfterFunc(delay, func() {
		l.update(func() {
			if l.round == r {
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
		l.round = &round{leader: l, chief: p, peers: map[int]*peer{p.Rank: p}}
		l.round.deadline = l.after(l.spec.StartDeadline(), l.round.expire)
		if l.cancelled != nil {
			l.round.fail(*l.cancelled, nil)
		}
	default:
		p.Host = cmp.Or(p.Host, hostOf(p.link.conn.RemoteAddr()))
		l.waiting = append(l.waiting, p)
	}
}

func (l *Leader) depart(p *peer) {
	delete(l.links, p.link)
	l.waiting = slices.DeleteFunc(l.waiting, func(other *peer) bool { return other == p })
	if l.round.seats(p) {
		l.round.lose(p)
	}
}

func (l *Leader) hear(p *peer, m message) {
	if m.Abort != nil && m.Abort.Reason == job.ReasonCancelled {
		l.cancelled = m.Abort
		if l.round != nil {
			l.round.abort(*m.Abort, p)
		}
	} else if l.round.seats(p) {
		l.round.hear(p, m)
	}
}

// Cancelled returns the cancellation that any replica has passed on, or nil.
func (l *Leader) Cancelled() *Outcome {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.cancelled
}

// Announce ends the attempt, once its verdict is recorded.
func (l *Leader) Announce(ending Ending) {
	l.update(func() {
		if r := l.round; r != nil {
			r.deadline.Stop()
			for _, p := range r.peers {
				p.link.send(message{Ending: &ending})
			}
		}
		l.round = nil
		if !ending.Again {
			l.final = &ending
		}
		l.turnAway(ending)
	})
}

// turnAway tells those who came too late for an attempt how it ended.
func (l *Leader) turnAway(ending Ending) {
	l.waiting = slices.DeleteFunc(l.waiting, func(p *peer) bool {
		late := !ending.Again || p.Attempt == ending.Number
		if late {
			p.link.send(message{Ending: &ending})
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
		for l.founders > 1 && l.surplus(l.founders-1) {
			l.founders--
		}
		if l.round != nil {
			l.round.shrink()
		}
	})
	return nil
}

// surplus reports whether a rank is that of a worker that the job was scaled below.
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

// Close hangs up on everyone, after what was sent has left.
func (l *Leader) Close() {
	if l.listener != nil {
		l.listener.Close()
	}
	var links []*link
	l.update(func() {
		l.closed = true
		l.round = nil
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
