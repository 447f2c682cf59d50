//go:build e2e

// Package bench measures stint beside its peers, on the same machine and in the same run. See run.sh.
//
// A target that is missed is reported as missed. Only a benchmark that cannot run fails.
package bench

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint/test/harness"
)

// timed returns how long one call takes.
func timed(do func()) time.Duration {
	start := time.Now()
	do()
	return time.Since(start)
}

// medians times each contender so many times, after one call to warm up. They
// take turns, so that a change in the machine's load falls on all alike.
func medians(rounds int, contenders ...func()) []time.Duration {
	var measures []func() time.Duration
	for _, do := range contenders {
		measures = append(measures, func() time.Duration { return timed(do) })
	}
	return measuredMedians(rounds, measures...)
}

// measuredMedians is [medians] for contenders that time only a part of what they do.
func measuredMedians(rounds int, contenders ...func() time.Duration) []time.Duration {
	samples := make([][]time.Duration, len(contenders))
	for round := range rounds + 1 {
		for i, measure := range contenders {
			if took := measure(); round > 0 {
				samples[i] = append(samples[i], took)
			}
		}
	}
	middles := make([]time.Duration, len(contenders))
	for i, times := range samples {
		slices.Sort(times)
		middles[i] = times[len(times)/2]
	}
	return middles
}

// atMost reports against the target "takes at most limit times as long as peer".
func atMost(t *testing.T, limit float64, ours time.Duration, peer string, theirs time.Duration) {
	ratio := float64(ours) / float64(theirs)
	report(t, ratio <= limit, "%v, %.2f times %s (%v); target: at most %g", rounded(ours), ratio, peer, rounded(theirs), limit)
}

// fasterBy reports against the target "is at least factor times faster than peer".
func fasterBy(t *testing.T, factor float64, ours time.Duration, peer string, theirs time.Duration) {
	ratio := float64(theirs) / float64(ours)
	report(t, ratio >= factor, "%v, %.1f times faster than %s (%v); target: at least %g", rounded(ours), ratio, peer, rounded(theirs), factor)
}

// report gives the result against any other target.
func report(t *testing.T, met bool, format string, args ...any) {
	verdict := "MISSED"
	if met {
		verdict = "met"
	}
	write(t, verdict, fmt.Sprintf(format, args...))
}

// note gives a figure that has no target.
func note(t *testing.T, format string, args ...any) { write(t, "", fmt.Sprintf(format, args...)) }

func write(t *testing.T, verdict, text string) {
	line := fmt.Sprintf("%-6s  %-24s  %s\n", verdict, strings.ToLower(strings.TrimPrefix(t.Name(), "Test")), text)
	fmt.Print(line)
	if path := os.Getenv("STINT_BENCH_REPORT"); path != "" {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
		harness.Check(t, err)
		defer file.Close()
		_, err = file.WriteString(line)
		harness.Check(t, err)
	}
}

// rounded keeps three digits.
func rounded(d time.Duration) time.Duration {
	unit := time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}

// runs returns a contender for [medians]: a program that must succeed.
func runs(u *harness.User, program string, args ...string) func() {
	return func() { u.Must(program, args...) }
}
