package timespent

import (
	"fmt"
	"math"
	"time"

	"github.com/stintml/stint/job"
)

// OfSweep returns the sum over a sweep's trials.
func OfSweep(trials []job.Status, now time.Time) *job.TimeSpent {
	var sum job.TimeSpent
	var unknownIn []string
	for i := range trials {
		trial := Of(&trials[i], now)
		for n, part := range parts(trial) {
			add(parts(&sum)[n], *part)
		}
		if trial.Unknown.Seconds > 0 {
			unknownIn = append(unknownIn, trials[i].ID)
		}
	}
	if len(unknownIn) > 0 {
		sum.Notes = []string{fmt.Sprintf("some time is not known in %d of %d trials: `stint get %s` says why", len(unknownIn), len(trials), unknownIn[0])}
	}
	return finish(sum)
}

func parts(t *job.TimeSpent) []*job.TimePart {
	return []*job.TimePart{&t.Waiting, &t.SettingUp, &t.Running, &t.Lost, &t.Unknown}
}

func add(sum *job.TimePart, part job.TimePart) {
	sum.Seconds = math.Round((sum.Seconds+part.Seconds)*1e3) / 1e3
	sum.GPUHours = math.Round((sum.GPUHours+part.GPUHours)*1e6) / 1e6
}

// finish rounds the parts, and then adds them up, so that the total is the sum of what is shown.
func finish(t job.TimeSpent) *job.TimeSpent {
	for _, part := range parts(&t) {
		add(part, job.TimePart{})
		add(&t.Total, *part)
	}
	return &t
}
