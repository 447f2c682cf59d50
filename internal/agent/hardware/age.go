package hardware

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
)

// This file recognises a line that was written long before the job printed it.

const (
	// kernelDrift is how far the kernel's clock may be from the true time.
	kernelDrift = time.Hour
	// zoneDrift allows for a program that logs in another time zone.
	zoneDrift = 27 * time.Hour
)

type stamp struct {
	pattern *regexp.Regexp
	layout  string
	drift   time.Duration
}

var stamps = sync.OnceValues(func() (dates []stamp, sinceBoot *regexp.Regexp) {
	re := regexp.MustCompile
	return []stamp{
		{re(`^\[(\w{3} \w{3} [ \d]\d [\d:]{8} \d{4})\]`), time.ANSIC, kernelDrift}, // dmesg -T
		{re(`^(\w{3} [ \d]\d [\d:]{8}) `), time.Stamp, kernelDrift},                // syslog and journalctl
		{re(`^\[?(\d{4}-\d\d-\d\d)[T ]\d`), time.DateOnly, 24*time.Hour + zoneDrift},
	}, re(`^\[ *(\d+\.\d+)\] NVRM`)
})

// isOld reports whether a line bears a time that is long past.
func (l *Log) isOld(text string, now time.Time) bool {
	dates, sinceBoot := stamps()
	if match := sinceBoot.FindStringSubmatch(text); match != nil {
		seconds, _ := strconv.ParseFloat(match[1], 64) // the pattern allows only a number
		return seconds < (l.Uptime - kernelDrift).Seconds()
	}
	for _, s := range dates {
		match := s.pattern.FindStringSubmatch(text)
		if match == nil {
			continue
		}
		written, err := time.ParseInLocation(s.layout, match[1], now.Location())
		if written.Year() == 0 {
			written = written.AddDate(now.Year(), 0, 0)
			if written.Sub(now) > zoneDrift {
				written = written.AddDate(-1, 0, 0)
			}
		}
		return err == nil && now.Sub(written) > s.drift
	}
	return false
}

// Uptime returns how long the machine has run, or 0 if that is not known.
func Uptime() time.Duration {
	data, _ := os.ReadFile("/proc/uptime") // only Linux has it
	seconds, _, _ := strings.Cut(string(data), " ")
	uptime, _ := time.ParseDuration(seconds + "s")
	return uptime
}
