package logframe

const (
	// rotatesAfter is a tenth of the size at which a kubelet rotates a log by default.
	rotatesAfter = 1 << 20
	// lineOverhead is what a container runtime adds to each line: the time, the stream and a tag.
	lineOverhead = 45
)

// Usage is about how many bytes a log takes on its node.
type Usage int64

// Add counts more of the log.
func (u *Usage) Add(bytes, lines int) { *u += Usage(bytes + lines*lineOverhead) }

// MayRotate reports whether the log is large enough for its node to drop some of it.
func (u *Usage) MayRotate() bool { return *u > rotatesAfter }
