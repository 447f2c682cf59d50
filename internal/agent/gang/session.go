package gang

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/stintml/stint/internal/agent/launch"

	"github.com/stintml/stint/job"
)

// ErrLeaderLost says that the connection to rank 0 ended before the attempt did.
var ErrLeaderLost = errors.New("the connection to rank 0 was lost")

// Events are callbacks for the leader's messages during an attempt. They must not block.
type Events struct {
	// Stop asks the replica to stop. If dismissed, the job goes on without it.
	Stop func(outcome Outcome, dismissed bool)
	// Members gives the new membership of an elastic job.
	Members func([]launch.Member)
	// Activity tells rank 0 that another replica has printed something.
	Activity func(Activity)
	// Lost says that the leader has gone with no verdict.
	Lost func()
}

// Session is one replica's connection to the leader, for one attempt.
type Session struct {
	link       *link
	start      chan []launch.Member
	summary    chan Summary
	conclusion chan Conclusion
	gone       chan struct{}
}

// Join asks to join an attempt, over a connection to the leader.
func Join(conn net.Conn, hello Hello) *Session {
	s := &Session{
		link: newLink(conn), start: make(chan []launch.Member, 1),
		summary: make(chan Summary, 1), conclusion: make(chan Conclusion, 1), gone: make(chan struct{}),
	}
	s.link.send(message{Hello: &hello})
	return s
}

// Await returns the welcome, or the conclusion if the job is already over. After a welcome, call [Session.Listen].
func (s *Session) Await(ctx context.Context) (*Welcome, *Conclusion, error) {
	stop := context.AfterFunc(ctx, func() { _ = s.link.conn.SetReadDeadline(time.Now()) })
	m, err := s.link.receive()
	switch {
	case !stop():
		return nil, nil, ctx.Err()
	case err != nil, m.Welcome == nil && m.Conclusion == nil:
		return nil, nil, ErrLeaderLost
	}
	return m.Welcome, m.Conclusion, nil
}

// Listen starts to pass on what the leader says.
func (s *Session) Listen(on Events) {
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
			case m.Conclusion != nil:
				ended = true
				offer(s.conclusion, *m.Conclusion)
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

func await[T any](ctx context.Context, s *Session, c chan T) (value T, err error) {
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
func (s *Session) Ready(ctx context.Context) ([]launch.Member, error) {
	s.link.send(message{Ready: true})
	return await(ctx, s, s.start)
}

// Helper says that the attempt's success need not wait for this replica.
func (s *Session) Helper() { s.link.send(message{Helper: true}) }

// Active reports output to rank 0's watchdog, unless too many messages are queued.
func (s *Session) Active(a Activity) { s.link.send(message{Activity: &a}) }

// Ended reports how this replica ends, without waiting for its processes.
func (s *Session) Ended(o Outcome) { s.link.send(message{Ended: &o}) }

// Abort ends the attempt, unless its outcome is decided.
func (s *Session) Abort(o Outcome) { s.link.send(message{Abort: &o}) }

// Done reports that this replica has stopped and saved all that it has.
func (s *Session) Done(o Outcome, results bool, progress job.Progress) {
	s.link.send(message{Done: &Summary{Outcome: o, Results: results, Progress: progress}})
}

// Summary, for rank 0, waits until every replica is done or lost.
func (s *Session) Summary(ctx context.Context) (Summary, error) { return await(ctx, s, s.summary) }

// Conclusion waits for rank 0's verdict.
func (s *Session) Conclusion(ctx context.Context) (Conclusion, error) {
	return await(ctx, s, s.conclusion)
}

// Gone is closed when the leader has hung up.
func (s *Session) Gone() <-chan struct{} { return s.gone }

// Leave closes the session, once the queued messages are sent.
func (s *Session) Leave() {
	s.link.close()
	<-s.link.flushed
}
