package watch

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/job"
)

// Watchdog tells from a job's output that it has hung. It is safe for concurrent use.
type Watchdog struct {
	silence job.Duration
	// changed wakes Wait when it may have less time to wait than it thought.
	changed chan struct{}

	mu         sync.Mutex
	rules      []*rule
	lastOutput time.Time
	broken     string
}

type rule struct {
	job.LogRule
	pattern, until *regexp.Regexp
	off            bool
	lastSeen       time.Time
	breaches       int
}

func (r *rule) hasBounds() bool { return r.Min != nil || r.Max != nil }

func (r *rule) endsAt(line []byte) bool { return r.until != nil && r.until.Match(line) }

// NewWatchdog returns nil for a job that asks for none.
func NewWatchdog(spec *job.Spec) (*Watchdog, error) {
	if spec.HangTimeout == 0 && len(spec.Watchdog) == 0 {
		return nil, nil
	}
	w := &Watchdog{silence: spec.HangTimeout, changed: make(chan struct{}, 1)}
	for i, given := range spec.Watchdog {
		r := &rule{LogRule: given}
		r.Name = cmp.Or(r.Name, strconv.Itoa(i+1))
		var err error
		r.pattern, err = regexp.Compile(r.Pattern)
		if err == nil && r.Until != "" {
			r.until, err = regexp.Compile(r.Until)
		}
		if err != nil {
			return nil, fmt.Errorf("watchdog rule %s: %w", r.Name, err)
		}
		if r.hasBounds() && r.pattern.NumSubexp() == 0 {
			return nil, fmt.Errorf("watchdog rule %s has min or max, so its pattern needs a group around the number", r.Name)
		}
		w.rules = append(w.rules, r)
	}
	return w, nil
}

// Concerns reports whether a line means anything to a rule.
func (w *Watchdog) Concerns(line []byte) bool {
	return slices.ContainsFunc(w.rules, func(r *rule) bool { return r.pattern.Match(line) || r.endsAt(line) })
}

// Output records that the job has printed something.
func (w *Watchdog) Output() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lastOutput = time.Now()
}

// Line tries the rules on a line.
func (w *Watchdog) Line(line []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, r := range w.rules {
		r.off = r.off || r.endsAt(line)
		if r.off {
			continue
		}
		groups := r.pattern.FindSubmatch(line)
		if groups == nil {
			continue
		}
		first := r.lastSeen.IsZero()
		r.lastSeen = time.Now()
		if len(groups) > 1 && w.broken == "" {
			w.broken = r.check(string(groups[1]))
		}
		if first || w.broken != "" {
			parallel.Signal(w.changed)
		}
	}
}

// check returns a description of the problem, once enough numbers in a row are out of bounds.
func (r *rule) check(number string) string {
	value, err := strconv.ParseFloat(number, 64)
	if err != nil && !math.IsInf(value, 0) {
		return ""
	}
	var breach string
	switch {
	case math.IsNaN(value) && r.hasBounds():
		breach = "is not a number"
	case r.Min != nil && value < *r.Min:
		breach = fmt.Sprintf("is below the minimum of %v", *r.Min)
	case r.Max != nil && value > *r.Max:
		breach = fmt.Sprintf("is above the maximum of %v", *r.Max)
	default:
		r.breaches = 0
		return ""
	}
	r.breaches++
	if r.breaches < r.Samples {
		return ""
	}
	if r.breaches > 1 {
		breach += fmt.Sprintf(", %d times in a row", r.breaches)
	}
	return fmt.Sprintf("watchdog rule %s: %.40s %s", r.Name, number, breach)
}

// Wait starts the timers. It returns a description of the hang, or "" when ctx ends.
func (w *Watchdog) Wait(ctx context.Context) string {
	start := time.Now()
	w.Output()
	for {
		left, fault := w.next(start)
		if left <= 0 {
			return fault
		}
		select {
		case <-time.After(left):
		case <-w.changed:
		case <-ctx.Done():
			return ""
		}
	}
}

// next returns the first limit that will be exceeded if the job prints nothing more, and the time until then.
func (w *Watchdog) next(start time.Time) (left time.Duration, fault string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.broken != "" {
		return 0, w.broken
	}
	left = math.MaxInt64
	consider := func(since time.Time, limit job.Duration, what string) {
		if its := limit.Std() - time.Since(since); limit > 0 && its < left {
			left = its
			fault = what + " " + limit.String()
		}
	}
	consider(w.lastOutput, w.silence, "the job printed nothing for")
	for _, r := range w.rules {
		switch {
		case r.off:
		case r.lastSeen.IsZero():
			consider(start, r.Within, fmt.Sprintf("watchdog rule %s: %#q did not appear within", r.Name, r.Pattern))
		default:
			consider(r.lastSeen, r.Every, fmt.Sprintf("watchdog rule %s: %#q did not appear again within", r.Name, r.Pattern))
		}
	}
	return left, fault
}
