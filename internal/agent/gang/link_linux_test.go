package gang

import (
	"net"
	"testing"

	"golang.org/x/sys/unix"
)

func TestTheLeaderGivesUpOnDataThatIsNeverAcknowledged(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	listener, err := listen(t.Context(), "127.0.0.1:0")
	check(err)
	defer listener.Close()
	peer, err := new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String())
	check(err)
	defer peer.Close()
	accepted, err := listener.Accept()
	check(err)
	defer accepted.Close()
	raw, err := accepted.(*net.TCPConn).SyscallConn()
	check(err)
	var limit int
	check(raw.Control(func(fd uintptr) { limit, err = unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT) }))
	check(err)
	if limit != int(silenceLimit.Milliseconds()) {
		t.Errorf("the limit is %d ms", limit)
	}
}
