package progress

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// watched keeps well below the user's limit on watches, which is 8192 on older systems.
const watched = 512

// WatchReads watches the files. The function that it returns ends the watch, and reports whether it is
// certain that no process on this machine read any of them. A network file system tells of such reads too.
func WatchReads(files []File) (unread func() bool) {
	unknown := func() bool { return false }
	if len(files) == 0 || len(files) > watched {
		return unknown
	}
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return unknown
	}
	certain := true
	for _, file := range files {
		// A file that is mapped into memory gives only the second event.
		if _, err := unix.InotifyAddWatch(fd, file.Path, unix.IN_ACCESS|unix.IN_CLOSE_NOWRITE); err != nil {
			certain = false
		}
	}
	return func() bool {
		defer unix.Close(fd)
		events := make([]byte, 2*watched*unix.SizeofInotifyEvent)
		n, _ := unix.Read(fd, events) // it fails if there are none
		// A watched file's events have no name. Its deletion gives one too.
		for ; n >= unix.SizeofInotifyEvent; n -= unix.SizeofInotifyEvent {
			const maskOffset = 4
			if binary.NativeEndian.Uint32(events[n-unix.SizeofInotifyEvent+maskOffset:])&unix.IN_IGNORED == 0 {
				return false
			}
		}
		return certain
	}
}
