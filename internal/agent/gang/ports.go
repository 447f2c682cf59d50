package gang

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
)

// Ports come from below the range that kernels hand out by themselves, and below Kubernetes' node ports.
const (
	firstPort = 20000
	portCount = 9000
)

// Reservation keeps TCP ports from other jobs on this machine, while leaving them
// free to listen on. It does so by holding the UDP port of the same number, which
// works between users, and ends with its process.
type Reservation struct {
	Ports []int
	holds []io.Closer
}

// Reserve sets aside count free ports.
func Reserve(count int) (*Reservation, error) {
	r := &Reservation{}
	var lastErr error
	for i, start := 0, rand.IntN(portCount); i < portCount && len(r.Ports) < count; i++ {
		port := firstPort + (start+i)%portCount
		hold, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
		if err != nil {
			lastErr = err
			continue
		}
		probe, err := net.ListenTCP("tcp", &net.TCPAddr{Port: port})
		if err != nil {
			lastErr = err
			hold.Close()
			continue
		}
		probe.Close()
		r.Ports = append(r.Ports, port)
		r.holds = append(r.holds, hold)
	}
	if len(r.Ports) < count {
		r.Release()
		return nil, fmt.Errorf("no free port from %d to %d: %w", firstPort, firstPort+portCount-1, lastErr)
	}
	return r, nil
}

// Release lets other jobs have the ports.
func (r *Reservation) Release() {
	for _, hold := range r.holds {
		hold.Close()
	}
	r.holds = nil
}
