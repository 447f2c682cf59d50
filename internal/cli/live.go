package cli

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/present"
)

// repeat calls step until the user interrupts, which counts as success.
// It pauses longer when a step is slow, so as not to load a busy backend.
func repeat(ctx context.Context, every time.Duration, step func() error) error {
	outage := backoff.Outage{Patience: 10 * time.Minute}
	for first := true; ; first = false {
		began := time.Now()
		err := step()
		if err == nil {
			outage.Reset()
			err = backoff.Sleep(ctx, max(every, 4*time.Since(began)))
		} else if !first {
			err = outage.Wait(ctx, err)
		}
		if ctx.Err() != nil {
			return nil //nolint:nilerr // interrupted
		}
		if err != nil {
			return err
		}
	}
}

// live fills the screen with what draw writes, again and again, and gives the screen back at the end.
func (c *console) live(ctx context.Context, every time.Duration, draw func(context.Context, io.Writer) error) error {
	const (
		enter = "\x1b[?1049h\x1b[?25l\x1b[?7l" // the other screen, no cursor, no wrapping
		leave = "\x1b[?7h\x1b[?25h\x1b[?1049l"
	)
	fmt.Fprint(c.stdout, enter)
	defer fmt.Fprint(c.stdout, leave)
	return repeat(ctx, every, func() error {
		var frame strings.Builder
		if err := draw(ctx, &frame); err != nil {
			return err
		}
		_, rows := c.size()
		lines := strings.Split(strings.TrimRight(frame.String(), "\n"), "\n")
		footer := time.Now().Format(time.TimeOnly) + "  Ctrl-C quits"
		if room := max(rows-2, 1); len(lines) > room {
			footer += "  (" + present.Count(len(lines)-room, "more line") + ")"
			lines = lines[:room]
		}
		lines = append(lines, "", present.Faint.Paint(c.colour, footer))
		_, err := fmt.Fprint(c.stdout, "\x1b[H"+strings.Join(lines, "\x1b[K\n")+"\x1b[J")
		return err
	})
}
