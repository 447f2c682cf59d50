package gang

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"net"
	"sync"
	"time"

	"github.com/stintml/stint/internal/agent/jobkey"
)

const (
	protocol = "stint-gang/1"
	// silenceLimit is about how long a machine may be unreachable before it is taken for lost.
	silenceLimit  = time.Minute
	handshakeTime = 20 * time.Second
	// flushTime is how long the last messages may take to send.
	flushTime = 5 * time.Second
	// maxBacklog is how many messages may be queued before Activity messages are dropped.
	maxBacklog = 256
)

// The kernel answers and sends these probes, so no peer times out while the whole job is suspended.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: silenceLimit / 2, Interval: silenceLimit / 12, Count: 6}

// Key returns the TLS configuration with which the agents of one job or trial authenticate each other.
func Key(secret, jobID string) (*tls.Config, error) {
	if secret == "" {
		return jobkey.Config(nil, protocol)
	}
	return jobkey.Config([]byte(protocol+"\x00"+jobID+"\x00"+secret), protocol)
}

// Dial connects to a leader.
func Dial(ctx context.Context, address string, key *tls.Config) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTime)
	defer cancel()
	dialer := tls.Dialer{Config: key, NetDialer: &net.Dialer{KeepAliveConfig: keepAlive, Control: limitUnanswered}}
	return dialer.DialContext(ctx, "tcp", address)
}

func listen(ctx context.Context, address string) (net.Listener, error) {
	config := net.ListenConfig{KeepAliveConfig: keepAlive, Control: limitUnanswered}
	// Go listens with multipath TCP by default. Its connections would not get the limit, and a dead peer would take 15 minutes to notice.
	config.SetMultipathTCP(false)
	return config.Listen(ctx, "tcp", address)
}

// link carries messages. Sending never blocks.
type link struct {
	conn    net.Conn
	decoder *json.Decoder
	// flushed is closed when the connection is.
	flushed chan struct{}

	mu      sync.Mutex
	wake    sync.Cond
	backlog []message
	closing bool
}

func newLink(conn net.Conn) *link {
	l := &link{conn: conn, decoder: json.NewDecoder(conn), flushed: make(chan struct{})}
	l.wake.L = &l.mu
	go l.write()
	return l
}

func (l *link) send(m message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	dropped := m.Activity != nil && len(l.backlog) >= maxBacklog
	if !l.closing && !dropped {
		l.backlog = append(l.backlog, m)
		l.wake.Signal()
	}
}

func (l *link) receive() (m message, err error) {
	err = l.decoder.Decode(&m)
	return m, err
}

// close closes the connection once the queued messages are sent.
func (l *link) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closing {
		l.closing = true
		_ = l.conn.SetWriteDeadline(time.Now().Add(flushTime))
		l.wake.Signal()
	}
}

func (l *link) write() {
	defer close(l.flushed)
	defer l.conn.Close()
	encoder := json.NewEncoder(l.conn)
	for {
		l.mu.Lock()
		for len(l.backlog) == 0 && !l.closing {
			l.wake.Wait()
		}
		batch := l.backlog
		l.backlog = nil
		l.mu.Unlock()
		if len(batch) == 0 {
			return
		}
		for _, m := range batch {
			// receive reports a broken connection, after the messages that are still unread.
			_ = encoder.Encode(m)
		}
	}
}
