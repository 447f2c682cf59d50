package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/stintml/stint/internal/base/meter"
	"github.com/stintml/stint/internal/present"
)

const (
	// slowTask is how long a task must last to get a bar.
	slowTask    = time.Second
	redrawEvery = 200 * time.Millisecond
	// rateWindow is how far back the rate looks.
	rateWindow = 5 * time.Second
)

// progressBar is the line that shows the tasks under way.
type progressBar struct {
	mu      sync.Mutex
	tasks   tasks
	drawn   time.Time
	visible bool
}

// progress is the Client's Options.Progress. It draws only when it is called, since ssh may be asking for a password during a stall.
func (c *console) progress(name string, done, total int64) {
	bar := &c.bar
	bar.mu.Lock()
	defer bar.mu.Unlock()
	if bar.tasks == nil {
		bar.tasks = tasks{}
	}
	now := time.Now()
	bar.tasks.update(now, name, done, total)
	if done >= total {
		c.eraseBar()
		return
	}
	if now.Sub(bar.drawn) < redrawEvery {
		return
	}
	bar.drawn = now
	if !canRedraw(c.stderr) {
		return
	}
	columns, _, err := term.GetSize(int(c.stderr.Fd()))
	if err != nil || columns == 0 {
		columns = 80
	}
	// A line that wraps could not be erased.
	if line := bar.tasks.line(now, columns-1); line != "" {
		fmt.Fprint(c.stderr, "\r\x1b[K"+line)
		bar.visible = true
	}
}

// eraseBar is for a caller that holds the bar's lock.
func (c *console) eraseBar() {
	if c.bar.visible {
		fmt.Fprint(c.stderr, "\r\x1b[K")
		c.bar.visible = false
	}
}

func (c *console) clearProgress() {
	c.bar.mu.Lock()
	defer c.bar.mu.Unlock()
	c.eraseBar()
}

// tasks holds those that are under way, by name.
type tasks map[string]*task

type task struct {
	began, reported time.Time
	done, total     int64
	// samples are the last few seconds' counts, oldest first.
	samples []sample
}

type sample struct {
	at   time.Time
	done int64
}

func (all tasks) update(now time.Time, name string, done, total int64) {
	if done >= total {
		delete(all, name)
		return
	}
	t := all[name]
	if t == nil {
		t = &task{began: now, samples: []sample{{now, done}}}
		all[name] = t
	}
	t.reported = now
	t.done = done
	t.total = total
}

// rate returns the bytes a second of late.
func (t *task) rate(now time.Time) float64 {
	t.samples = append(t.samples, sample{now, t.done})
	for now.Sub(t.samples[1].at) >= rateWindow {
		t.samples = t.samples[1:]
	}
	oldest := t.samples[0]
	return float64(max(t.done-oldest.done, 0)) / max(now.Sub(oldest.at), time.Millisecond).Seconds()
}

// line describes the tasks together in at most width columns. It is empty until one of them has proved slow.
func (all tasks) line(now time.Time, width int) string {
	// A task that failed may never report its end.
	maps.DeleteFunc(all, func(_ string, t *task) bool { return now.Sub(t.reported) > rateWindow })
	names := slices.Sorted(maps.Keys(all))
	if all[meter.Task] != nil {
		// The other tasks are then packing what is uploaded, and run ahead of it.
		names = []string{meter.Task}
	}
	var done, total int64
	var rate float64
	for _, name := range names {
		done += all[name].done
		total += all[name].total
		rate += all[name].rate(now)
	}
	isSlow := func(t *task) bool { return now.Sub(t.began) >= slowTask }
	if !slices.ContainsFunc(slices.Collect(maps.Values(all)), isSlow) {
		return ""
	}
	label := "stint: " + present.Shorten(present.Safe(names[0]), 20)
	if len(names) > 1 {
		label += fmt.Sprintf(" and %d more", len(names)-1)
	}
	figures := fmt.Sprintf("%s of %s, %s/s", present.Size(done), present.Size(total), present.Size(int64(rate)))
	if rate >= 1 {
		seconds := min(float64(total-done)/rate, 1e8)
		figures += ", " + present.Duration(time.Duration(seconds*float64(time.Second))) + " left"
	}
	// The bar's size does not depend on the figures, or it would change with them.
	const longestFigures = len("1023.9 MiB of 1023.9 MiB, 99.9 MiB/s, 59m59s left")
	cells := min(width-len(label)-longestFigures-len(" [] "), 24)
	if cells >= 5 {
		filled := int(float64(cells) * float64(done) / float64(total))
		label += " [" + strings.Repeat("=", filled) + strings.Repeat(" ", cells-filled) + "]"
	}
	return present.Shorten(label+" "+figures, max(width, 10))
}
