package job

import "strings"

// Limits on a Spec.
const (
	maxIDLength   = 48
	maxNameLength = 255
	maxLabels     = 64
	maxReplicas   = 4096
	maxRoles      = 32
	// maxArgLength is what Linux takes for one argument, or one NAME=value.
	maxArgLength = 128<<10 - 1
	// maxCommandSize leaves room for the machine's own variables in the 2 MiB that Linux takes in all.
	maxCommandSize = 1536 * KiB
	maxSweepKeys   = 256
	maxSweepSize   = 16 * MiB
)

// checkCommandSize refuses what no process could be started with.
func checkCommandSize(p *problems, role Role) {
	// Linux also counts the pointer to each text and the NUL after it.
	const overhead = 9
	var size Bytes
	for _, arg := range role.Command.Argv() {
		size += Bytes(len(arg) + overhead)
	}
	for name, value := range role.Env {
		size += Bytes(len(name) + len("=") + len(value) + overhead)
	}
	p.addIf(size > maxCommandSize, "the arguments and variables come to %d KiB, and the limit is %d KiB: put the data in a file",
		(size+KiB-1)/KiB, maxCommandSize/KiB)
}

// size is that of all the trials' keys and values, which are stored and listed with each trial.
func (s *Sweep) size() Bytes {
	size := 0
	trials := s.Len()
	for _, trial := range s.Trials {
		for key, value := range trial {
			size += (len(key) + len(value)) * (trials / len(s.Trials))
		}
	}
	for _, axis := range s.Grid {
		for _, value := range axis.Values {
			size += (len(axis.Key) + len(value)) * (trials / len(axis.Values))
		}
	}
	return Bytes(size)
}

// shortened keeps a value that is far too long from filling the screen.
func shortened(text string) string {
	const longest = 300
	if len(text) <= longest {
		return text
	}
	// A URL that is cut short may no longer show where its password ends.
	text = withoutCredentials(text)
	return strings.ToValidUTF8(text[:min(len(text), longest)], "") + "..."
}
