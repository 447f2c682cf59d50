package progress

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// A file that is mapped into memory gives only the second event.
const readEvents = unix.IN_ACCESS | unix.IN_CLOSE_NOWRITE

// start reports whether all the files are watched.
func (r *Reads) start(files []File) (all bool) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return false
	}
	r.fd = fd
	r.files = map[int][]File{}
	all = true
	for _, file := range files {
		// Only the first event counts, since to read back what one has just written is not to resume.
		watch, err := unix.InotifyAddWatch(fd, file.Path, readEvents|unix.IN_MODIFY|unix.IN_ONESHOT)
		if err != nil {
			all = false
			continue
		}
		r.files[watch] = append(r.files[watch], file) // hard links share a watch
	}
	return all
}

func (r *Reads) collect() {
	if r.files == nil {
		return
	}
	// A watch gives one event and one for its own end, and neither has a name.
	events := make([]byte, 2*watched*unix.SizeofInotifyEvent)
	n, _ := unix.Read(r.fd, events) // it fails if there are none
	for at := 0; at+unix.SizeofInotifyEvent <= n; at += unix.SizeofInotifyEvent {
		watch := binary.NativeEndian.Uint32(events[at:])
		if mask := binary.NativeEndian.Uint32(events[at+4:]); mask&readEvents != 0 {
			r.read = append(r.read, r.files[int(watch)]...)
		}
	}
}

func (r *Reads) stop() {
	if r.files != nil {
		_ = unix.Close(r.fd) // nothing was written to it
		r.files = nil
	}
}
