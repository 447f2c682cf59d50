package watch

import (
	"bytes"
	"maps"
	"sync"
)

// Counter is what a log shows of one count of a job's work, such as its steps.
type Counter struct {
	// Began is the second value that it had, or the only one. The first may be a setting, or
	// the zero that a progress bar shows before the checkpoint is loaded.
	Began float64
	// Runs means that it has moved on from there.
	Runs bool

	changed bool
}

// Counters finds where the steps and epochs in a log began. It is safe for concurrent use.
type Counters struct {
	mu  sync.Mutex
	all map[string]Counter
}

// Line takes counts in forms such as "step=12", "Epoch 3/10", "Epoch: [3]" and "'epoch': 0.5".
func (c *Counters) Line(line []byte) {
	for start, i := 0, 0; i < len(line); i++ {
		if inName(line[i]) {
			continue
		}
		name := line[start:i]
		start = i + 1
		// Loggers put a phase first, as in train/global_step.
		rank := stepRank(name[bytes.LastIndexByte(name, '/')+1:])
		if rank == 0 {
			continue
		}
		if value, ok := leadingNumber(bytes.TrimLeft(line[i:], `"':= [`), true); ok && isFinite(value) {
			c.add(stepNames[rank-1], value)
		}
	}
}

func (c *Counters) add(name string, value float64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.all == nil {
		c.all = map[string]Counter{}
	}
	counter, known := c.all[name]
	switch {
	case known && value == counter.Began:
	case counter.changed:
		counter.Runs = true
	default:
		counter = Counter{Began: value, changed: known}
	}
	c.all[name] = counter
}

// Snapshot returns the counters by name.
func (c *Counters) Snapshot() map[string]Counter {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.all)
}
