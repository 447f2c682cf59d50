package slurm

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"os"
	"strings"
	"time"

	"github.com/stintml/stint/job"
)

// fitTimeLimit lowers the time that the job asks for to its partition's limit, where that loses nothing: if only stint's
// margin on a timeout is over it, or if the job runs until it is done. It returns the option for sbatch.
func (s *submission) fitTimeLimit(ctx context.Context) []string {
	asked, needed := s.timeAsked()
	if asked == 0 || asked == needed && !s.spec.UntilDone {
		return nil
	}
	queue := s.spec.Queue
	if s.settings.Host == "" {
		queue = cmp.Or(queue, os.Getenv("SBATCH_PARTITION"))
	}
	partitions, _ := s.partitions(ctx) // sbatch will tell what is wrong
	p := longestOf(partitions, queue)
	if p.maxTime == 0 || asked <= p.maxTime || needed > p.maxTime && !s.spec.UntilDone {
		return nil
	}
	if needed > p.maxTime {
		s.target.Notify(fmt.Sprintf("partition %s allows %s, so each attempt gets that long, and the job goes on in the next", p.name, job.Duration(p.maxTime)))
	}
	// The script has it too, for its other components and for when it is read again.
	option := fmt.Sprintf("--time=%d", minutes(p.maxTime))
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
	case s.script.has("time"):
		return math.MaxInt64, math.MaxInt64 // the user's script asks for no limit
	}
	return 0, 0
}

// longestOf returns the partition that allows most time, of those in a list with commas. It is empty if one is not known.
func longestOf(partitions []partition, queues string) (longest partition) {
	for queue := range strings.SplitSeq(queues, ",") {
		p, _ := partitionFor(partitions, queue)
		if p.maxTime == 0 {
			return p
		}
		if p.maxTime > longest.maxTime {
			longest = p
		}
	}
	return longest
}
