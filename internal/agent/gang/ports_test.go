package gang

import (
	"net"
	"testing"
)

func TestReservedPortsAreDistinctAndFree(t *testing.T) {
	seen := map[int]bool{}
	// So many that choosing at random would collide.
	for range 100 {
		reserved, err := Reserve(4)
		if err != nil {
			t.Fatal(err)
		}
		defer reserved.Release()
		for _, port := range reserved.Ports {
			if seen[port] {
				t.Fatalf("port %d was given twice", port)
			}
			seen[port] = true
			listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
			if err != nil {
				t.Fatal(err)
			}
			listener.Close()
		}
	}
}
