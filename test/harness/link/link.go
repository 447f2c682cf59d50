// Package link stands between a client and a server on this machine, as a long network link would.
// It delays what passes, counts it, and can be cut.
package link

import (
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const (
	chunkSize = 64 << 10
	// inFlight is how many chunks may be on their way in each direction, as TCP's window would allow.
	inFlight = 256
)

// Link passes on the connections to its own port of the loopback interface.
type Link struct {
	Port string
	// Connections counts those that were made. Sent counts the bytes to the server, and Received those from it.
	Connections, Sent, Received atomic.Int64

	oneWay time.Duration
	// cutAtSent and cutAtReceived are counts at which the link is cut, or 0.
	cutAtSent, cutAtReceived atomic.Int64

	mu   sync.Mutex
	open []net.Conn
}

// New returns a link to a port of the loopback interface. It lasts until the test ends.
func New(tb testing.TB, port string, roundTrip time.Duration) *Link {
	tb.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	l := &Link{Port: strconv.Itoa(listener.Addr().(*net.TCPAddr).Port), oneWay: roundTrip / 2}
	tb.Cleanup(func() {
		listener.Close()
		l.Cut()
	})
	go l.accept(listener, net.JoinHostPort("127.0.0.1", port))
	return l
}

// CutAfterSending cuts the link once, when so many more bytes have gone to the server.
func (l *Link) CutAfterSending(bytes int64) { l.cutAtSent.Store(l.Sent.Load() + bytes) }

// CutAfterReceiving cuts the link once, when so many more bytes have come from the server.
func (l *Link) CutAfterReceiving(bytes int64) { l.cutAtReceived.Store(l.Received.Load() + bytes) }

// Cut ends the connections that are open. New ones can still be made.
func (l *Link) Cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, conn := range l.open {
		conn.Close()
	}
	l.open = nil
}

func (l *Link) accept(listener net.Listener, server string) {
	for {
		near, err := listener.Accept()
		if err != nil {
			return
		}
		far, err := net.Dial("tcp", server)
		if err != nil {
			near.Close()
			continue
		}
		l.Connections.Add(1)
		l.mu.Lock()
		l.open = append(l.open, near, far)
		l.mu.Unlock()
		go l.carry(far, near, &l.Sent, &l.cutAtSent)
		go l.carry(near, far, &l.Received, &l.cutAtReceived)
	}
}

type chunk struct {
	buffer *[chunkSize]byte
	size   int
	due    time.Time
}

var buffers = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// carry passes on one direction of a connection.
func (l *Link) carry(to, from net.Conn, count, cutAt *atomic.Int64) {
	chunks := make(chan chunk, inFlight)
	defer close(chunks)
	go deliver(to, from, chunks)
	for {
		buffer := buffers.Get().(*[chunkSize]byte)
		size, err := from.Read(buffer[:])
		if err != nil {
			return
		}
		total := count.Add(int64(size))
		if at := cutAt.Load(); at > 0 && total >= at && cutAt.CompareAndSwap(at, 0) {
			l.Cut()
			return
		}
		chunks <- chunk{buffer, size, time.Now().Add(l.oneWay)}
	}
}

func deliver(to, from net.Conn, chunks <-chan chunk) {
	defer to.Close()
	for c := range chunks {
		time.Sleep(time.Until(c.due))
		if _, err := to.Write(c.buffer[:c.size]); err != nil {
			from.Close()
		}
		buffers.Put(c.buffer)
	}
}
