// Package watch observes a running job: its log for signs of a hang and for
// training curves, and its processes and GPUs for their use.
package watch

import "bytes"

// MaxLine is how much of a line is looked at.
const MaxLine = 16 << 10

// Lines is an [io.Writer] that hands on each line that is not empty, without
// colour codes. A carriage return ends a line too, as progress bars use it.
type Lines struct {
	// Each must not keep the line.
	Each func(line []byte)

	partial, plain []byte
}

func (l *Lines) Write(p []byte) (int, error) {
	for line := range bytes.Lines(p) {
		piece, whole := bytes.CutSuffix(line, []byte{'\n'})
		for {
			before, after, found := bytes.Cut(piece, []byte{'\r'})
			if !found {
				break
			}
			l.add(before, true)
			piece = after
		}
		l.add(piece, whole)
	}
	return len(p), nil
}

// Flush hands on a last line that has no end.
func (l *Lines) Flush() { l.add(nil, true) }

func (l *Lines) add(piece []byte, ends bool) {
	piece = piece[:min(len(piece), MaxLine-len(l.partial))]
	if len(l.partial) > 0 || !ends {
		l.partial = append(l.partial, piece...)
		piece = l.partial
	}
	if !ends {
		return
	}
	if len(piece) > 0 {
		l.Each(l.withoutEscapes(piece))
	}
	l.partial = l.partial[:0]
}

func (l *Lines) withoutEscapes(line []byte) []byte {
	if bytes.IndexByte(line, '\x1b') < 0 {
		return line
	}
	l.plain = l.plain[:0]
	for len(line) > 0 {
		before, sequence, _ := bytes.Cut(line, []byte("\x1b["))
		l.plain = append(l.plain, before...)
		sequence = bytes.TrimLeft(sequence, "0123456789;:?")
		line = sequence[min(1, len(sequence)):]
	}
	return l.plain
}
