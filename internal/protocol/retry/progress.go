package retry

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/stintml/stint/job"
)

// MaxStalls is how many attempts in a row may reach the time limit with no progress, in a job that runs until it is done.
const MaxStalls = 3

// continues reports whether an attempt ended in the way that such a job expects.
func continues(spec *job.Spec, a job.Attempt) bool {
	return spec.UntilDone && a.Reason == job.ReasonTimedOut
}

// sinceProgress returns the attempts after the last that made progress.
func sinceProgress(attempts []job.Attempt) []job.Attempt {
	for i, a := range slices.Backward(attempts) {
		if a.Progress.Made {
			return attempts[i+1:]
		}
	}
	return attempts
}

// stalls leaves out the attempts that were cut short, since those may have had no time to save.
func stalls(spec *job.Spec, attempts []job.Attempt) int {
	return countOf(sinceProgress(attempts), func(a job.Attempt) bool { return continues(spec, a) })
}

// Stalled reports whether the job has ended for want of progress.
func Stalled(spec *job.Spec, attempts []job.Attempt) bool {
	return spec != nil && stalls(spec, attempts) >= MaxStalls
}

// Wasted returns the last attempts of a job that has [Stalled]: those since its progress was last clear.
func Wasted(spec *job.Spec, attempts []job.Attempt) []job.Attempt {
	if !Stalled(spec, attempts) {
		return nil
	}
	for i, a := range slices.Backward(attempts) {
		if a.Progress.Made && !a.Progress.Assumed {
			return attempts[i+1:]
		}
	}
	return attempts
}

// Furthest returns the progress of the replica that showed more. Of two that are level, it is the one with more to tell.
func Furthest(a, b job.Progress) job.Progress {
	level := func(p job.Progress) int {
		switch {
		case p.Assumed:
			return 1
		case p.Made:
			return 2
		}
		return 0
	}
	if cmp.Or(cmp.Compare(level(b), level(a)), cmp.Compare(strings.Count(b.Signs, ";"), strings.Count(a.Signs, ";"))) > 0 {
		return b
	}
	return a
}

func afterTimeLimit(spec *job.Spec, attempts []job.Attempt) Decision {
	if Stalled(spec, attempts) {
		return Decision{Why: fmt.Sprintf("%d attempts in a row made no progress", MaxStalls)}
	}
	return Decision{Again: true, Why: "it runs until it is done"}
}

// DescribeProgress returns the last attempt's message. If the job runs until it is done, that also says whether it is getting there.
func DescribeProgress(spec *job.Spec, attempts []job.Attempt) string {
	last := attempts[len(attempts)-1]
	switch {
	case !continues(spec, last):
		return last.Message
	case last.Progress.Assumed:
		return last.Message + "; it may have made progress"
	case last.Progress.Made:
		return last.Message + "; it made progress"
	case Stalled(spec, attempts):
		return last.Message + "; " + afterTimeLimit(spec, attempts).Why
	}
	return fmt.Sprintf("%s; it showed no progress (%d of %d in a row)", last.Message, stalls(spec, attempts), MaxStalls)
}

func countOf(attempts []job.Attempt, wanted func(job.Attempt) bool) (n int) {
	for _, a := range attempts {
		if wanted(a) {
			n++
		}
	}
	return n
}
