package kube

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestAResumedLogGivesEachLineOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		// Many lines share a time, and more share a second.
		var times []time.Time
		at := time.Unix(1000, 0)
		for _, step := range rapid.SliceOf(rapid.SampledFrom([]time.Duration{0, 0, 1, 400 * time.Millisecond})).Draw(t, "steps") {
			at = at.Add(step)
			times = append(times, at)
		}
		var cursor logCursor
		var got, want []int
		for _, cut := range append(rapid.SliceOf(rapid.IntRange(0, len(times))).Draw(t, "cuts"), len(times)) {
			since := cursor.second()
			cursor.skip = cursor.seen
			for i, at := range times[:cut] {
				if !at.Before(since) && cursor.advance(at) {
					got = append(got, i)
				}
			}
		}
		for i := range times {
			want = append(want, i)
		}
		if !slices.Equal(got, want) {
			t.Fatalf("got the lines %v of %d", got, len(times))
		}
	})
}
