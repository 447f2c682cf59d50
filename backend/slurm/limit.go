package slurm

import (
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/stintml/stint/job"
)

// fitTimeLimit lowers the time that the job asks for to the site's limit, where that loses nothing: if only stint's
// margin on a timeout is over it, or if the job runs until it is done. It returns the option for sbatch.
func (s *submission) fitTimeLimit(ctx context.Context) []string {
	asked, needed := s.timeAsked()
	if asked == 0 {
		return nil
	}
	limit := s.readPolicy(ctx).limitFor(requestOf(s.spec), needed)
	switch {
	case limit.time == 0 || asked <= limit.time:
		return nil
	case needed > limit.time && !s.spec.UntilDone:
		// It is not refused, because a site's plugin may move a job by the time that it asks for.
		s.target.Notify(fmt.Sprintf("%s allows %s, so Slurm may never start this job: ask for less time, or add --until-done", limit.owner, job.Duration(limit.time)))
		return nil
	case needed > limit.time:
		s.target.Notify(fmt.Sprintf("%s allows %s, so each attempt gets that long, and the job goes on in the next", limit.owner, job.Duration(limit.time)))
	}
	// The script has it too, for its other components and for when it is read again.
	option := fmt.Sprintf("--time=%d", minutes(limit.time))
	for i, own := range s.script.options {
		if strings.HasPrefix(own, "--time=") {
			s.script.options[i] = option
		}
	}
	return []string{option}
}

// timeAsked returns the limit in the batch script, and how much of that the user asked for. Both are 0 if it has none.
func (s *submission) timeAsked() (asked, needed time.Duration) {
	switch own := ownTimeLimit(s.spec); {
	case own > 0:
		return own, own
	case s.spec.Timeout > 0:
		return time.Duration(paddedMinutes(s.spec)) * time.Minute, s.spec.Timeout.Std()
	case s.script.has("time") && s.spec.UntilDone:
		return math.MaxInt64, math.MaxInt64 // the user's script asks for no limit
	}
	return 0, 0
}

// limitFor returns the limit that keeps open every partition in which a job has the time that it needs.
// If it has that in none, it returns the longest.
func (p *policy) limitFor(r request, needed time.Duration) timeLimit {
	var enough, tooShort timeLimit
	hasNoLimit := false
	for _, partition := range p.partitionsOf(r) {
		switch limit := p.limitIn(r, partition); {
		case limit.time == 0:
			hasNoLimit = true
		case limit.time < needed && limit.time > tooShort.time:
			tooShort = limit
		case limit.time >= needed && (enough.time == 0 || limit.time < enough.time):
			enough = limit
		}
	}
	if enough.time > 0 || hasNoLimit {
		return enough
	}
	return tooShort
}
