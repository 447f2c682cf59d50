//go:build e2e

package bench

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint/test/harness"
)

// upTo returns the numbers below count, with a separator between them.
func upTo(count int, separator string) string {
	numbers := make([]string, count)
	for i := range numbers {
		numbers[i] = strconv.Itoa(i)
	}
	return strings.Join(numbers, separator)
}

// sweepForms are the ways to write a sweep. Each returns the flags for one with the key n.
var sweepForms = []struct {
	name  string
	flags func(u *harness.User, trials int) []string
}{
	{"a grid", func(_ *harness.User, trials int) []string {
		return []string{"--sweep", "n=" + upTo(trials/100, ","), "--sweep", "seed=" + upTo(100, ",")}
	}},
	{"a list of values", func(_ *harness.User, trials int) []string { return []string{"--sweep", "n=" + upTo(trials, ",")} }},
	{"a file of trials", func(u *harness.User, trials int) []string {
		return []string{"--trials", u.Write("trials.csv", "n,lr\n"+upTo(trials, ",0.001\n")+",0.001\n")}
	}},
}

func localGet(t *testing.T) {
	for _, form := range sweepForms {
		for _, state := range []string{"held", "succeeded"} {
			get := func(trials int) func() {
				u := withProject(t)
				if state == "held" {
					u.Submit(append(form.flags(u, trials), "--hold", "--id", "big", "--", "true", "{{n}}")...)
				} else {
					u.FillSweep("big", form.flags(u, trials)...)
				}
				out := u.Stint("get", "big")
				isRanked := strings.Contains(out, "Trials, best ")
				if !strings.Contains(out, fmt.Sprint(trials, " ", state)) || strings.Count(out, "  big.") != trials || isRanked != (state == "succeeded") {
					t.Fatalf("get printed:\n%.3000s", out)
				}
				return runs(u, "stint", "get", "big")
			}
			times := medians(5, get(10_000), get(1000))
			ratio := float64(times[0]) / float64(times[1])
			report(t, ratio <= 12 && times[0] < time.Second, "10,000 trials %s, as %s: %v, %.1f times 1,000 (%v); target: at most 12, and under 1s",
				state, form.name, rounded(times[0]), ratio, rounded(times[1]))
		}
	}
}
