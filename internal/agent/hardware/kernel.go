package hardware

import (
	"errors"
	"io"
	"strings"
	"syscall"
)

// KernelLogDevice is where Linux serves its log. Containers and, on most systems, ordinary users cannot read it.
const KernelLogDevice = "/dev/kmsg"

// kernelLog reads the messages that the kernel writes after it was opened.
// It uses a bare descriptor, since an [os.File] would wait for the next message.
type kernelLog struct{ fd int }

// openKernelLog returns nil if the log cannot be read.
func openKernelLog(name string) *kernelLog {
	fd, err := syscall.Open(name, syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	log := &kernelLog{fd: fd}
	if _, err := syscall.Seek(fd, 0, io.SeekEnd); err != nil {
		log.close()
		return nil
	}
	return log
}

// faults returns those that were logged since the last call.
func (k *kernelLog) faults() []Finding {
	if k == nil {
		return nil
	}
	// A read returns one message. The limit ends the loop on a machine that floods its log.
	const maxMessages, maxMessage = 100_000, 8 << 10
	var found []Finding
	buffer := make([]byte, maxMessage)
	for range maxMessages {
		n, err := syscall.Read(k.fd, buffer)
		if errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.EINTR) {
			continue // EPIPE says that older messages were overwritten
		}
		if n <= 0 {
			break
		}
		for line := range strings.Lines(string(buffer[:n])) {
			if finding, ok := parseXid(line); ok {
				found = append(found, finding)
			}
		}
	}
	return found
}

func (k *kernelLog) close() {
	if k != nil {
		_ = syscall.Close(k.fd) // it was only read
	}
}
