package gang

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/stintml/stint/internal/agent/launch"
)

// ErrLeaderLost says that the connection to rank 0 ended before the attempt did.
var ErrLeaderLost = errors.New("the connection to rank 0 was lost")

// Events are told what the leader says during an attempt. They must not block.
type Events struct {
	// Stop asks the replica to stop. If dismissed, the job goes on without it.
	Stop func(outcome Outcome, dismissed bool)
	// Members gives the new membership of an elastic job.
	Members func([]launch.Member)
	// Activity gives rank 0 the other replicas' signs of life.
	Activity func(Activity)
	// Lost says that the leader has gone with no verdict.
	Lost func()
}

// Seat is one replica's place in one attempt.
type Seat struct {
	link    *link
	start   chan []launch.Member
	summary chan Summary
	ending  chan Ending
	gone    chan struct{}
}

// Sit asks for a seat, over a connection to the leader.
func Sit(conn net.Conn, hello Hello) *Seat {
	s := &Seat{
		link: newLink(conn), start: make(chan []launch.Member, 1),
		summary: make(chan Summary, 1), ending: make(chan Ending, 1), gone: make(chan struct{}),
	}
	s.link.send(message{Hello: &hello})
	return s
}

// Await returns the welcome, or else the ending of a job that is over. After a welcome, call [Seat.Listen].
func (s *Seat) Await(ctx context.Context) (*Welcome, *Ending, error) {
	stop := context.AfterFunc(ctx, func() { _ = s.link.conn.SetReadDeadline(time.Now()) })
	m, err := s.link.receive()
	switch {
	case !stop():
		return nil, nil, ctx.Err()
	case err != nil, m.Welcome == nil && m.Ending == nil:
		return nil, nil, ErrLeaderLost
	}
	return m.Welcome, m.Ending, nil
}

// Listen starts to pass on what the leader says.
func (s *Seat) Listen(on Events) {
	go func() {
		defer close(s.gone)
		ended := false
		for {
			m, err := s.link.receive()
			switch {
			case err != nil:
				if !ended {
					on.Lost()
				}
				return
			case m.Start != nil:
				offer(s.start, m.Start)
			case m.Members != nil:
				on.Members(m.Members)
			case m.Stop != nil:
				on.Stop(*m.Stop, false)
			case m.Dismiss != nil:
				on.Stop(*m.Dismiss, true)
			case m.Activity != nil:
				on.Activity(*m.Activity)
			case m.Summary != nil:
				offer(s.summary, *m.Summary)
			case m.Ending != nil:
				ended = true
				offer(s.ending, *m.Ending)
			}
		}
	}()
}

func offer[T any](c chan T, value T) {
	select {
	case c <- value:
	default:
	}
}

func await[T any](ctx context.Context, s *Seat, c chan T) (value T, err error) {
	select {
	case value = <-c:
	case <-ctx.Done():
		err = ctx.Err()
	case <-s.gone:
		select {
		case value = <-c:
		default:
			err = ErrLeaderLost
		}
	}
	return value, err
}

// Ready returns the members once all of them are ready.
func (s *Seat) Ready(ctx context.Context) ([]launch.Member, error) {
	s.link.send(message{Ready: true})
	return await(ctx, s, s.start)
}

// Helper says that the attempt's success need not wait for this replica.
func (s *Seat) Helper() { s.link.send(message{Helper: true}) }

// Active sends a sign of life, unless too many are waiting to be sent.
func (s *Seat) Active(a Activity) { s.link.send(message{Activity: &a}) }

// Ended reports how this replica ends, without waiting for its processes.
func (s *Seat) Ended(o Outcome) { s.link.send(message{Ended: &o}) }

// Abort ends the attempt, unless its outcome is decided.
func (s *Seat) Abort(o Outcome) { s.link.send(message{Abort: &o}) }

// Done reports that this replica has stopped and saved all that it has.
func (s *Seat) Done(o Outcome, results bool) {
	s.link.send(message{Done: &Summary{Outcome: o, Results: results}})
}

// Summary, for rank 0, waits until every replica is done or lost.
func (s *Seat) Summary(ctx context.Context) (Summary, error) { return await(ctx, s, s.summary) }

// Ending waits for rank 0's verdict.
func (s *Seat) Ending(ctx context.Context) (Ending, error) { return await(ctx, s, s.ending) }

// Gone is closed when the leader has hung up.
func (s *Seat) Gone() <-chan struct{} { return s.gone }

// Leave hangs up, after what was sent has left.
func (s *Seat) Leave() {
	s.link.close()
	<-s.link.flushed
}
