//go:build !linux

package progress

// This system does not tell of reads.

func (*Reads) start([]File) (all bool) { return false }

func (*Reads) collect() {}

func (*Reads) stop() {}
