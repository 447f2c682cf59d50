package logframe

import "strings"

// Place is where in a job's logs a frame was written. A [Decoder] that starts at that frame yields all that follows.
type Place struct {
	Attempt int
	Replica string
	Offset  int64
}

// PlaceOf reports false for a line that is no frame, or one that cannot be read.
func PlaceOf(line string) (Place, bool) {
	if !strings.HasPrefix(line, prefix) {
		return Place{}, false
	}
	f, ok, _ := parseFrame(strings.TrimSpace(line)) // the Decoder reports a later version
	return Place{f.attempt, f.replica, f.offset}, ok
}
