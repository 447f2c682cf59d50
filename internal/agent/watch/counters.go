package watch

import (
	"bytes"
	"maps"
	"strconv"
	"sync"
)

// Counter is what a log shows of one count of a job's work, such as its steps.
type Counter struct {
	// Began is the second value that it had, or the only one. First may be a setting, or
	// the zero that a progress bar shows before the checkpoint is loaded.
	First float64 `json:"first"`
	Began float64 `json:"began"`
	Last  float64 `json:"last"`
	// Runs means that it has moved on from Began.
	Runs bool `json:"runs,omitempty"`
	// Aside marks a count that begins anew even in a job that resumes, such as that of a warm-up.
	Aside bool `json:"aside,omitempty"`
	// Bar marks a progress bar. Total is 0 if it shows none.
	Bar   bool    `json:"bar,omitempty"`
	Total float64 `json:"total,omitempty"`
}

// Counters follows the steps, epochs and progress bars in a log. It is safe for concurrent use.
type Counters struct {
	mu    sync.Mutex
	all   map[string]Counter
	loss  float64
	moves int
}

var (
	// roundNames count whole trainings within one job.
	roundNames  = []string{"fold", "trial"}
	resumeWords = []string{"resume", "resumed", "resuming"}
	resumeLinks = []string{"from", "at"}
	asideWords  = []string{"warmup", "warm-up", "sanity", "val", "valid", "validation", "eval", "test"}
)

// maxBars keeps a job with a bar for each of its files from filling the memory.
const maxBars = 16

// Line takes counts in forms such as "step=12", "Epoch 3/10", "Epoch: [3]", "'epoch': 0.5", "resuming from 40" and "| 12/30 [".
func (c *Counters) Line(line []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var before []byte
	sawLoss := false
	for start, i := 0, 0; i < len(line); i++ {
		if inName(line[i]) {
			continue
		}
		word := line[start:i]
		start = i + 1
		// Loggers put a phase first, as in train/global_step.
		name := word[bytes.LastIndexByte(word, '/')+1:]
		value := func() (float64, bool) {
			number, ok := leadingNumber(bytes.TrimLeft(line[i:], `"':= [`), true)
			return number, ok && isFinite(number)
		}
		switch {
		case stepRank(name) > 0 || isOneOf(name, roundNames):
			key := string(bytes.ToLower(name))
			aside := isOneOf(before, asideWords)
			if aside {
				key = string(bytes.ToLower(before)) + " " + key
			}
			if number, ok := value(); ok {
				c.add(key, number, Counter{Aside: aside})
			}
		case isOneOf(word, resumeWords), isOneOf(before, resumeWords) && isOneOf(word, resumeLinks):
			// A time is no count, and would rise in every attempt.
			const soonestTime = 1e9
			if number, ok := leadingNumber(line[i:], false); ok && number >= 0 && number < soonestTime {
				c.add("resume", number, Counter{Aside: true})
			}
		case bytes.HasPrefix(line[i:], []byte(" [")):
			c.addBar(word)
		case !sawLoss && isResult(name):
			// A result that changes shows work, though not how far it has come.
			var number float64
			if number, sawLoss = value(); sawLoss && number != c.loss {
				c.loss = number
				c.moves++
			}
		}
		before = word
	}
}

// addBar takes what tqdm prints before its times: 12/30, or 12it. Bars are told apart by their totals.
func (c *Counters) addBar(word []byte) {
	count, of, found := bytes.Cut(word, []byte("/"))
	if !found {
		count, found = bytes.CutSuffix(word, []byte("it"))
		of = []byte("0")
	}
	if !found || len(count) == 0 || !isDigit(count[0]) {
		return
	}
	value, valueErr := strconv.ParseUint(string(count), 10, 53)
	total, totalErr := strconv.ParseUint(string(of), 10, 53)
	if valueErr != nil || totalErr != nil {
		return
	}
	key := "bar of " + strconv.FormatUint(total, 10)
	if _, known := c.all[key]; !known {
		c.makeRoomForBar()
	}
	c.add(key, float64(value), Counter{Bar: true, Total: float64(total)})
}

// makeRoomForBar drops the shortest bar if there are too many.
func (c *Counters) makeRoomForBar() {
	bars := 0
	shortest := ""
	for key, counter := range c.all {
		if !counter.Bar {
			continue
		}
		bars++
		if shortest == "" || counter.Total < c.all[shortest].Total {
			shortest = key
		}
	}
	if bars >= maxBars {
		delete(c.all, shortest)
	}
}

// add takes a value for a counter, which is of the given kind if it is new.
func (c *Counters) add(key string, value float64, kind Counter) {
	if c.all == nil {
		c.all = map[string]Counter{}
	}
	counter, known := c.all[key]
	switch {
	case !known:
		counter = kind
		counter.First = value
		counter.Began = value
	case value == counter.Last:
		return
	case counter.Began == counter.First:
		counter.Began = value
		c.moves++
	default:
		counter.Runs = true
		c.moves++
	}
	counter.Last = value
	c.all[key] = counter
}

// Moves is how often a count or a result has changed so far.
func (c *Counters) Moves() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.moves
}

// Snapshot returns the counters by name.
func (c *Counters) Snapshot() map[string]Counter {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.all)
}
