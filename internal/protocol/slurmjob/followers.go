package slurmjob

import (
	"strings"

	"github.com/stintml/stint/internal/protocol/jobdir"
)

// A script may submit further jobs with sbatch. Those followers are not stint's, but they work in its job's folder.

// FollowedFile, in the folder of a job or sweep, says that followers outlived it. Its files may then change at any time.
const FollowedFile = "followed"

// FollowersQuery returns the command whose output [ParseFollowers] reads.
func FollowersQuery(uid string) []string {
	return []string{"squeue", "--noheader", "--all", "--user=" + uid, "--format=%F|%Z"}
}

// ParseFollowers returns the numbers of Slurm's jobs that work in the folder of a job, or of one of its trials.
func ParseFollowers(out, id string) (numbers []string) {
	seen := map[string]bool{}
	for line := range strings.Lines(out) {
		number, dir, _ := strings.Cut(line, "|")
		inside := strings.Contains(dir, "/"+jobdir.Job(id)+"/") || strings.Contains(dir, "/"+jobdir.Job(id)+".")
		if inside && !seen[number] {
			seen[number] = true
			numbers = append(numbers, number)
		}
	}
	return numbers
}
