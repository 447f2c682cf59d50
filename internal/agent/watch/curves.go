package watch

import (
	"bytes"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/stintml/stint/job"
)

// Bounds on what is kept, however long the log.
const (
	MaxCurves = 64
	MaxPoints = 400
)

// Curves collects training curves from the lines of a log. It is safe for concurrent use.
type Curves struct {
	patterns []*regexp.Regexp

	mu      sync.Mutex
	curves  map[string]*curve
	pairs   []pair
	updates int
}

// curve keeps every stride-th point, and the latest.
type curve struct {
	points        []job.Point
	latest        job.Point
	reached       job.Range
	count, stride int
	// diverged says that the latest value was NaN or infinite, which JSON cannot hold.
	diverged bool
	// stepped says that the latest value came with a step, and was not just counted.
	stepped bool
}

// NewCurves takes the regular expressions of [job.Spec.Metrics].
func NewCurves(patterns []string) (*Curves, error) {
	c := &Curves{curves: map[string]*curve{}}
	for _, text := range patterns {
		pattern, err := regexp.Compile(text)
		if err != nil {
			return nil, fmt.Errorf("metrics: %w", err)
		}
		c.patterns = append(c.patterns, pattern)
	}
	return c, nil
}

// Line takes the values on a line.
func (c *Curves) Line(line []byte) {
	brace := bytes.IndexByte(line, '{')
	if brace < 0 && len(c.patterns) == 0 && bytes.IndexByte(line, '=') < 0 && bytes.IndexByte(line, ':') < 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	pairs := c.appendMatches(c.pairs[:0], line)
	asked := len(pairs)
	line = beforeWarning(line)
	if brace >= 0 && brace < len(line) {
		pairs = appendFields(pairs, line[brace:])
	}
	pairs = appendAssignments(pairs, line)
	c.pairs = pairs
	if len(pairs) == 0 {
		return
	}
	now := time.Now()
	step, stepped := stepOf(pairs, line)
	for i, p := range pairs {
		same := func(other pair) bool { return bytes.Equal(other.name, p.name) }
		alreadyMatched := i >= asked && slices.ContainsFunc(pairs[:asked], same)
		if stepRank(p.name) > 0 || alreadyMatched {
			continue
		}
		if into := c.curve(p.name); into != nil {
			if !stepped {
				step = float64(into.count + 1)
			}
			into.add(job.Point{Time: now, Step: step, Value: p.value})
			into.stepped = stepped
			c.updates++
		}
	}
}

func (c *Curves) appendMatches(pairs []pair, line []byte) []pair {
	for _, pattern := range c.patterns {
		for i, text := range pattern.FindSubmatch(line) {
			if name := pattern.SubexpNames()[i]; name != "" {
				if value, err := strconv.ParseFloat(string(text), 64); err == nil {
					pairs = append(pairs, pair{[]byte(name), value})
				}
			}
		}
	}
	return pairs
}

// curve returns the curve of a name, or nil if there is no room for it. To make room it drops the oldest
// curve that has one point, which is usually a setting that the job printed at its start.
func (c *Curves) curve(name []byte) *curve {
	if known := c.curves[string(name)]; known != nil {
		return known
	}
	if len(c.curves) == MaxCurves {
		var oldest string
		for other, its := range c.curves {
			older := oldest == "" || its.latest.Time.Before(c.curves[oldest].latest.Time)
			if its.count <= 1 && older {
				oldest = other
			}
		}
		if oldest == "" {
			return nil
		}
		delete(c.curves, oldest)
	}
	c.curves[string(name)] = &curve{stride: 1}
	return c.curves[string(name)]
}

func (c *curve) add(p job.Point) {
	c.diverged = !isFinite(p.Value)
	if c.diverged {
		return
	}
	if c.count%c.stride == 0 {
		c.points = append(c.points, p)
	}
	if c.count == 0 {
		c.reached = job.Range{Min: p.Value, Max: p.Value}
	}
	c.reached = job.Range{Min: min(c.reached.Min, p.Value), Max: max(c.reached.Max, p.Value)}
	c.latest = p
	c.count++
	if len(c.points) == MaxPoints {
		for i := range MaxPoints / 2 {
			c.points[i] = c.points[2*i]
		}
		c.points = c.points[:MaxPoints/2]
		c.stride = 2 * c.stride
	}
}

// Updates counts the values taken so far.
func (c *Curves) Updates() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.updates
}

// Snapshot is the curves at one moment, by name.
type Snapshot struct {
	Points map[string][]job.Point
	// Latest lacks the curves that have diverged.
	Latest map[string]float64
	Ranges map[string]job.Range
	// Stepped holds the curves whose steps are the log's own.
	Stepped map[string]bool
}

// Snapshot returns a copy of the curves.
func (c *Curves) Snapshot() Snapshot {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := Snapshot{map[string][]job.Point{}, map[string]float64{}, map[string]job.Range{}, map[string]bool{}}
	for name, its := range c.curves {
		if its.count == 0 {
			continue
		}
		s.Points[name] = slices.Clone(its.points)
		s.Ranges[name] = its.reached
		s.Stepped[name] = its.stepped
		if its.points[len(its.points)-1] != its.latest {
			s.Points[name] = append(s.Points[name], its.latest)
		}
		if !its.diverged {
			s.Latest[name] = its.latest.Value
		}
	}
	return s
}

func isFinite(value float64) bool { return !math.IsNaN(value) && !math.IsInf(value, 0) }
